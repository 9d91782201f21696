"""Intervals, ties and the choice of a row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimlab.accuracy import accuracy, paired_change
from trimlab.measure.latency import summarise
from trimlab.records import Budget, Log, Model, Sitting, Study
from trimlab.report.results import assemble, pareto_front


def study(budget, **figures):
    """Each row is (validation, balanced validation, test accuracy, latency, megabytes)."""
    models, latency, predictions = [], {}, {"labels/test": np.zeros(1000, int)}
    for name, (val, balanced, test, ms, megabytes) in figures.items():
        models.append(
            Model(
                name=name, key=name, method=name, parent=None if name == "baseline" else "baseline",
                encoded=False, seed=0, network="net", settings=[{"step": name}], constraint=None,
                input={"crop": 8, "resize": 8, "channels": 1, "squash": False, "interpolation": ""},
                params=1, macs=1, size_bytes=int(megabytes * 1e6), packed_bytes=None, sha256=name,
                val_accuracy=val, val_balanced_accuracy=balanced, test_accuracy=test,
                test_balanced_accuracy=test, train_seconds=1, log=Log(),
            )
        )  # fmt: skip
        latency[name] = summarise(list(ms * np.linspace(0.98, 1.02, 12)), ms)
        predictions[f"{name}/test"] = {"label": (np.arange(1000) >= test * 1000).astype(int)}
    machine = {"cpu": "cpu", "features": [], "runtime": "rt", "batch_size": 1, "threads": 1}
    data = {"name": "<b>a|b", "fingerprint": "f", "train": 1, "val": 1, "test": 1}
    about = Study("id", "name", data, ["50%_x", "[a](b)"])
    return assemble(
        about,
        models,
        Sitting("id", "today", machine, latency),
        predictions,
        budget,
        skipped={},
        failed={},
        controls=[],
        searches=[],
    )


ROWS = {
    "baseline": (0.93, 0.9, 0.9, 10, 4),
    "good": (0.92, 0.8, 0.5, 2, 3),
    "lucky": (0.9, 0.8, 0.99, 1, 3),
    "fair": (0.93, 0.9, 0.901, 9.9, 1),
    "int8": (0.93, 0.9, 0.9, 12, 2),
}


@pytest.mark.parametrize(
    ("budget", "best"),
    [
        (Budget(), "good"),
        (Budget(accuracy_drop=5), "lucky"),
        (Budget(size_mb=2), "fair"),
        (Budget(metric="balanced_accuracy"), "fair"),
        (Budget(latency_ms=2.5), "good"),
        (Budget(latency_ms=2.001), "lucky"),
        (Budget(latency_ms=1.5, accuracy_drop=1), None),
    ],
)
def test_the_choice_follows_validation_and_the_budget(budget, best):
    assert study(budget, **ROWS).best == best


def test_of_rows_as_fast_as_each_other_the_more_accurate_is_chosen():
    twins = {"worse": (0.921, 0.9, 0.9, 2, 1), "better": (0.925, 0.9, 0.8, 2.02, 1)}
    results = study(Budget(), baseline=ROWS["baseline"], **twins)
    assert results.best == "better"


def test_balanced_accuracy_counts_each_class_once():
    labels, predicted = np.array([0] * 9 + [2]), np.zeros(10)
    assert accuracy(predicted, labels, "accuracy") == 0.9
    assert accuracy(predicted, labels, "balanced_accuracy") == 0.5


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_the_paired_interval_covers_the_truth(metric):
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1], [300, 700])
    covered = []
    for _ in range(2000):
        outcome = random.choice(3, len(labels), p=[0.02, 0.04, 0.94])
        ours, theirs = (np.where(outcome == wrong, 9, labels) for wrong in (1, 0))
        _, (low, high) = paired_change(ours, theirs, labels, metric)
        covered.append(low <= -0.02 <= high)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_one_disturbed_block_moves_no_latency_figure():
    calm = list(np.linspace(1, 1.1, 12))
    disturbed, undisturbed = summarise([*calm[:-1], 50], 2), summarise(calm, 2)
    assert disturbed.interval_ms == undisturbed.interval_ms == (calm[2], calm[9])
    assert disturbed.median_ms == undisturbed.median_ms


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_the_front_is_the_points_that_nothing_beats(points):
    unbeaten = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)
    }
    assert pareto_front(points) == sorted(unbeaten)
