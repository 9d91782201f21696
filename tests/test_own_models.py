"""Users' networks and checkpoints, the Python interface, and the shipped file."""

import argparse
import collections
import copy
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import to_pil_image

import trimlab
from conftest import COLOURS, data_from, doc_block, write_classes
from trimlab.baseline.origin import Baseline, ModelSettings
from trimlab.checkpoint.foreign import load_into
from trimlab.data.images import as_input, open_image
from trimlab.errors import TrimlabError

SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes=3):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU())
        self.head = nn.Linear(32, num_classes)

    def forward(self, images):
        return self.head(self.stem(images).mean((2, 3)))
"""
OWN = ("model=custom", "model.factory=own_net.py:Net", "data=folder", "data.root=photos")


@pytest.fixture
def net(monkeypatch):
    Path("own_net.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "own_net", raising=False)
    import own_net

    return own_net.Net


def fitted(model, order=COLOURS, scale=lambda images: images):
    colours = torch.tensor([COLOURS[name] for name in order]) / 255
    labels = torch.arange(30) % 3
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        images = colours[labels, :, None, None] + 0.1 * torch.randn(30, 3, 12, 12)
        optimiser.zero_grad()
        F.cross_entropy(model(scale(images)), labels).backward()
        optimiser.step()
    return model.eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


class Options:
    def __init__(self):
        self.rate = 0.1


class AttributeDict(dict): ...


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state),
        lambda state: {"model": prefixed("module._orig_mod.", state), "epoch": 3},
        lambda state: {"state_dict": state, "args": argparse.Namespace(lr=1), "arch": "net"},
        lambda state: {
            "state_dict": prefixed("backbone.", state) | {"loss.weight": torch.ones(3)},
            "hyper_parameters": AttributeDict(options=Options(), root=Path("data")),
            "callbacks": collections.defaultdict(list, best=[1]),
        },
    ],
)
def test_checkpoints_load_as_training_scripts_save_them(net, wrap):
    source, target = net(), net()
    torch.save(wrap(source.state_dict()), "saved.ckpt")
    load_into(target, Path("saved.ckpt"))
    torch.testing.assert_close(target.state_dict(), source.state_dict())


def touch(name):
    Path(name).touch()


def test_nothing_in_a_checkpoint_is_run(net):
    class Toucher:
        def __reduce__(self):
            return touch, ("touched",)

    source, target = net(), net()
    torch.save({"state_dict": source.state_dict(), "extra": Toucher()}, "saved.pt")
    load_into(target, Path("saved.pt"))
    assert torch.equal(target.head.weight, source.head.weight)
    assert not Path("touched").exists()
    torch.save(source, "whole.pt")
    with pytest.raises(TrimlabError, match="state_dict"):
        load_into(target, Path("whole.pt"))


def test_a_mismatch_names_the_layers(net):
    save_file(net(7).state_dict(), "seven.safetensors")
    with pytest.raises(
        TrimlabError, match=r"head\.weight is \(7, 32\) where the model has \(3, 32\)"
    ):
        load_into(net(), Path("seven.safetensors"))
    torch.save(nn.Sequential(nn.Linear(2, 2)).state_dict(), "other.pt")
    with pytest.raises(TrimlabError, match=r"(?s)Missing: stem\.0\.weight.*Not in the model: 0\.w"):
        load_into(net(), Path("other.pt"))


def test_a_checkpoint_is_the_baseline_as_it_is_and_needs_unseen_images(cli, net):
    write_classes(Path("photos"), 40)
    model = fitted(net(), order=["red", "blue", "green"])
    save_file(model.state_dict(), "net.safetensors")
    words = ("baseline", *OWN, "model.checkpoint=net.safetensors")
    assert "data.unseen=true" in cli(*words).err
    words += ("data.unseen=true",)
    assert "train.epochs would have no effect" in cli(*words, "train.epochs=1").err
    wrong = cli(*words).err
    assert all(part in wrong for part in ("near chance", "class order", "preprocessing"))
    assert "model.classes=[red,blue,green]" in wrong
    done = cli(*words, "model.classes=[red,blue,green]")
    assert done.results.models[0].test_accuracy == 1
    loaded = trimlab.load(done.folder, "baseline", base=net())
    torch.testing.assert_close(loaded.body.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_trained_model_is_never_judged_on_its_training_images():
    write_classes(Path("photos/train"))
    write_classes(Path("photos/test"), first=12)
    Path("net.pt").touch()
    data = data_from({"checkpoint": "net.pt"}, source="folder", root="photos")
    held_out = [*data.val.indices, *data.test.indices]
    assert {Path(data.cache.pictures.name(index)).parts[1] for index in held_out} == {"test"}
    assert len(data.val) == len(data.test) == 18


def test_numbered_classes_need_their_order_for_a_checkpoint():
    write_classes(
        Path("photos"), classes=dict(zip(["1", "2", "10"], COLOURS.values(), strict=True))
    )
    Path("net.pt").touch()
    source = {"source": "folder", "root": "photos", "unseen": True}
    with pytest.raises(TrimlabError, match="1, 10, 2 in torchvision but as 1, 2, 10 in timm"):
        data_from({"checkpoint": "net.pt"}, **source)
    ordered = data_from({"checkpoint": "net.pt", "classes": [1, 2, 10]}, **source)
    assert ordered.classes == ("1", "2", "10")


def test_compare_takes_datasets_and_leaves_the_model_alone(net):
    model = fitted(net(), scale=lambda images: (images - 0.5) / 0.25).train()
    before = copy.deepcopy(model.state_dict())
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    red = {"red": COLOURS["red"], "green": COLOURS["green"]}
    sets = {
        "train": ImageFolder(write_classes(Path("train")), transform),
        "val": ImageFolder(write_classes(Path("val"), first=12, classes=red), transform),
    }
    with pytest.raises(TrimlabError, match="mean= and std="):
        trimlab.compare(model, sets)
    random_state = torch.get_rng_state()
    rows = trimlab.compare(
        model, sets, mean=[0.5], std=[0.25], methods=["prune", "factorise"],
        prune={"ratio": 0.5, "epochs": 2},
    )  # fmt: skip
    assert [row.method for row in rows] == ["baseline", "int8", "prune", "prune+int8"]
    assert rows[0].test_accuracy == 1
    report = Path(rows[0].onnx).parents[1]
    assert "factorise-1 was not made" in (report / "report.md").read_text()
    assert model.training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    script = (
        "import sys, own_net, trimlab\n"
        f"net = trimlab.load({str(report)!r}, {rows[3].name!r}, own_net.Net())\n"
        "print(net.body.head.in_features, 'hydra' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "16 False\n"


class Tutorial(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.conv, self.head = gain, nn.Conv2d(3, 32, 5, 5), nn.Linear(32 * 16, 3)

    def forward(self, images):
        return self.gain * self.head(self.conv(images).relu().view(-1, 32 * 16))


def test_a_network_that_views_its_features_trains_and_says_why_it_cannot_be_pruned(capsys):
    photos = write_classes(Path("photos"))
    rows = trimlab.compare(
        Tutorial(), photos, trained=False, methods=["prune", "distill"], encodings=[],
        train={"epochs": 10}, distill={"epochs": 60},
    )  # fmt: skip
    assert [(row.method, row.test_accuracy) for row in rows] == [("baseline", 1), ("distill", 1)]
    assert "has no channels that can be removed safely" in capsys.readouterr().out


def test_a_networks_plain_attributes_are_part_of_its_identity():
    model = Tutorial()
    louder = copy.deepcopy(model)
    louder.gain = 2.0
    first, same, other = (
        Baseline(ModelSettings("custom"), module).identity(3) for module in (model, model, louder)
    )
    assert first == same != other


def test_a_datasets_unreadable_images_are_named():
    (write_classes(Path("photos")) / "blue/0.png").write_text("broken")
    with pytest.raises(TrimlabError, match=r"(?s)1 of 36 images.*dataset\[0\].*skip_unreadable"):
        trimlab.compare(Tutorial(), ImageFolder("photos"), unseen=True)


def test_the_shipped_file_gives_the_reports_accuracy_everywhere(cli):
    # Colours this close leave errors, so that the accuracies can disagree.
    close = {name: (128 + 2 * at, 128, 128 - 2 * at) for at, name in enumerate(["<b>", "a|b", "é"])}
    for first, split in enumerate(("train", "val", "test")):
        write_classes(Path("photos") / split, 12, (130, 100), 12 * first, close)
    study = ("data=folder", "data.root=photos", "data.size=96", "train.epochs=4")
    study += ("model=timm", "model.name=test_resnet", "model.pretrained=false")
    done = cli("resolution", *study, "resolution.epochs=4")
    row = done.results.models[1]
    assert row.input["crop"] == 72
    words = (f"paths.report={done.folder}", f"row={row.name}", "program=true")
    assert cli("export", *words).status == 0
    shipped = f"shipped/{row.name}.onnx"

    lines = [line.split("\t") for line in cli("predict", shipped, "photos/test").out.splitlines()]
    right = [Path(path).parent.name == label for path, label, _ in lines]
    assert len(right) == 36
    assert sum(right) / 36 == pytest.approx(row.test_accuracy)

    documented = doc_block("shipping.md", "python")
    assert len([line for line in documented.splitlines() if line]) <= 10
    names = {}
    exec(documented.replace("model.onnx", shipped), names)
    assert [names["classify"](path) for path, *_ in lines] == [label for _, label, _ in lines]

    images = torch.rand(5, 3, 72, 72)
    torch.save((images, trimlab.load(done.folder, row.name)(images).detach()), "expected.pt")
    script = (
        "import sys, torch\nsys.modules['trimlab'] = sys.modules['timm'] = None\n"
        "images, expected = torch.load('expected.pt')\n"
        f"program = torch.export.load('shipped/{row.name}.pt2').module()\n"
        "torch.testing.assert_close(program(images), expected)\n"
        "torch.testing.assert_close(program(images[:1]), expected[:1])"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

    Path("broken.png").touch()
    partly = cli("predict", shipped, "broken.png", lines[0][0])
    assert (partly.status, len(partly.out.splitlines())) == (1, 1)
    assert "broken.png" in partly.err


@pytest.mark.parametrize(
    ("framing", "settings"),
    [
        ([transforms.Resize(30), transforms.CenterCrop(20)], {}),
        ([transforms.Resize((20, 20))], {"size": 20}),
    ],
)
def test_the_file_frames_a_photograph_as_the_dataset_did(framing, settings):
    photos = write_classes(Path("photos"), 6, (60, 40))
    images = ImageFolder(photos, transforms.Compose([*framing, transforms.ToTensor()]))
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trimlab.api.run_jobs", lambda jobs, _: seen.extend(scored(*jobs)) or [])
        trimlab.compare(Tutorial(), images, unseen=True, **settings)
    assert len(seen) == 3
    for index, pixels, preprocess in seen:
        shipped = as_input(preprocess(open_image(Path(images.samples[index][0])))[None])[0]
        for found in (pixels, shipped):
            torch.testing.assert_close(torch.from_numpy(found), images[index][0])
    assert [path.name for path in Path("artifacts/images").glob("*/[ps]*")] == [
        "splits-train-val-test.json"
    ]


def scored(job):
    data = job.data
    (batch,) = data.batches(data.val, data.preprocess)
    return [(i, pixels, data.preprocess) for i, pixels in zip(data.val.indices, batch, strict=True)]


def test_a_factory_is_only_asked_for_the_datas_classes():
    write_classes(Path("photos"))
    Path("strict.py").write_text(
        f"{SOURCE}\ndef make(num_classes):\n    assert num_classes == 3\n    return Net()"
    )
    model = {"family": "custom", "factory": "strict.py:make"}
    assert data_from(model, source="folder", root="photos").classes == tuple(COLOURS)


def test_a_checkpoint_that_was_trained_on_enlarged_images_is_noticed(cli):
    # Stripes of three widths, which look like one another at another scale.
    stripes = torch.stack([torch.arange(16) // width % 2 for width in (1, 2, 4)])
    images = (0.1 + 0.7 * stripes)[:, None, None].expand(3, 3, 16, 16)
    for label, number in product(range(3), range(60)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        noisy = images[label] + 0.02 * torch.rand(3, 16, 16)
        to_pil_image(noisy).save(f"photos/{label}/{number}.png")
    model = timm.create_model("test_resnet", num_classes=3)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    enlarged = (F.interpolate(images, 160, mode="bilinear") - mean) / std
    optimiser = torch.optim.Adam(model.parameters(), 0.002)
    for _ in range(50):
        optimiser.zero_grad()
        F.cross_entropy(model(enlarged), torch.arange(3)).backward()
        optimiser.step()
    save_file(model.state_dict(), "net.safetensors")
    words = ("baseline", "data=folder", "data.root=photos", "data.unseen=true", "model=timm")
    words += ("model.name=test_resnet", "model.checkpoint=net.safetensors")
    assert "With data.size=160 model.resize=160 it scores 100%" in cli(*words).err
