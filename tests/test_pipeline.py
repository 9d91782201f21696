"""The stages, end to end, through the command line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import trimlab
from conftest import SMALL, doc_block, write_idx
from trimlab.data.images import as_input

BRIEF = ("prune.epochs=1", "prune.ratio=0.5", "distill.epochs=2", "mobilenet.epochs=1")


def test_all_reports_every_method_from_its_own_file_then_reuses_it(cli, tiny, fashion):
    first = cli("all", *tiny, *BRIEF)
    rows = json.loads((first.folder / "results.json").read_text())["models"]
    assert {row["method"] for row in rows} == {
        *("baseline", "prune", "distill", "mobilenet"),
        *("int8", "prune+int8", "distill+int8", "mobilenet+int8"),
    }
    assert rows[0]["test_accuracy"] > 0.3
    images = as_input(fashion.training_pixels()[fashion.test.indices])
    for row in rows:
        file = first.folder / row["onnx"]
        session = onnxruntime.InferenceSession(file)
        predicted = session.run(None, {"images": images})[0].argmax(1)
        assert row["test_accuracy"] == pytest.approx((predicted == fashion.test.labels).mean())
        assert row["size_bytes"] == file.stat().st_size
        low, high = row["latency_interval_ms"]
        assert 0 < low <= row["latency_ms"] <= high
        metadata = session.get_modelmeta().custom_metadata_map
        assert json.loads(metadata["classes"])[9] == "Ankle boot"
        assert b"site-packages" not in file.read_bytes()
        onnx.checker.check_model(file)
    page = (first.folder / "report.md").read_text()
    assert "Against float32, int8 is" in page
    assert (first.folder / "accuracy-size.png").read_bytes().startswith(b"\x89PNG")

    again = cli("all", *tiny, *BRIEF)
    assert again.trained == []
    assert again.results.sitting == first.results.sitting

    added = cli("prune", *tiny, "prune.ratio=0.7", "prune.epochs=0")
    assert added.trained == ["prune-0.7-epochs_0"]
    assert len(added.results.models) == len(rows) + 1

    # The report and the hand-over need neither the weights nor the images.
    folder = added.folder
    shutil.rmtree("artifacts")
    (folder / "report.md").unlink()
    for words in ([f"paths.report={folder}"], tiny):
        redrawn = cli("report", *words, "budget.accuracy_drop=100")
        assert redrawn.trained == []
        assert len(redrawn.results.models) == len(rows) + 1
    fastest = redrawn.results.row("best")
    assert fastest.latency_ms <= 1.02 * min(row.latency_ms for row in redrawn.results.models)
    assert cli("export", f"paths.report={folder}", "to=out, a=é").status == 0
    shipped = Path("out, a=é") / f"{fastest.name}.onnx"
    assert shipped.read_bytes() == (folder / fastest.onnx).read_bytes()
    assert "Ankle boot" in shipped.with_suffix(".md").read_text()

    shipped.write_text("another model")
    assert "overwrite=true" in cli("export", f"paths.report={folder}", "to=out, a=é").err
    assert shipped.read_text() == "another model"
    unmet = cli("export", f"paths.report={folder}", "budget.size_mb=0.0001")
    assert unmet.status != 0
    assert "No model meets the budget" in unmet.err


def test_nothing_stale_is_reused_and_no_report_is_lost(cli, idx, tmp_path):
    def baseline(*words, root=idx):
        data = ("data=fashion_mnist", f"data.root={root}")
        return cli("baseline", *data, *SMALL, "paths.report=report", *words)

    first = baseline().results
    moved = write_idx(tmp_path / "moved, a=b é", compress=False)
    assert baseline(root=moved).trained == []
    seeds = baseline("seed=1").results
    assert [row.name for row in seeds.models] == ["baseline", "baseline-seed1"]
    assert seeds.models[0].sha256 != seeds.models[1].sha256
    for changed in (baseline("train.lr=0.001"), baseline(root=write_idx(moved, 1, False))):
        assert changed.trained == ["baseline"]
    assert len(list(Path("report/earlier").glob("*/results.json"))) == 2

    shutil.rmtree("artifacts")
    assert baseline().results.models[0].sha256 == first.models[0].sha256


def test_later_stages_stay_with_the_study_that_was_run(cli, tiny):
    first = cli("baseline", *tiny, "seed=1", "measure.batch_size=2", "budget.accuracy_drop=3")
    for words in (["export"], ["export", "paths.report=typo"]):
        assert "no models to export" in cli(*words).err
    assert "Repeat that study's" in cli("measure", f"paths.report={first.folder}").err
    before = first.results
    assert cli("export", *tiny).status == 0
    assert cli("report", *tiny).results == before
    fresh = cli("report", *tiny, "measure.fresh=true")
    assert fresh.trained == []
    assert fresh.results.sitting.id != before.sitting.id
    assert (fresh.results.sitting.machine, fresh.results.budget) == (
        before.sitting.machine,
        before.budget,
    )


def test_a_sweep_trains_every_job_and_reports_once(cli, tiny):
    swept = cli(
        "prune", "prune.ratio=range(0.3,0.9,0.3)", "-m", *tiny, "prune.epochs=0", "prune.align=1"
    )
    ratios = [row.settings[-1]["ratio"] for row in swept.results.models[1:]]
    assert ratios == [0.3, 0.6]
    assert swept.out.count("Report:") == 1


def test_a_failing_job_fails_the_sweep_and_the_others_finish(cli, tiny):
    swept = cli("distill", "-m", *tiny, "distill.epochs=2", "distill.lr=1e30,0.01")
    assert swept.status == 1
    assert "diverged" in swept.out
    assert swept.trained == ["baseline", "distill-epochs_2-lr_0.01"]


def test_a_failing_baseline_does_not_end_the_sweep(cli, tiny):
    swept = cli("baseline", "-m", *tiny, "train.lr=1e30,0.01")
    assert (swept.status, swept.trained, swept.out.count("Report:")) == (1, ["baseline"], 1)


def test_chains_share_their_beginning_and_deep_compression_loads_back(cli, tiny):
    twice = "{prune:{ratio:0.25}},{prune:{ratio:0.5}}"
    common = (*tiny, "prune.epochs=0", "prune.align=4")
    assert len(cli("run", *common, f"recipe.steps=[{twice}]").trained) == 3
    longer = cli("run", *common, f"recipe.steps=[{twice},sparsify,distill,share,pack]",
                 "sparsify.epochs=2", "distill.epochs=1", "share.bits=3")  # fmt: skip
    assert len(longer.trained) == 4
    row = next(row for row in longer.results.models if row.packed)
    assert row.packed_bytes == (longer.folder / row.packed).stat().st_size < row.size_bytes / 5
    unpacked, kept = trimlab.load(longer.folder / row.packed), trimlab.load(longer.folder, row.name)
    torch.testing.assert_close(unpacked.state_dict(), kept.state_dict(), rtol=0, atol=0)
    weights = [layer.weight.detach() for layer in unpacked.layers().values()]
    assert all(len(weight.unique()) <= 2**3 + 1 for weight in weights)
    zeros = np.concatenate([weight.flatten() == 0 for weight in weights]).mean()
    assert zeros == pytest.approx(0.87, abs=0.005)
    assert "Do sparse weights speed up this CPU?" in (longer.folder / "report.md").read_text()


def test_the_documented_step_of_ones_own(cli, tiny):
    source = Path("my_steps.py")
    source.write_text(doc_block("own-steps.md", "python"))
    Path("conf/recipe").mkdir(parents=True)
    Path("conf/recipe/shallow.yaml").write_text(doc_block("own-steps.md", "yaml"))
    done = cli("run", "recipe=shallow", *tiny)
    baseline, shallow, _ = done.results.models
    assert shallow.macs < baseline.macs
    assert "block2b.conv" not in trimlab.load(done.folder, shallow.name).layers()

    source.write_text(source.read_text() + "# changed\n")
    assert "train" in cli("run", "recipe=shallow", *tiny, "dry_run=true").out.split(shallow.name)[1]


def test_a_dry_run_trains_nothing(cli, tiny):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("prune:\n  ratio: [0.3, 0.6]\n")
    listed = cli("prune", "experiment=mine", *tiny, "dry_run=true")
    assert listed.status == 0
    assert all(name in listed.out for name in ("baseline", "prune-0.3", "prune-0.6"))
    assert not Path("artifacts").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("all prune.ration=0.5", "Did you mean prune.ratio?"),
        ("all sed=1", "Did you mean seed?"),
        ("all +prune.colour=red", "Unknown key prune.colour"),
        ("prune prune.ratio=1.5", "must be less than 1"),
        ("all train.epochs=many", "train.epochs=many is not allowed"),
        ("all prune=0.5", "prune is a group"),
        ("distill prune.ratio=0.5", "prune.ratio would have no effect"),
        ("all lowrank.rank=8", "lowrank.rank would have no effect"),
        ("prune prune.temperature=2", "prune.temperature would have no effect"),
        ("run recipe.steps=[{prune:{ratio:0.5}}] prune.ratio=0.3", "no effect"),
        ("all data.root=.", "data.root would have no effect"),
        ("all model.name=resnet18", "model.name would have no effect"),
        ("baseline to=out", "to would have no effect"),
        ("all data=folder data.root=nowhere", "nowhere does not exist"),
        ("all data=fashion_mnist data.root=.", "has no train-images"),
        ("all data=cifar10 data.root=.", "does not hold CIFAR10"),
        ("all data=mnist", "There is no data=mnist"),
        ("all model=timm model.name=resnet81", "timm has no network"),
        ("all distill.student=timm:resnet81", "timm has no network"),
        ("prun", "Did you mean prune?"),
        ("prune prune.ratio=0.1,0.2", "Add -m"),
        ("prune -m prune.ratio=0.5,1.5", "must be less than 1"),
        ("prune prune.ratio=0.01", "removes no channel"),
        ("run recipe.steps=[int8,prune]", "prune cannot follow int8"),
        ("run recipe.steps=[prune,pack]", "put the step `share` before it"),
        ("run recipe.steps=[share,prune]", "would undo the shared weights"),
        ("run recipe.steps=[mobilenet,factorise]", "has no full convolution"),
        ("run recipe.steps=[{resolution:{scale:0.1}}]", "keep 8 or more"),
        ("run recipe.steps=[quantise]", "Unknown step quantise"),
        ("export row=prune-0.5", "has no row prune-0.5"),
    ],
)
def test_bad_input_is_refused_before_training(cli, words, message):
    refused = cli(*words.split())
    assert refused.status == 2
    assert message in refused.err
    assert len(refused.err) < 500
    assert not Path("artifacts/networks").exists()


def test_a_foreign_or_newer_report_is_left_alone(cli, tiny):
    Path("mine").mkdir()
    for content, message in (
        ('{"a": 1}', "not written by trimlab"),
        ('{"format": 99}', "format 99"),
    ):
        Path("mine/results.json").write_text(content)
        assert message in cli("baseline", *tiny, "paths.report=mine").err
        assert Path("mine/results.json").read_text() == content


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "trimlab", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: trimlab STAGE" in done.stdout
    assert not any(f" {name}\n" in done.stderr for name in ("torch", "numpy", "hydra"))


def test_a_stage_lists_its_keys(cli):
    assert "[0.25,0.5,0.75]" in cli("prune", "--help").out


def test_inspect_counts_and_times_each_layer(cli):
    words = "model=mobilenet model.width=0.5 inspect.size=160 inspect.classes=1000"
    assert cli("inspect", *words.split(), "inspect.json=costs.json").status == 0
    costs = json.loads(Path("costs.json").read_text())
    assert (costs["params"], costs["macs"]) == (1_331_592, 76_524_800)
    assert sum(layer["macs"] for layer in costs["layers"]) == costs["macs"]
    assert len(costs["layers"]) == 28
    assert all(layer["ms"] > 0 for layer in costs["layers"])
