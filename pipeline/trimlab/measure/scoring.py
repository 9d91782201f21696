"""What an exported file predicts for each image."""

from collections.abc import Callable

import numpy as np

from trimlab.accuracy import METRICS, accuracy
from trimlab.data.dataset import Data, Split
from trimlab.data.images import Preprocess
from trimlab.runtimes.session import open_session, run_batches

#: One image's record: enough for paired differences, calibration and top-k accuracy.
PREDICTION = np.dtype([("label", "u4"), ("confidence", "f2"), ("rank_of_truth", "u4")])


def logits_of(
    content: bytes, data: Data, split: Split, preprocess: Preprocess, threads: int
) -> np.ndarray:
    return run_batches(open_session(content, threads), data.batches(split, preprocess))


def score(
    run: Callable[[np.ndarray], np.ndarray], data: Data, preprocess: Preprocess
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The predictions by split, and the accuracies by their names in a model's record."""
    predictions, scores = {}, {}
    for name, split in (("val", data.val), ("test", data.test)):
        logits = np.concatenate([run(batch) for batch in data.batches(split, preprocess)])
        predictions[name] = predictions_from(logits, split.labels)
        for metric in METRICS:
            scores[f"{name}_{metric}"] = accuracy(logits.argmax(1), split.labels, metric)
    return predictions, scores


def predictions_from(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    records = np.empty(len(labels), PREDICTION)
    records["label"] = logits.argmax(1)
    records["confidence"] = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    records["rank_of_truth"] = (logits > np.take_along_axis(logits, labels[:, None], 1)).sum(1)
    return records
