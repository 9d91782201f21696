"""Counts against the literature, and changes of shape that must keep a network whole."""

from pathlib import Path

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from conftest import network
from trimlab.checkpoint import weights
from trimlab.data.images import Preprocess
from trimlab.errors import TrimlabError, UnsupportedError
from trimlab.networks.channels import prunable_channels
from trimlab.networks.cost import count_macs, count_params, layer_costs
from trimlab.networks.factors import low_rank, rank_for_energy, separable
from trimlab.networks.network import Blueprint, Network
from trimlab.paper import Variant
from trimlab.runtimes.export import to_onnx
from trimlab.runtimes.session import open_session, run_batches
from trimlab.steps.factorise import Factorise
from trimlab.steps.lowrank import Lowrank
from trimlab.steps.prune import Prune
from trimlab.steps.resolution import Resolution


@pytest.mark.parametrize(
    ("variant", "macs", "params"),
    [
        (Variant(), 568_740_352, 4_231_976),
        (Variant(width=0.75), 325_400_448, 2_585_560),
        (Variant(width=0.5), 149_497_088, 1_331_592),
        (Variant(width=0.25), 41_030_272, 470_072),
        (Variant(size=192), 418_121_728, 4_231_976),
        (Variant(size=160), 290_675_200, 4_231_976),
        (Variant(size=128), 186_400_768, 4_231_976),
        (Variant(separable=False), 4_867_293_184, 29_294_088),
        (Variant(shallow=True), 307_323_392, 2_887_976),
    ],
)
def test_mobilenet_has_the_papers_counts(variant, macs, params):
    built = variant.build()
    assert (count_macs(built), count_params(built)) == (macs, params)


def test_mobilenet_has_the_papers_tables_2_and_3():
    def block(**options):
        costs = layer_costs(network("mobilenet", 224, 3, 1000, **options))
        return sum(cost.macs for cost in costs if cost.name.split(".")[0].endswith("7"))

    assert block(separable=False) == 462_422_016
    assert block() == 52_283_392
    assert block(width=0.75) == 29_578_752
    assert block(width=0.75, resolution=0.714) == 15_091_200
    costs = layer_costs(Variant().build())
    kinds = ("conv 1×1", "depthwise 3×3", "conv 3×3", "linear")
    shares = [sum(c.macs for c in costs if c.kind == kind) / 568_740_352 for kind in kinds]
    assert [round(100 * share, 2) for share in shares] == [94.86, 3.06, 1.91, 0.18]
    assert len(costs) == 28


def test_the_default_baseline_is_the_stock_network():
    from baselines import stock

    shapes = [[p.shape for p in n.parameters()] for n in (network(), stock.vgg(stock.DENSE))]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "googlenet", "vgg16"])
def test_classic_networks_learn_from_small_images_and_load_back(name):
    built = network(name)
    built.train()(built.example(2)).sum().backward()
    assert next(built.parameters()).grad.abs().sum() > 0
    assert count_params(built) < 20e6
    weights.save(built, Path("net"))
    torch.testing.assert_close(weights.load(Path("net")).probe(2), built.probe(2))


@st.composite
def convolutions(draw):
    pairs = lambda low, high: st.tuples(*[st.integers(low, high)] * 2)  # noqa: E731
    torch.manual_seed(draw(st.integers(0, 1000)))
    sizes = [draw(pairs(*limits)) for limits in ((1, 4), (1, 3), (0, 2), (1, 2))]
    mode = draw(st.sampled_from(["zeros", "reflect"]))
    return nn.Conv2d(*draw(pairs(1, 12)), *sizes, bias=draw(st.booleans()), padding_mode=mode)


@pytest.mark.parametrize("factor", [separable, low_rank])
@given(conv=convolutions())
def test_full_rank_reproduces_a_convolution(factor, conv):
    images = torch.randn(2, conv.in_channels, 11, 9)
    factored = factor(conv, 1000)
    torch.testing.assert_close(factored.layers(images), conv(images), atol=1e-4, rtol=0)
    assert factored.error == 0


@given(inputs=st.integers(1, 30), outputs=st.integers(1, 30), bias=st.booleans())
def test_full_rank_reproduces_a_linear_layer(inputs, outputs, bias):
    layer, features = nn.Linear(inputs, outputs, bias), torch.randn(3, inputs)
    factored = low_rank(layer, rank_for_energy(layer, 1.0))
    torch.testing.assert_close(factored.layers(features), layer(features), atol=1e-4, rtol=0)


def test_the_reported_error_is_that_of_the_weights():
    conv = nn.Conv2d(6, 8, 3)
    factored = separable(conv, 1)
    depthwise, pointwise = (layer.weight for layer in factored.layers)
    product = pointwise * depthwise.transpose(0, 1)
    assert factored.error == pytest.approx(
        ((product - conv.weight).norm() / conv.weight.norm()).item()
    )
    layer = nn.Linear(20, 20)
    rank = rank_for_energy(layer, 0.8)
    assert low_rank(layer, rank).error ** 2 <= 0.2 < low_rank(layer, rank - 1).error ** 2


def own(body, size=32):
    blueprint = Blueprint("custom", "own", 3, 5, size)
    return Network(body, blueprint, Preprocess(3, size, size), "abcde", [0], [1])


FAMILIES = {
    "resnet": lambda: timm.create_model("resnet10t", num_classes=5),
    "regnet": lambda: timm.create_model("regnety_002", num_classes=5),
    "densenet": lambda: timm.models.DenseNet(block_config=(2, 2, 2), num_classes=5),
    "mobilenetv2": lambda: timm.create_model("mobilenetv2_050", num_classes=5),
    "mobilenetv3": lambda: timm.create_model("mobilenetv3_small_050", num_classes=5),
    "efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=5),
    "convnext": lambda: timm.create_model(
        "convnext_atto", num_classes=5, depths=(1, 1, 1, 1), ls_init_value=0.5
    ),
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", num_classes=5, depth=2, img_size=32),
}


