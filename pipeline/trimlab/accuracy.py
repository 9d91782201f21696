"""Plain and balanced accuracy, and the interval of a difference on the same images."""

from statistics import NormalDist

import numpy as np

METRICS = ("accuracy", "balanced_accuracy")


def accuracy(predicted: np.ndarray, labels: np.ndarray, metric: str) -> float:
    return round(float(image_weights(labels, metric) @ (predicted == labels)), 10)


def paired_change(
    predicted: np.ndarray, reference: np.ndarray, labels: np.ndarray, metric: str
) -> tuple[float, tuple[float, float]]:
    """The change from `reference`, with its 95% interval.

    Given a line of predictions for each seed, it is the mean change, and the interval allows for
    other seeds as well as for other images.
    """
    weights = image_weights(labels, metric)
    by_seed = np.atleast_2d((predicted == labels).astype(float) - (reference == labels))
    seeds, gains = len(by_seed), by_seed.mean(0)
    change = round(float(weights @ gains), 10)
    # Half an image gained and half lost (Agresti and Min 2005) keep few disagreements honest.
    variance = weights**2 @ (gains - change) ** 2 + np.mean(weights**2) / seeds**2
    quantile = NormalDist().inv_cdf(0.975)
    if seeds > 1:
        from scipy.special import stdtrit  # slow to import

        # Seeds and images are crossed, so both variances hold the noise of one seed on one image.
        between_seeds = np.var(by_seed @ weights, ddof=1) / seeds
        counted_twice = weights**2 @ by_seed.var(0, ddof=1) / seeds
        if (added := between_seeds - counted_twice) > 0:
            variance += added
            quantile = stdtrit((seeds - 1) * (variance / added) ** 2, 0.975)  # Satterthwaite
    margin = float(quantile * np.sqrt(variance))
    return change, (change - margin, change + margin)


def image_weights(labels: np.ndarray, metric: str) -> np.ndarray:
    weights = np.ones(len(labels)) if metric == "accuracy" else 1 / np.bincount(labels)[labels]
    return weights / weights.sum()
