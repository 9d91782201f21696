"""Every stage and command through make, the command line and Python, beside a stock script.

Run it in the checkout, on a quiet machine. Models train for one epoch, so that all else shows.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trimlab.console import say, show_table
from trimlab.data import builtin
from trimlab.data.images import find_images
from trimlab.records import CORE_METHODS
from trimlab.report.folder import ReportFolder

INTERFACES = ("make", "cli", "python", "stock")
_ONE_EPOCH = {"epochs": 1}
# Each starts from the finished baseline, with these settings.
STUDY_STAGES: dict[str, dict[str, dict[str, Any]]] = {
    "prune": {"prune": {"ratio": 0.5, **_ONE_EPOCH}},
    **{
        step: {step: _ONE_EPOCH}
        for step in (
            "distill",
            "mobilenet",
            "factorise",
            "lowrank",
            "resolution",
            "sparsify",
            "share",
        )
    },
    "tailor": {"tailor": {"scale": 0.75, **_ONE_EPOCH}},
    "int8": {},
    "run": {"recipe": {"steps": ["distill", "int8"]}, "distill": _ONE_EPOCH},
    "all": dict.fromkeys(CORE_METHODS, _ONE_EPOCH),
    "search": {"budget": {"minutes": 2}},
}
COMMANDS = (
    *("measure", "report", "export", "bundle", "compare"),
    *("artifacts", "inspect", "predict", "paper", "load"),
)
STOCK_SCRIPTS = {
    **dict.fromkeys(("baseline", *CORE_METHODS, "int8", "inspect"), "baselines.stock_stages"),
    **dict.fromkeys(("measure", "predict"), "baselines.stock_runtime"),
}
LARGE_NETWORK, LARGE_IMAGES = "resnet50.a1_in1k", 120

#: A stage's seconds in all, and those of its training.
Timing = tuple[float, float]


@dataclass(frozen=True)
class Case:
    images: Path
    network: str

    @property
    def keys(self) -> list[str]:
        return [] if self.network == "vgg" else ["model=timm", f"model.name={self.network}"]

    def in_python(self, script: str) -> list[str]:
        """The command that runs `script`, with the same network as `model`."""
        classes = len([*(self.images / "train").iterdir()])
        model = (
            f"import timm; model = timm.create_model({self.network!r}, True, num_classes={classes})"
            if self.keys
            else f"from trimlab.networks.plain import vgg; model = vgg(1, {classes}, 28)"
        )
        start = "import torch, trimlab; torch.manual_seed(0)"
        return [sys.executable, "-c", f"{start}; {model}; {script}"]


def main() -> None:
    stages = [*STUDY_STAGES, *COMMANDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders, for the large case")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--without", nargs="+", choices=stages, default=[], metavar="STAGE")
    arguments = parser.parse_args()
    wanted = ["baseline", *(stage for stage in stages if stage not in arguments.without)]
    cells = {}
    with TemporaryDirectory() as scratch:
        images = Path(scratch) / "images"
        case = _large(images, arguments.photos) if arguments.photos else _small(images)
        # The interfaces take turns, so that a machine's changing speed touches them alike.
        for stage, interface in product(wanted, arguments.through):
            folder = Path(scratch) / interface
            folder.mkdir(exist_ok=True)
            timer = _stock if interface == "stock" else _Trimlab(interface).time
            if timing := timer(case, stage, folder):
                seconds, training = timing
                cells[stage, interface] = f"{seconds:.1f}" + f" ({training:.1f})" * bool(training)
                say(f"{stage}, {interface}: {cells[stage, interface]}")
    rows = ([stage, *(cells.get((stage, i), "") for i in arguments.through)] for stage in wanted)
    show_table(["Seconds (of them, training)", *arguments.through], rows)


def _small(images: Path) -> Case:
    sample = builtin.sample()
    for index, (label, split) in enumerate(zip(sample.labels, sample.splits, strict=True)):
        path = images / split / label.replace("/", " ") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        sample.pictures.open(index).save(path)
    return Case(images, "vgg")


def _large(images: Path, photos: Path) -> Case:
    paths, splits = find_images(photos), ("val", "test", *["train"] * 4)
    for number, path in enumerate(paths[:: max(1, len(paths) // LARGE_IMAGES)]):
        folder = images / splits[number % len(splits)] / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    return Case(images, LARGE_NETWORK)


@dataclass(frozen=True)
class _Trimlab:
    interface: str

    def time(self, case: Case, stage: str, folder: Path) -> Timing | None:
        base = folder / "baseline"
        if stage == "baseline":
            return self._study(case, stage, {}, base)
        if stage in STUDY_STAGES:
            with TemporaryDirectory(dir=folder) as own:
                shutil.copytree(base, own, dirs_exist_ok=True)
                return self._study(case, stage, STUDY_STAGES[stage], Path(own))
        command = self._commands(case, base).get(stage)
        return (_run(command)[0], 0) if command else None

    def _study(self, case: Case, stage: str, settings: dict[str, Any], folder: Path) -> Timing:
        if self.interface == "python":
            chosen = None if stage == "run" else stage
            own = {"trained": False, "pretrained": bool(case.keys), "stage": chosen}
            values = _common(folder) | settings | own
            command = case.in_python(f"trimlab.compare(model, {str(case.images)!r}, **{values})")
        else:
            command = self._command(stage, *_study_keys(case, folder), *_words(settings))
        seconds, _ = _run(command)
        rows = ReportFolder(folder / "report").results().models
        new = (row for row in rows if (row.parent is None) == (stage == "baseline"))
        return seconds, sum(row.log.seconds for row in new if not row.encoded)

    def _commands(self, case: Case, folder: Path) -> dict[str, list[str]]:
        report = str(folder / "report")
        if self.interface == "python":
            return {"load": case.in_python(f"trimlab.load({report!r}, base=model)")}
        words = {
            "measure": [*_study_keys(case, folder), "measure.fresh=true"],
            "report": [f"paths.report={report}"],
            "export": [f"paths.report={report}", f"to={folder}"],
            "bundle": [f"paths.report={report}", f"to={folder}"],
            "compare": [report, report],
            "artifacts": [f"paths.artifacts={folder / 'artifacts'}"],
            "inspect": case.keys or ["model=vgg"],
            "predict": [f"{report}/models/baseline.onnx", str(case.images / "test")],
            "paper": [f"paths.report={folder / 'paper'}"],
        }
        return {stage: self._command(stage, *own) for stage, own in words.items()}

    def _command(self, stage: str, *words: str) -> list[str]:
        if self.interface == "make":
            return ["make", stage, f"ARGS={shlex.join(words)}"]
        return [str(Path(sys.executable).with_name("trimlab")), stage, *words]


def _common(folder: Path) -> dict[str, dict[str, Any]]:
    paths = {name: str(folder / name) for name in ("artifacts", "report")}
    return {"paths": paths, "train": _ONE_EPOCH, "wandb": {"mode": "offline"}}


def _study_keys(case: Case, folder: Path) -> list[str]:
    return ["data=folder", f"data.root={case.images}", *case.keys, *_words(_common(folder))]


def _words(settings: dict[str, dict[str, Any]]) -> list[str]:
    return [f"{group}.{k}={v}" for group, own in settings.items() for k, v in own.items()]


def _stock(case: Case, stage: str, folder: Path) -> Timing | None:
    if stage not in STOCK_SCRIPTS:
        return None
    words = [STOCK_SCRIPTS[stage], stage, str(case.images), str(folder), case.network]
    seconds, output = _run([sys.executable, "-m", *words])
    return seconds, sum(map(float, re.findall(r"Trained for (\S+) s", output)))


def _run(command: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return time.perf_counter() - started, done.stdout


if __name__ == "__main__":
    main()