def warmed(family):
    """With batch-norm statistics that keep the signal alive, so that outputs depend on inputs."""
    built = own(FAMILIES[family]())
    for module in built.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1)
            module.momentum = None
    built.train()(built.example(16))
    return built.eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_prunes_exports_and_reloads(family):
    dense = warmed(family)
    pruned = Prune(ratio=0.5, align=8).reshape(dense.copy())
    assert count_macs(pruned) < 0.7 * count_macs(dense)
    weights.save(pruned, Path("net"))
    loaded = weights.load(Path("net"), FAMILIES[family])
    expected = pruned.probe(3)
    assert expected.shape == (3, 5)
    assert not torch.equal(expected[0], expected[1])
    torch.testing.assert_close(loaded.probe(3), expected)
    found = run_batches(open_session(to_onnx(loaded)), [loaded.example(3).numpy()])
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "layer"), [("regnet", "s2.b1.conv3.conv"), ("vit", "blocks.0.attn.proj")]
)
def test_removing_groups_and_heads_that_nothing_reads_changes_nothing(family, layer):
    built = warmed(family)
    reader = built.body.get_submodule(layer)
    name = {"regnet": "s2.b1.conv1.conv", "vit": "blocks.0.attn"}[family]
    with prunable_channels(built.copy(), 1) as found:
        block = next(channels.block for channels in found if channels.name == name)
    reader.weight.data[:, block : 2 * block] = 0
    if family == "regnet":
        built.body.s2.b1.se.fc1.weight.data[:, block : 2 * block] = 0
    expected, width = built.probe(2), reader.weight.shape[1]
    with prunable_channels(built, 1) as found:
        next(c for c in found if c.name == name).remove(list(range(block, 2 * block)))
    assert reader.weight.shape[1] == width - block
    torch.testing.assert_close(built.probe(2), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spec", ["timm:eca_resnet33ts", "shufflenet"])
def test_channels_that_are_addressed_by_position_stay(spec):
    dense = network(spec, 64, 3)
    pruned = Prune().reshape(dense.copy())
    assert count_macs(pruned) < 0.9 * count_macs(dense)
    if spec == "shufflenet":
        assert pruned.body.stage2[1].branch2[0].in_channels == 58


@pytest.mark.parametrize("norm", [1, 2])
def test_the_weakest_channels_go(norm):
    built = network()
    block, reader = built.body.block2a, built.body.block2b.conv
    for weight in (block.conv.weight, block.norm.weight, reader.weight.transpose(0, 1)):
        weight.data[::2] *= 0.01
    strong = block.norm.weight[1::2].clone()
    Prune(ratio=0.5, norm=norm).reshape(built)
    torch.testing.assert_close(block.norm.weight, strong)


@pytest.mark.parametrize("ranking", ["uniform", "global"])
@pytest.mark.parametrize("ratio", [0.2, 0.99])
def test_widths_stay_aligned_and_the_classifier_whole(ratio, ranking):
    built = network().requires_grad_(False)
    Prune(ratio=ratio, ranking=ranking).reshape(built)
    *convolutions, classifier = built.layers().values()
    assert all(conv.out_channels in (8, *range(16, 257, 16)) for conv in convolutions)
    assert classifier.out_features == 10
    assert count_params(built) < count_params(network())
    assert built.body.block1a.norm.num_batches_tracked == 0


def test_global_ranking_takes_more_from_a_layer_with_dead_channels():
    built = network()
    built.body.block4.conv.weight.data[:128] = 0
    built.body.classifier.weight.data[:, :128] = 0
    Prune(ratio=0.18, ranking="global").reshape(built)
    assert (built.body.block4.conv.out_channels, built.body.block3b.conv.out_channels) == (128, 128)


@pytest.mark.parametrize("step", [Factorise(), Lowrank(), Lowrank(rank=8), Resolution(scale=0.5)])
@pytest.mark.parametrize("spec", ["student", "timm:resnet10t"])
def test_reshaping_steps_save_work_and_load_back(step, spec):
    dense = network(spec)
    changed = step.reshape(dense.copy())
    assert count_macs(changed) < count_macs(dense)
    weights.save(changed, Path("net"))
    torch.testing.assert_close(weights.load(Path("net")).probe(2), changed.probe(2))


def test_a_transformer_takes_a_lower_resolution():
    smaller = Resolution(scale=0.5).reshape(network("timm:test_vit", 160, 3))
    weights.save(smaller, Path("net"))
    loaded = weights.load(Path("net"))
    assert loaded.preprocess.crop == 80
    torch.testing.assert_close(loaded.probe(), smaller.probe())


def test_only_torch_layers_can_be_stored_and_a_users_network_needs_its_code():
    class Mine(nn.Identity): ...

    built = network()
    built.body.pool1 = Mine()
    with pytest.raises(UnsupportedError, match="Mine at pool1"):
        weights.describe(built)
    weights.save(own(FAMILIES["vit"]()), Path("net"))
    with pytest.raises(TrimlabError, match="base="):
        weights.load(Path("net"))


def test_export_flushes_denormal_weights():
    import onnx

    built = network("student")
    built.body.classifier.weight.data[0] = 1e-40
    tensors = onnx.load_from_string(to_onnx(built)).graph.initializer
    (stored,) = (
        onnx.numpy_helper.to_array(t) for t in tensors if t.name.endswith("classifier.weight")
    )
    assert (stored[0] == 0).all()
    assert (stored[1] != 0).all()
