"""Hydra's launchers and torchrun, with the real plugins and real processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from trimlab.report.folder import ReportFolder


@pytest.mark.parametrize("launcher", ["submitit_local", "joblib hydra.launcher.n_jobs=2"])
def test_a_launcher_trains_and_the_caller_measures(cli, tiny, launcher):
    assert cli("baseline", *tiny).status == 0
    words = ("distill", "-m", *tiny, "distill.epochs=2", "distill.lr=1e30,0.01")
    swept = cli(*words, *f"hydra/launcher={launcher}".split())
    assert (swept.status, swept.trained, swept.out.count("Launching 2 job")) == (1, [], 1)
    results = ReportFolder(next(Path("reports").iterdir())).results()
    assert [row.name for row in results.models] == ["baseline", "distill-epochs_2-lr_0.01"]
    assert ["diverged" in cause for cause in results.failed.values()] == [True]
    assert cli("measure", *tiny).results.failed == results.failed


def test_two_processes_share_one_training_and_one_writes(cli, tiny):
    words = ["distill", *tiny, "train.epochs=5", "distill.epochs=5", "distill.mimic=1"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [*torchrun, "--nproc-per-node=2", "-m", "trimlab", *words, "paths.report=two"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report:") == done.stdout.count("baseline: ") == 1
    rows = ReportFolder(Path("two")).results().models
    assert [row.test_accuracy > 0.6 for row in rows] == [True, True]
