"""Other runtimes, other devices, and the controls."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from trimlab.report.folder import ReportFolder

CHAIN = "recipe.steps=[{distill:{epochs:2}},int8]"


def test_each_runtime_times_and_scores_the_models_itself(cli, tiny):
    usual = cli("run", *tiny, CHAIN).results
    for row in usual.models:
        latency = usual.sitting.latency[row.sha256]
        assert min(latency.images_per_second, latency.load_ms, latency.peak_memory_mb) > 0
        assert latency.layers_ms["classifier"] > 0
    for runtime, title, rows in (("openvino", "OpenVINO", 3), ("torch", "PyTorch", 2)):
        other = cli("measure", *tiny, f"runtime={runtime}").results
        assert other.sitting.machine["runtime"].startswith(title)
        assert (len(other.models), len(other.skipped)) == (rows, 3 - rows)
        for row in other.models:
            assert row.test_accuracy == pytest.approx(usual.row(row.name).test_accuracy, abs=0.03)
    assert sys.modules["openvino_telemetry"] is None
    assert "needs onnxruntime-gpu" in cli("measure", *tiny, "runtime=onnxruntime_cuda").err


def test_a_bundle_runs_without_torch_and_its_result_decides(cli, tiny):
    folder = cli("run", *tiny, CHAIN, "budget.accuracy_drop=100").folder
    report = f"paths.report={folder}"
    shutil.rmtree("artifacts")
    assert cli("bundle", report, "to=device/models.pyz").status == 0
    Path("bare").mkdir()
    for package in ("numpy", "onnxruntime"):
        home = Path(find_spec(package).origin).parent
        for part in home.parent.glob(f"{package}*"):
            (Path("bare") / part.name).symlink_to(part)
    command = [sys.executable, "-S", "models.pyz", "--name", "the <Pi>"]
    subprocess.run(command, cwd="device", env={"PYTHONPATH": "../bare"}, check=True)

    path = Path("device/device-result.json")
    result, (baseline, student, encoded) = (
        json.loads(path.read_text()),
        ReportFolder(folder).results().models,
    )
    # A device on which the baseline beats the student, and int8 is fastest but gives other answers.
    for row, ms in ((baseline, 2), (student, 3), (encoded, 1)):
        result["models"][row.sha256]["timing"]["blocks_ms"] = [ms] * 12
    wrong = result["models"][encoded.sha256]
    wrong["probe"] = [[-logit for logit in logits] for logits in wrong["probe"]]
    path.write_text(json.dumps(result))
    there = cli("report", report, f"timings={path}")
    assert (there.results.best, there.results.row(student.name).latency_ms) == ("baseline", 3)
    assert "the &lt;Pi&gt;" in (folder / "report.html").read_text()
    assert "answers differently" in there.out
    assert cli("export", report).status == 0
    assert Path("shipped/baseline.onnx").exists()

    result["models"]["0" * 64] = result["models"].pop(student.sha256)
    path.write_text(json.dumps(result))
    assert "other model files" in cli("report", report, f"timings={path}").err
    path.write_text(json.dumps(result)[:100])
    assert "not a bundle's whole result" in cli("report", report, f"timings={path}").err


def test_one_switch_adds_the_controls(cli, tiny):
    brief = ("train.epochs=1", "prune.ratio=0.5", "prune.epochs=1", "distill.epochs=1")
    results = cli(
        "all", *tiny, *brief, "mobilenet.epochs=1", "encodings=[]", "controls=true"
    ).results
    pairs = {c.what: (results.row(c.row), results.row(c.control)) for c in results.controls}
    assert sorted(row.method for row, _ in pairs.values()) == [
        "distill",
        "mobilenet",
        "prune",
        "prune",
    ]
    for what, (row, control) in pairs.items():
        assert control.macs == pytest.approx(row.macs, rel=0.5 if "VGG" in what else 0)
        assert control.sha256 != row.sha256
        if "scratch" in what:
            spent = results.row("baseline").macs + row.macs
            assert control.settings[-1]["epochs"] * row.macs == pytest.approx(spent, rel=0.15)
