"""Plain and balanced accuracy, and the interval of a difference on the same images."""

from statistics import NormalDist

import numpy as np

METRICS = ("accuracy", "balanced_accuracy")


def accuracy(predicted: np.ndarray, labels: np.ndarray, metric: str) -> float:
    return round(float(image_weights(labels, metric) @ (predicted == labels)), 10)


def paired_change(
    predicted: np.ndarray, reference: np.ndarray, labels: np.ndarray, metric: str
) -> tuple[float, tuple[float, float]]:
    """The change from `reference`, with its 95% interval."""
    weights = image_weights(labels, metric)
    gains = (predicted == labels).astype(float) - (reference == labels)
    change = round(float(weights @ gains), 10)
    # Half an image gained and half lost (Agresti and Min 2005) keep few disagreements honest.
    variance = weights**2 @ (gains - change) ** 2 + np.mean(weights**2)
    margin = NormalDist().inv_cdf(0.975) * float(np.sqrt(variance))
    return change, (change - margin, change + margin)


def image_weights(labels: np.ndarray, metric: str) -> np.ndarray:
    weights = np.ones(len(labels)) if metric == "accuracy" else 1 / np.bincount(labels)[labels]
    return weights / weights.sum()
