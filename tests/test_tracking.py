"""wandb's real client, read back from its offline files."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import wandb


def read_runs():
    runs = {}
    for file in Path("artifacts/wandb").glob("offline-run-*/*.wandb"):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(file)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        records = [json.loads(line) for line in lines.splitlines()]
        kinds = {
            kind: [r for r in records if r["type"] == kind] for kind in {r["type"] for r in records}
        }
        name = kinds["run"][0]["run"]["display_name"]
        assert name not in runs
        runs[name] = kinds
    return runs


def test_with_no_key_each_model_and_the_summary_are_logged_offline_once(cli, tiny, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    words = ("prune", *tiny, "prune.ratio=0.5", "prune.epochs=1")
    done = cli(*words)
    assert "wandb sync" in done.out
    cli(*words)
    runs = read_runs()
    baseline, pruned = done.results.models
    assert runs.keys() == {"baseline", pruned.name, "summary"}
    assert {run["run"][0]["run"]["run_group"] for run in runs.values()} == {done.results.study.name}
    logged = {name: json.dumps(run) for name, run in runs.items()}
    assert "ratio" in json.dumps(runs[pruned.name]["run"])
    assert len(runs["baseline"]["history"]) == 2 + 1  # the epochs, then the final figures
    assert str(baseline.size_bytes) in json.dumps(runs["baseline"]["history"][-1])
    assert f"baseline-{baseline.key[:8]}" in json.dumps(runs[pruned.name]["artifact"])
    assert "comparison" in logged["summary"]
    pictures = Path("artifacts/wandb").glob("offline-run-*/files/media/images/*")
    assert sorted(path.name.split("_")[0] for path in pictures) == [
        "accuracy-latency",
        "accuracy-size",
        "macs-speedup",
    ]
    media = next(Path("artifacts/wandb").glob("offline-run-*/files/media/html")).parent
    assert next(media.glob("html/*")).read_text() == (done.folder / "report.html").read_text()
    table = json.loads(next(media.glob("table/*")).read_text())
    header, *lines = csv.reader((done.folder / "results.csv").read_text().splitlines())
    assert table["columns"] == header
    assert [line[0] for line in table["data"]] == [line[0] for line in lines]


def test_a_wandb_failure_costs_nothing(cli, tiny, monkeypatch):
    def fail(**_):
        raise RuntimeError("no room")

    monkeypatch.setattr(wandb, "init", fail)
    done = cli("baseline", *tiny, "wandb.mode=offline")
    assert "wandb failed (no room)" in done.out
    assert (done.folder / done.results.models[0].onnx).exists()
