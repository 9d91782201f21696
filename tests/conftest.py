import gzip
import os
import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

from trimlab.baseline.origin import Baseline
from trimlab.cli.main import main
from trimlab.data import builtin
from trimlab.data.images import Preprocess
from trimlab.loading import load_data
from trimlab.networks import zoo
from trimlab.report.folder import ReportFolder
from trimlab.settings import read_settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"blue": (40, 60, 200), "green": (50, 180, 70), "red": (210, 50, 40)}
# A baseline that trains in a second.
SMALL = ("model.width=0.5", "train.epochs=2")


@pytest.fixture(scope="session", autouse=True)
def no_wandb_account(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("NETRC", str(tmp_path_factory.mktemp("home") / "netrc"))
        patch.setenv("WANDB_MODE", "disabled")
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def trained(self):
        return re.findall(r"^(\S+): [\d.]+% on validation", self.out, re.MULTILINE)

    @property
    def folder(self):
        assert self.status == 0, self.err
        return Path(re.findall(r"^Report: (.+)/report.md", self.out, re.MULTILINE)[-1])

    @property
    def results(self):
        return ReportFolder(self.folder).results()


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["trimlab", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code, *capsys.readouterr())

    return run


def write_idx(folder, first=0, compress=True):
    """500 training, and 200 test images of the shipped sample."""
    listing = builtin.sample()
    labels = np.array([listing.classes.index(name) for name in listing.labels], np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, part in (("train", slice(first, first + 500)), ("t10k", slice(-200, None))):
        for kind, array in (
            ("images", listing.pictures.pixels[part, ..., 0]),
            ("labels", labels[part]),
        ):
            raw = (
                struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
                + array.tobytes()
            )
            name = f"{prefix}-{kind}-idx{array.ndim}-ubyte" + ".gz" * compress
            (folder / name).write_bytes(gzip.compress(raw) if compress else raw)
    return folder


@pytest.fixture(scope="session")
def idx(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("idx"))


@pytest.fixture(scope="session")
def tiny(idx):
    """The overrides of a study that takes seconds."""
    return ("data=fashion_mnist", f"data.root={idx}", *SMALL)


def data_from(model=None, **data):
    chosen = read_settings({"data": data, "model": model or {}})
    return load_data(chosen, Baseline(chosen.model))


@pytest.fixture
def fashion(idx):
    return data_from(source="fashion_mnist", root=idx)


def picture(colour, seed, size=(24, 24)):
    noise = np.random.default_rng(seed).normal(0, 25, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8))


def write_classes(root, count=12, size=(24, 24), first=0, classes=COLOURS):
    for name, colour in classes.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            picture(colour, [number, *colour], size).save(root / name / f"{number}.png")
    return root


def network(spec="vgg", size=28, channels=1, classes=10, **options):
    names = [str(label) for label in range(classes)]
    return zoo.create(*zoo.identify(spec), Preprocess(channels, size, size), names, **options)


def doc_block(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]
