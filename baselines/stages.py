"""Every stage and command through make, the command line and Python. Run it in the checkout, on
a quiet machine. Each model trains for one epoch, so that all else shows."""

import argparse
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from trimlab.console import show_table
from trimlab.data import builtin
from trimlab.data.images import find_images
from trimlab.report.folder import ReportFolder

INTERFACES = ("make", "cli", "python")
TRAINING: dict[str, dict[str, float]] = {
    "baseline": {},
    "prune": {"ratio": 0.5, "epochs": 1},
    "distill": {"epochs": 1},
    "mobilenet": {"epochs": 1},
    "int8": {},
}
LARGE_NETWORK, LARGE_IMAGES = "resnet50.a1_in1k", 120


@dataclass(frozen=True)
class Case:
    title: str
    images: Path
    keys: list[str]
    #: The same network, as a Python expression.
    module: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders, for the large case")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        case = _large(folder, arguments.photos) if arguments.photos else _small(folder)
        columns = {name: dict(_times(case, name, folder / name)) for name in arguments.through}
        columns["stock"] = dict(_stock(case, folder))
    stages = dict.fromkeys(stage for column in columns.values() for stage in column)
    rows = ([stage, *(column.get(stage, "") for column in columns.values())] for stage in stages)
    show_table([f"{case.title}: seconds (of them training)", *columns], rows)


def _small(folder: Path) -> Case:
    sample = builtin.sample()
    for index, (label, split) in enumerate(zip(sample.labels, sample.splits, strict=True)):
        path = folder / "images" / split / label.replace("/", " ") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        sample.pictures.open(index).save(path)
    return Case("VGG, 28 px", folder / "images", [], "plain.vgg(1, classes, 28)")


def _large(folder: Path, photos: Path) -> Case:
    paths = find_images(photos)
    for path in paths[:: max(1, len(paths) // LARGE_IMAGES)]:
        link = folder / "images" / path.parent.name / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    keys = ["model=timm", f"model.name={LARGE_NETWORK}"]
    module = f"timm.create_model({LARGE_NETWORK!r}, pretrained=True, num_classes=classes)"
    return Case("ResNet-50, 224 px", folder / "images", keys, module)


def _times(case: Case, interface: str, folder: Path) -> Iterator[tuple[str, str]]:
    report = folder / "report"
    paths = {"artifacts": str(folder / "artifacts"), "report": str(report)}
    places = [f"paths.{key}={value}" for key, value in paths.items()]
    study = ["data=folder", f"data.root={case.images}", *case.keys, "train.epochs=1", *places]
    trained = 0.0
    for stage, own in TRAINING.items():
        if interface == "python":
            settings: dict[str, object] = {"paths": paths, "train": {"epochs": 1}} | (
                {stage: own} if own else {}
            )
            settings |= {"pretrained": bool(case.keys), "trained": False, "stage": stage}
            call = f"trimlab.compare(model, {str(case.images)!r}, **{settings})"
            seconds = _python(case, f"import trimlab; {call}")
        else:
            seconds = _command(
                interface, stage, *study, *(f"{stage}.{k}={v}" for k, v in own.items())
            )
        rows = ReportFolder(report).results().models
        before, trained = trained, sum(row.log.seconds for row in rows if not row.encoded)
        yield stage, f"{seconds:.1f} ({trained - before:.1f})"
    if interface == "python":
        yield (
            "load",
            f"{_python(case, f'import trimlab; trimlab.load({str(report)!r}, base=model)'):.1f}",
        )
        return
    for stage, *words in (
        ("measure", *study, "measure.fresh=true"),
        ("report", places[1]),
        ("export", places[1], f"to={folder}"),
        ("bundle", places[1], f"to={folder}"),
        ("artifacts", places[0]),
        ("inspect", *case.keys),
        ("predict", str(report / "models/baseline.onnx"), str(_some_images(case))),
    ):
        yield stage, f"{_command(interface, stage, *words):.1f}"


def _stock(case: Case, folder: Path) -> Iterator[tuple[str, str]]:
    """A short script for each command that the libraries offer a way to do."""
    side, channels = (224, 3) if case.keys else (28, 1)
    example, file = f"torch.rand(1, {channels}, {side}, {side})", str(folder / "stock.onnx")
    scripts = {
        "export": f"torch.onnx.export(model.eval(), ({example},), {file!r}, verbose=False)",
        "inspect": "from torch.utils.flop_counter import FlopCounterMode\n"
        f"with FlopCounterMode(): model({example})",
        "predict": "from torchvision import transforms as T; from PIL import Image\n"
        f"prepare = T.Compose([T.Resize({side}), T.CenterCrop({side}), T.ToTensor()])\n"
        f"for path in Path({str(_some_images(case))!r}).iterdir():\n"
        "    with torch.no_grad(): model.eval()(prepare(Image.open(path))[None])",
    }
    for stage, script in scripts.items():
        yield stage, f"{_python(case, script):.1f}"


def _some_images(case: Case) -> Path:
    return find_images(case.images)[0].parent


def _python(case: Case, script: str) -> float:
    classes = len({path.parent.name for path in find_images(case.images)})
    imports = "import timm" if case.keys else "from trimlab.networks import plain"
    start = f"import torch; from pathlib import Path; {imports}; classes = {classes}"
    model = f"torch.manual_seed(0); model = {case.module}"
    return _seconds([sys.executable, "-c", f"{start}; {model}\n{script}"])


def _command(interface: str, stage: str, *words: str) -> float:
    if interface == "make":
        return _seconds(["make", stage, f"ARGS={shlex.join(words)}"])
    return _seconds([str(Path(sys.executable).with_name("trimlab")), stage, *words])


def _seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
