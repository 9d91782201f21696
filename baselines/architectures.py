"""Prune, store, reload and export many timm architectures, and print the table for the docs."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

from trimlab.checkpoint import weights
from trimlab.errors import TrimlabError
from trimlab.networks import zoo
from trimlab.networks.cost import count_macs, count_params
from trimlab.networks.network import Network
from trimlab.report.wording import markdown_table
from trimlab.runtimes.export import to_onnx
from trimlab.runtimes.session import open_session, run_batches
from trimlab.steps.prune import Prune

NAMES = """
    resnet18 resnet26d resnet50 resnext26ts seresnet18 ecaresnet26t resnetv2_18 res2net50_48w_2s
    resnest14d skresnet18 regnetx_002 regnety_002 regnety_004 densenet121 dla34 ese_vovnet19b_dw
    cspresnet50 gernet_s repvgg_a0 selecsls42 legacy_xception inception_v3 vgg11_bn mobilenetv1_100
    mobilenetv2_100 mobilenetv3_small_100 mobilenetv3_large_100 mobilenetv4_conv_small lcnet_100
    mnasnet_100 fbnetc_100 ghostnet_100 rexnet_100 efficientnet_b0 efficientnet_lite0
    tf_efficientnetv2_b0 convnext_atto convnextv2_atto poolformer_s12 vit_tiny_patch16_224
    deit_tiny_patch16_224 deit3_small_patch16_224 pit_ti_224 mixer_s32_224
""".split()  # noqa: SIM905


def check(name: str) -> list[str]:
    torch.manual_seed(0)
    dense = zoo.create("timm", name, zoo.habits("timm", name).preprocess, "abcdefghij")
    _settle(dense)
    pruned = Prune(ratio=0.5).reshape(dense.copy())
    _settle(pruned)
    with TemporaryDirectory() as scratch:
        weights.save(pruned, Path(scratch) / "weights")
        loaded = weights.load(Path(scratch) / "weights")
    expected = pruned.probe(2).numpy()
    found = run_batches(open_session(to_onnx(loaded)), [loaded.example(2).numpy()])
    shares = [count(pruned) / count(dense) for count in (count_params, count_macs)]
    gap = np.abs(found - expected).max() / np.abs(expected).max()
    return [*(f"{share:.0%}" for share in shares), f"{gap:.0e}"]


@torch.no_grad()
def _settle(network: Network) -> None:
    """Untrained networks switch branches off or let the signal fade, which would hide faults."""
    for parameter in network.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(0, 0.1)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1)
            module.reset_running_stats()
            module.momentum = None
    network.train()(network.example(4))
    network.eval()


def main() -> None:
    rows = []
    for name in sys.argv[1:] or NAMES:
        try:
            rows.append([name, *check(name)])
        except TrimlabError as error:
            rows.append([name, f"refused: {error}", "", ""])
        print(*rows[-1], file=sys.stderr)
    print(markdown_table(["Network", "Parameters left", "MACs left", "Output difference"], rows))


if __name__ == "__main__":
    main()
