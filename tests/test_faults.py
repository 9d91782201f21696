"""Interruptions, damage and shared folders. KILLS=100 makes the first test a long one."""

import errno
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import child
from conftest import network
from trimlab.records import Log
from trimlab.report.folder import ReportFolder
from trimlab.steps import Context
from trimlab.steps.distill import Distill
from trimlab.steps.prune import Prune
from trimlab.steps.share import Share
from trimlab.steps.sparsify import Sparsify
from trimlab.training import resume
from trimlab.training.distillation import Teacher
from trimlab.training.schedule import Situation

CHAIN = "recipe.steps=[{prune:{epochs:4,rounds:2,align:4,loss:hinton}},int8]"


def paths(name):
    return f"paths.artifacts={name}/artifacts", f"paths.report={name}/report"


def files_of(name):
    """The bytes of every model file in a report."""
    report = Path(name) / "report"
    rows = ReportFolder(report).results().models
    return {file: (report / file).read_bytes() for row in rows for file in (row.onnx, row.weights)}


def test_runs_killed_at_random_end_with_the_same_models(tiny):
    words, dice = ("run", *tiny, CHAIN), random.Random(0)
    child.finish(child.start("--version"))
    started = time.perf_counter()
    assert child.finish(child.start(*words, *paths("whole"))) == [0]
    seconds, kills = time.perf_counter() - started, 0
    while kills < int(os.environ.get("KILLS", "3")):
        shutil.rmtree("broken", ignore_errors=True)
        if kills == 0:
            assert child.finish(child.start(*words, *paths("broken"), most_bytes=200_000)) != [0]
        for _ in range(4):
            process = child.start(*words, *paths("broken"))
            process.join(dice.uniform(0.01, 0.7) * seconds)
            if process.exitcode is not None:
                assert process.exitcode == 0
                break
            os.kill(process.pid, dice.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            kills += child.finish(process) != [0]
        assert child.finish(child.start(*words, *paths("broken"))) == [0]
        assert files_of("broken") == files_of("whole")
        assert not Path("broken/artifacts/damaged").exists()


@pytest.mark.parametrize(
    "step",
    [
        Sparsify(epochs=3),
        Share(epochs=3),
        Prune(epochs=4, rounds=2, align=2, ranking="random"),
        Distill(epochs=3, mimic=1, student="squeezenet", batch_size=200),  # with dropout
    ],
)
def test_every_kind_of_step_goes_on_from_its_last_epoch(step, fashion, monkeypatch):
    start, cpu, save, saves = network(width=0.25), torch.device("cpu"), resume.save, []

    def run(folder):
        torch.manual_seed(0)
        context = Context(fashion, 0, cpu, "", lambda _: Teacher(start, cpu), Log(), Path(folder))
        done = step.resolve(Situation(28, True, False, 400)).apply(start.copy(), context)
        return done.state_dict(), [epoch.loss for epoch in context.log.curve]

    def save_and_stop(*arguments):
        save(*arguments)
        saves.append(1)
        raise KeyboardInterrupt

    whole = run("whole")
    monkeypatch.setattr(resume, "save", save_and_stop)
    for _ in whole[1]:
        with pytest.raises(KeyboardInterrupt):
            run("broken")
    torch.testing.assert_close(run("broken"), whole, rtol=0, atol=0)
    assert len(saves) == len(whole[1])


def test_four_jobs_at_once_give_the_models_of_four_in_turn(tiny, capfd):
    ratios = ("0.3", "0.4", "0.6", "0.7")
    words = ("prune", *tiny, "prune.epochs=1", "prune.align=2")
    jobs = [child.start(*words, f"prune.ratio={ratio}", *paths("at_once")) for ratio in ratios]
    assert child.finish(*jobs) == [0] * 4
    in_turn = child.start(*words, "-m", f"prune.ratio={','.join(ratios)}", *paths("in_turn"))
    assert child.finish(in_turn) == [0]
    assert files_of("at_once") == files_of("in_turn")
    assert len(files_of("at_once")) == 10


def test_a_moved_folder_works_and_damage_is_named_and_mended(cli, tiny):
    first = cli("baseline", *tiny, *paths("here")).results.models[0]
    Path("here").rename("there")
    again = ("baseline", *tiny, *paths("there"))
    assert cli(*again).trained == []
    root = Path("there/artifacts")
    weights = root / "networks" / first.key / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    victims = [weights, *root.glob("sittings/*.json"), *root.glob("studies/*/rows/*.json")]
    for path in victims[1:]:
        path.write_bytes(path.read_bytes()[:20])
    mended = cli(*again)
    assert all(f"{path} is damaged" in mended.out for path in victims)
    assert (mended.trained, mended.results.models[0].sha256) == (["baseline"], first.sha256)

    Path("there/report/predictions.npz").write_bytes(b"PK\3\4")
    assert "predictions.npz is missing or damaged" in cli("report", again[-1]).err

    record = root / "models" / first.key / "model.json"
    newer = json.dumps(json.loads(record.read_text()) | {"format": 2})
    record.write_text(newer)
    refused = cli(*again)
    assert (refused.status, "has format 2" in refused.err) == (2, True)
    assert record.read_text() == newer


def test_artifacts_are_listed_and_only_our_own_files_are_deleted(cli, tiny):
    results = cli("run", *tiny, "recipe.steps=[{prune:{epochs:0}},int8]").results
    study, (baseline, pruned, encoded) = results.study.name, results.models
    assert f"{study}/{encoded.name}" in cli("artifacts").out
    assert "holds no imags" in cli("artifacts", f"delete=[{study},imags]").err
    assert cli("artifacts", f"delete=['{study}/{pruned.name}']").status == 0
    assert [path.name for path in Path("artifacts/models").iterdir()] == [baseline.key]
    notes = Path("artifacts/models") / baseline.key / "notes.txt"
    notes.write_text("mine")
    assert cli("artifacts", f"delete=[{study},timings]").status == 0
    left = [p for p in Path("artifacts").rglob("*") if p.is_file() and p.parent.name != "locks"]
    assert left == [notes]


def test_a_full_disk_stops_the_run_and_fails_no_model(cli, tiny, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(resume, "save", full)
    stopped = cli("baseline", *tiny)
    assert (stopped.status, "failed" in stopped.out) == (2, False)
    assert "Make room" in stopped.err


def test_a_log_file_shows_how_far_a_long_training_is(cli, tiny, monkeypatch):
    monkeypatch.setattr("trimlab.training.loop._LOG_SECONDS", 0)
    assert "baseline  epoch 1: " in cli("baseline", *tiny).out
