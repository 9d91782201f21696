"""What a shape would score after long training, from the trials and finalists of its family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimlab.search.ledger import Candidate, Ledger

# In the logarithm of the error: what long training takes off a trial's, until a finalist tells...
_USUAL_GAIN, _DOUBT_OF_GAIN = -0.35, 0.25
# ...and how far finalists lie from the forecast afterwards, beside a known one, and per unit
# away from it in loss and in MACs.
_SCATTER, _DRIFT, _DRIFT_BY_SIZE = 0.03, 0.15, 0.05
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
    # Errors fall in proportion to losses, so the two differ by one gain that finalists reveal.
    ids = [candidate.shape.id for candidate in members]
    known = [(ids.index(f.candidate), f.error) for f in ledger.recent() if f.candidate in ids]
    finals = [(at, error) for at, error in known if error is not None]
    if finals:
        places = [at for at, _ in finals]
        at_loss = loss[places]
        gains = np.log([error + floor for _, error in finals]) - at_loss
        variances = _SCATTER**2 + (_DRIFT * (loss[:, None] - at_loss)) ** 2
        variances += (_DRIFT_BY_SIZE * (size[:, None] - size[places])) ** 2
        gain, scatter = (
            np.average(gains[None].repeat(len(ids), 0), 1, 1 / variances),
            variances.min(1),
        )
    else:
        gain = np.median(np.log([trial.error + floor for trial in trials]) - losses) + _USUAL_GAIN
        scatter = _DOUBT_OF_GAIN**2
    outlooks = map(Outlook, (loss + gain).tolist(), np.sqrt(doubt**2 + scatter).tolist())
    return dict(zip(ids, outlooks, strict=True))


def _regress(
    members: Sequence[Candidate], known: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process over the shapes' features: a linear trend, and smooth departures."""
    features = np.array([candidate.features for candidate in members])
    features = (features - features.mean(0)) / features.std(0).clip(0.1) / len(features[0]) ** 0.5
    products = features @ features[known].T
    squares = np.square(features).sum(1)
    distances = squares[:, None] + squares[known] - 2 * products
    scale = max(float(values.var()), 0.1**2)
    covariance = scale * (1 + products + 0.5 * np.exp(-distances / 2))
    inverse = np.linalg.inv(covariance[known] + _NOISE**2 * np.eye(len(values)))
    mean = values.mean() + covariance @ inverse @ (values - values.mean())
    variance = scale * (1.5 + squares) - (covariance @ inverse * covariance).sum(1)
    return mean, np.sqrt(variance.clip(0) + _NOISE**2)
