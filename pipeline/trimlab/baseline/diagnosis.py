"""Catch a trained model that is fed or read differently from how it was trained."""

import math

import numpy as np

from trimlab.accuracy import accuracy
from trimlab.baseline.origin import Baseline
from trimlab.data.dataset import Data, Split
from trimlab.errors import TrimlabError
from trimlab.networks.network import Network
from trimlab.networks.zoo import IMAGENET_MEAN, IMAGENET_STD
from trimlab.training.loop import predict

MOST_IMAGES = 500
COMMON_NORMALISATIONS = [((0.0,), (1.0,)), ((0.5,), (0.5,)), (IMAGENET_MEAN, IMAGENET_STD)]


def check_trained(network: Network, data: Data, baseline: Baseline) -> None:
    stride = math.ceil(len(data.val) / MOST_IMAGES)
    images = Split(data.val.indices[::stride], data.val.labels[::stride])
    predicted = predict(network, data, images)
    right = predicted == images.labels
    hints = [_other_order(network, predicted, images.labels)]
    if not (baseline.settings.mean or baseline.settings.std):
        hints.append(_other_normalisation(network, data, images, predicted))
    if side := baseline.other_side(network.preprocess):
        hints.append(_other_side(network, data, images, predicted, side))
    # What guessing would score, given how often it names each class.
    shares = [
        np.bincount(x, minlength=len(data.classes)) / len(x) for x in (predicted, images.labels)
    ]
    chance = float(shares[0] @ shares[1])
    near_chance = right.mean() <= chance + 0.15 * min(1 - chance, 10 * chance)
    if near_chance or any(hints):
        verdict = f"near chance ({chance:.0%})" if near_chance else "less than it could"
        raise TrimlabError(
            "\n".join(
                [
                    f"The trained model scores {right.mean():.0%} on validation images: {verdict}.",
                    "The likely causes are another class order (model.classes) or another "
                    "preprocessing (model.mean, model.std, model.resize, data.size).",
                    *filter(None, hints),
                ]
            )
        )


def _other_order(network: Network, predicted: np.ndarray, labels: np.ndarray) -> str:
    from scipy.optimize import linear_sum_assignment  # slow to import

    met = np.union1d(predicted, labels)
    confusion = np.zeros((len(met), len(met)))
    np.add.at(confusion, (met.searchsorted(predicted), met.searchsorted(labels)), 1)
    # With few images a class, some order always fits by luck: move a class only on good evidence.
    _, moves = linear_sum_assignment(confusion + 3 * np.eye(len(met)), maximize=True)
    order = np.arange(len(network.classes))
    order[met] = met[moves]
    if not _clearly_better(order[predicted], predicted, labels):
        return ""
    names = ",".join(network.classes[index] for index in order)
    return f"With model.classes=[{names}] it scores {np.mean(order[predicted] == labels):.0%}."


def _other_side(network: Network, data: Data, images: Split, before: np.ndarray, side: int) -> str:
    trial = network.copy()
    trial.see_at(side)
    found = predict(trial, data, images) if trial.runs() else before
    hint = f"With data.size={side} model.resize={side} it scores"
    better = _clearly_better(found, before, images.labels)
    return f"{hint} {np.mean(found == images.labels):.0%}." if better else ""


def _other_normalisation(network: Network, data: Data, images: Split, before: np.ndarray) -> str:
    pixels = next(data.batches(images, network.preprocess))
    own = tuple(tuple(round(float(v), 2) for v in f(pixels, (0, 2, 3))) for f in (np.mean, np.std))
    trial, best, hint = network.copy(), 0.0, ""
    for mean, std in [*COMMON_NORMALISATIONS, own]:
        if len(mean) in (1, network.blueprint.channels) and min(std) > 0:
            trial.normalise(mean, std)
            found = predict(trial, data, images)
            score = float(np.mean(found == images.labels))
            if _clearly_better(found, before, images.labels) and score > best:
                best = score
                values = f"model.mean={list(mean)} model.std={list(std)}".replace(", ", ",")
                hint = f"With {values} it scores {best:.0%}."
    return hint


def _clearly_better(predicted: np.ndarray, before: np.ndarray, labels: np.ndarray) -> bool:
    changed = predicted != before
    gained, lost = (np.sum(changed & (own == labels)) for own in (predicted, before))
    # Among unbalanced classes, naming the commonest every time can gain too.
    fair, fair_before = (accuracy(own, labels, "balanced_accuracy") for own in (predicted, before))
    clear = gained - lost > max(0.03 * len(labels), 3 * math.sqrt(gained + lost))
    return bool(clear and fair > fair_before)
