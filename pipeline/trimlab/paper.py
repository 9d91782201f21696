"""The tables of the MobileNet paper (Howard et al. 2017), with our counts and measured latency."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trimlab.console import progress_bar
from trimlab.data.images import Preprocess
from trimlab.files import write_text
from trimlab.measure.latency import MeasureSettings, machine, time_together
from trimlab.networks import zoo
from trimlab.networks.cost import count_macs, count_params
from trimlab.networks.network import Network
from trimlab.records import FORMAT
from trimlab.report import wording
from trimlab.report.pages import render
from trimlab.runtimes.export import to_draft

WIDTHS, SIZES = (1.0, 0.75, 0.5, 0.25), (224, 192, 160, 128)


@dataclass(frozen=True)
class Variant:
    width: float = 1.0
    size: int = 224
    separable: bool = True
    shallow: bool = False
    #: torchvision's name for a network that is no MobileNet.
    rival: str = ""

    @property
    def title(self) -> str:
        if self.rival:
            return {"vgg16": "VGG16", "googlenet": "GoogLeNet"}.get(self.rival, "SqueezeNet")
        form = ", shallow" if self.shallow else "" if self.separable else ", full convolutions"
        return f"{self.width:g} MobileNet-{self.size}{form}"

    def build(self) -> Network:
        shape = Preprocess(3, self.size, self.size), [str(label) for label in range(1000)]
        if self.rival:
            return zoo.create("torchvision", self.rival, *shape)
        options: dict[str, Any] = {
            key: getattr(self, key) for key in ("width", "separable", "shallow")
        }
        return zoo.create("mobilenet", "", *shape, **options)


PUBLISHED_TOP1 = {
    Variant(): 70.6,
    Variant(width=0.75): 68.4,
    Variant(width=0.5): 63.7,
    Variant(width=0.25): 50.6,
    Variant(size=192): 69.1,
    Variant(size=160): 67.2,
    Variant(size=128): 64.4,
    Variant(separable=False): 71.7,
    Variant(shallow=True): 65.3,
    Variant(rival="vgg16"): 71.5,
    Variant(rival="googlenet"): 69.8,
    Variant(rival="squeezenet1_0"): 57.5,
}
TABLES = {
    "Width and resolution": [Variant(width, size) for width in WIDTHS for size in SIZES],
    "Full against separable, and narrow against shallow": [
        *(Variant(separable=False), Variant(), Variant(width=0.75), Variant(shallow=True))
    ],
    "Beside other networks": [Variant(), *(v for v in PUBLISHED_TOP1 if v.rival)],
}


def write_tables(folder: Path, settings: MeasureSettings) -> Path:
    variants = list(dict.fromkeys(variant for table in TABLES.values() for variant in table))
    entries: dict[Variant, dict[str, Any]] = {}
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch) / f"{number}.onnx" for number in range(len(variants))]
        with progress_bar() as bar:
            for variant, path in bar.track(
                [*zip(variants, paths, strict=True)], description="Exporting"
            ):
                network = variant.build()
                path.write_bytes(to_draft(network))
                entries[variant] = {
                    "name": variant.title,
                    "published_top1": PUBLISHED_TOP1.get(variant),
                    "macs": count_macs(network),
                    "params": count_params(network),
                }
        for variant, latency in zip(variants, time_together(paths, settings), strict=True):
            entries[variant]["latency"] = asdict(latency)
    conditions = machine(settings)
    record = {"format": FORMAT, "machine": conditions, "networks": list(entries.values())}
    write_text(folder / "tables.json", json.dumps(record, indent=1) + "\n")
    tables = {title: _table([entries[v] for v in table]) for title, table in TABLES.items()}
    write_text(folder / "tables.md", render("paper.md", tables=tables, machine=conditions))
    return folder / "tables.md"


def _table(entries: list[dict[str, Any]]) -> str:
    first = entries[0]
    header = ["Network", "Top-1, published", "MACs", "Parameters", "Latency, measured"]
    rows = (
        [
            entry["name"],
            entry["published_top1"] or "",
            f"{entry['macs']:,}",
            f"{entry['params']:,}",
            wording.duration(entry["latency"]["median_ms"]),
            wording.times(first["macs"] / entry["macs"]),
            wording.times(first["latency"]["median_ms"] / entry["latency"]["median_ms"]),
        ]
        for entry in entries
    )
    return wording.markdown_table([*header, "Fewer MACs", "Speed-up"], rows)
