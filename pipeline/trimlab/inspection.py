"""`trimlab inspect`: where a network's parameters, MACs and time go. Trains nothing."""

import json
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trimlab.baseline.origin import Baseline
from trimlab.console import say, show_table
from trimlab.data.cache import PHOTOGRAPHS, Survey
from trimlab.files import write_text
from trimlab.loading import load_data
from trimlab.measure.latency import MeasureSettings, machine, time_together
from trimlab.measure.profile import time_by_layer
from trimlab.networks.cost import count_macs, count_params, layer_costs
from trimlab.networks.network import Network
from trimlab.records import FORMAT, Table
from trimlab.report import wording
from trimlab.runtimes.export import to_onnx
from trimlab.settings import Settings

IMAGENET_CLASSES = 1000


def inspect_model(settings: Settings, sized_by_data: bool) -> None:
    costs = measure_costs(_network(settings, sized_by_data), settings.measure)
    _show(costs)
    if path := settings.inspect.json:
        write_text(path.expanduser(), json.dumps(costs, indent=1, ensure_ascii=False) + "\n")
        say(f"Wrote {path}")


def measure_costs(network: Network, settings: MeasureSettings) -> dict[str, Any]:
    content = to_onnx(network)
    costs = layer_costs(network)
    by_layer, by_operator = time_by_layer(content, settings)
    layers: Table = [asdict(cost) | {"ms": by_layer.pop(cost.name, 0.0)} for cost in costs]
    kinds: dict[str, dict[str, Any]] = defaultdict(lambda: {"params": 0, "macs": 0, "ms": 0.0})
    for layer in layers:
        for figure in ("params", "macs", "ms"):
            kinds[layer["kind"]][figure] += layer[figure]
    params = count_params(network)
    # Batch norm is folded into the convolutions, so it has parameters but takes no time.
    kinds["norms and embeddings"]["params"] = max(0, params - sum(cost.params for cost in costs))
    for operator, ms in [*by_operator.items(), *(("other", ms) for ms in by_layer.values())]:
        kinds[operator]["ms"] += ms
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        path.write_bytes(content)
        (latency,) = time_together([path], settings)
    return {
        "format": FORMAT,
        "network": network.title,
        "input": list(network.example().shape[1:]),
        "classes": len(network.classes),
        "params": params,
        "macs": count_macs(network),
        "latency_ms": latency.median_ms,
        "machine": machine(settings),
        "layers": layers,
        "kinds": [{"kind": kind, **figures} for kind, figures in kinds.items()],
    }


def _network(settings: Settings, sized_by_data: bool) -> Network:
    baseline, asked = Baseline(settings.model), settings.inspect
    survey, classes = PHOTOGRAPHS, settings.model.classes or range(IMAGENET_CLASSES)
    if sized_by_data:
        data = load_data(replace(settings, data=replace(settings.data, turn=False)), baseline)
        survey, classes = data.cache.survey, data.classes
    survey = Survey(asked.channels or survey.channels, survey.side)
    names = [str(name) for name in (range(asked.classes) if asked.classes else classes)]
    preprocess = baseline.preprocess(survey, asked.size or settings.data.size, len(names))
    return baseline.network(preprocess, names, download=False)


def _show(costs: dict[str, Any]) -> None:
    total_ms = sum(kind["ms"] for kind in costs["kinds"])

    def figures(entry: dict[str, Any]) -> list[str]:
        return [
            wording.count(entry["params"]),
            wording.count(entry["macs"]),
            f"{entry['macs'] / max(costs['macs'], 1):.1%}",
            wording.duration(entry["ms"]),
            f"{entry['ms'] / total_ms:.1%}",
        ]

    header = ["Params", "MACs", "of MACs", "Time", "of time"]
    layers = ([layer["name"], layer["kind"], *figures(layer)] for layer in costs["layers"])
    show_table(["Layer", "Kind", *header], layers, text_columns=2)
    kinds = sorted(costs["kinds"], key=lambda kind: -kind["ms"])
    show_table(["Kind of layer", *header], ([kind["kind"], *figures(kind)] for kind in kinds))
    say(
        f"{costs['network']} on {'×'.join(map(str, costs['input']))}, {costs['classes']} classes: "
        f"{costs['params']:,} parameters, {costs['macs']:,} MACs, "
        f"{wording.duration(costs['latency_ms'])}.",
        "bold",
    )
    say(f"{wording.conditions(costs['machine'])}. The profiler adds a little to each layer's time.")
