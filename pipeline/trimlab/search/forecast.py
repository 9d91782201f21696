"""What a shape would score after long training, from the trials and finalists of its family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimlab.search.ledger import Candidate, Ledger

# In the logarithm of the error: what long training takes off a trial's, until a finalist tells...
_USUAL_GAIN, _DOUBT_OF_GAIN = -0.35, 0.25
# ...how much that may differ for each unit of a shape's MACs, layers and loss, as logarithms...
_DRIFT_BY_SIZE, _DRIFT_BY_DEPTH, _DRIFT_BY_LOSS = 0.12, 0.12, 0.3
# ...and how far it may depart from a straight line, over how many units of the MACs.
_BEND, _BEND_WIDTH = 0.05, 1.5
_NOISE = 0.03
# Of the loss against the MACs, both as logarithms, until the trials say otherwise.
_USUAL_SLOPE = -0.15


@dataclass(frozen=True)
class Outlook:
    """A normal distribution of the logarithm of the final error."""

    mean: float
    spread: float


def forecast(ledger: Ledger, family: str, floor: float) -> dict[str, Outlook]:
    """For each of the family's candidates. `floor` keeps the logarithm of no errors finite."""
    members = [c for c in ledger.candidates.values() if c.shape.family == family and not c.failed]
    trials = [candidate.trial for candidate in members if candidate.trial]
    if not trials:
        return {}
    tried = np.array([candidate.trial is not None for candidate in members])
    losses = np.log([trial.loss + floor for trial in trials])
    size = np.array([candidate.features[0] for candidate in members])
    usual = _USUAL_SLOPE * size
    loss, doubt = _regress(members, tried, losses - usual[tried])
    loss += usual
    loss[tried], doubt[tried] = losses, 0
    # Errors fall in proportion to losses, so the two differ by a gain that finalists reveal.
    ids = [candidate.shape.id for candidate in members]
    known = [(ids.index(f.candidate), f.error) for f in ledger.recent() if f.candidate in ids]
    finals = [(at, error) for at, error in known if error is not None]
    if finals:
        places = [at for at, _ in finals]
        errors = np.array([error + floor for _, error in finals])
        # Counting noise: `floor` is two images, and about half of it is common to all models.
        noise = max(_NOISE, (floor / (4 * errors.mean())) ** 0.5)
        gain, scatter = _gains(members, loss, places, np.log(errors) - loss[places], noise)
    else:
        gain = np.median(np.log([trial.error + floor for trial in trials]) - losses) + _USUAL_GAIN
        scatter = np.full(len(ids), _DOUBT_OF_GAIN**2)
    outlooks = map(Outlook, (loss + gain).tolist(), np.sqrt(doubt + scatter).tolist())
    return dict(zip(ids, outlooks, strict=True))


def _gains(
    members: Sequence[Candidate],
    loss: np.ndarray,
    known: list[int],
    gains: np.ndarray,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's gain and its variance. After a short trial on hard images, a tiny shape looks
    nearly as good as a large one; only finalists of both sizes show how far apart they end."""
    size, _, depth = np.array([candidate.features[:3] for candidate in members]).T
    trends = np.stack([_DRIFT_BY_SIZE * size, _DRIFT_BY_DEPTH * depth, _DRIFT_BY_LOSS * loss], 1)
    trends -= trends[known].mean(0)
    bends = _BEND**2 * np.exp(-np.square((size[:, None] - size[known]) / _BEND_WIDTH) / 2)
    covariance = 1 + trends @ trends[known].T + bends
    variance = 1 + np.square(trends).sum(1) + _BEND**2
    return _posterior(covariance, variance, known, gains, noise)


def _regress(
    members: Sequence[Candidate], known: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's trial loss and its variance: a linear trend, and smooth departures."""
    features = np.array([candidate.features for candidate in members])
    features = (features - features.mean(0)) / features.std(0).clip(0.1) / len(features[0]) ** 0.5
    products = features @ features[known].T
    squares = np.square(features).sum(1)
    distances = squares[:, None] + squares[known] - 2 * products
    scale = max(float(values.var()), 0.1**2)
    covariance = scale * (1 + products + 0.5 * np.exp(-distances / 2))
    return _posterior(covariance, scale * (1.5 + squares), known, values, _NOISE)


def _posterior(
    covariance: np.ndarray,
    variance: np.ndarray,
    known: np.ndarray | list[int],
    values: np.ndarray,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process's means and variances. `covariance` is of all points with the known."""
    inverse = np.linalg.inv(covariance[known] + noise**2 * np.eye(len(values)))
    mean = values.mean() + covariance @ inverse @ (values - values.mean())
    return mean, (variance - (covariance @ inverse * covariance).sum(1)).clip(0) + noise**2
