"""The stock recipe beside trimlab, in one run. Nothing else should run meanwhile."""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from baselines.stock import export, stock_models
from trimlab.baseline.origin import Baseline
from trimlab.console import say, show_table
from trimlab.data.dataset import Data
from trimlab.loading import load_data
from trimlab.measure.latency import MeasureSettings, machine, time_together
from trimlab.measure.scoring import logits_of
from trimlab.report import wording
from trimlab.report.folder import ReportFolder
from trimlab.runtimes.export import quietly
from trimlab.settings import read_settings


@dataclass(frozen=True)
class Entry:
    name: str
    onnx: Path
    train_seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=["sample", "fashion_mnist"], default="sample")
    parser.add_argument("--root", help="a folder of the idx files; by default they are downloaded")
    parser.add_argument("--baseline-only", action="store_true", help="skip the compressed models")
    arguments = parser.parse_args()
    source = {"source": arguments.data} | ({"root": arguments.root} if arguments.root else {})
    settings = read_settings({"data": source})
    data = load_data(settings, Baseline(settings.model))
    keys = [f"data={arguments.data}", f"data.root={arguments.root or 'artifacts/downloads'}"]
    keys = keys[:1] if arguments.data == "sample" else keys
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        stock = list(itertools.islice(_stock(data, folder), 1 if arguments.baseline_only else None))
        ours = _ours("quick", folder, "baseline", "experiment=quick", *keys)
        if not arguments.baseline_only:
            ours += _ours("default", folder, "all", "encodings=[]", *keys)
        twin = Entry("stock dense, again", stock[0].onnx, stock[0].train_seconds)
        _show([stock[0], twin, *stock[1:], *ours], data)
    ratio = wording.times(stock[0].train_seconds / ours[0].train_seconds)
    say(f"The quick baseline trains at {ratio} the speed of the stock one.", "bold")


def _stock(data: Data, folder: Path) -> Iterator[Entry]:
    images = data.training_pixels()[data.train.indices, ..., 0]
    for name, model, seconds in stock_models(images, data.train.labels):
        say(f"stock {name}: trained in {seconds:.0f} s")
        path = folder / f"{name}.onnx"
        with quietly():
            export(model, torch.zeros(2, 1, 28, 28), path)
        yield Entry(f"stock {name}", path, seconds)


def _ours(title: str, folder: Path, *words: str) -> list[Entry]:
    report = folder / title
    paths = [f"paths.artifacts={folder / 'artifacts'}", f"paths.report={report}"]
    command = [sys.executable, "-m", "trimlab", *words, *paths, "device=cpu", "wandb.mode=disabled"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    rows = ReportFolder(report).results().models
    return [Entry(f"{title} {row.name}", report / row.onnx, row.train_seconds) for row in rows]


def _show(entries: list[Entry], data: Data) -> None:
    settings = MeasureSettings()
    rows = []
    for entry, latency in zip(
        entries, time_together([e.onnx for e in entries], settings), strict=True
    ):
        scores = [
            np.mean(
                logits_of(entry.onnx.read_bytes(), data, split, data.preprocess, 1).argmax(1)
                == split.labels
            )
            for split in (data.val, data.test)
        ]
        interval = " to ".join(map(wording.duration, latency.interval_ms))
        figures = [f"{entry.train_seconds:.1f} s", wording.duration(latency.median_ms), interval]
        rows.append([entry.name, *(f"{score:.2%}" for score in scores), *figures])
    show_table(["Model", "Val", "Test", "Training", "Latency", "95% interval"], rows)
    say(wording.conditions(machine(settings)))


if __name__ == "__main__":
    main()
