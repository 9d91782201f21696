"""Catch a trained model that is fed or read differently from how it was trained."""

import math

import numpy as np

from trimlab.data.dataset import Data, Split
from trimlab.errors import TrimlabError, listed
from trimlab.networks.network import Network
from trimlab.networks.zoo import IMAGENET_MEAN, IMAGENET_STD
from trimlab.training.loop import predict

MOST_IMAGES = 500
COMMON_NORMALISATIONS = [((0.0,), (1.0,)), ((0.5,), (0.5,)), (IMAGENET_MEAN, IMAGENET_STD)]


def check_trained(network: Network, data: Data, normalisation_given: bool) -> None:
    stride = math.ceil(len(data.val) / MOST_IMAGES)
    images = Split(data.val.indices[::stride], data.val.labels[::stride])
    predicted = predict(network, data, images)
    right = predicted == images.labels
    hints = [_other_order(network, predicted, images.labels)]
    if not normalisation_given:
        hints.append(_other_normalisation(network, data, images, right))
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

    count = len(network.classes)
    confusion = np.zeros((count, count))
    np.add.at(confusion, (predicted, labels), 1)
    # With few images a class, some order always fits by luck: move a class only on good evidence.
    _, order = linear_sum_assignment(confusion + 3 * np.eye(count), maximize=True)
    right = order[predicted] == labels
    if not _clearly_better(right, predicted == labels):
        return ""
    names = listed((network.classes[index] for index in order), 30).replace(", ", ",")
    return f"With model.classes=[{names}] it scores {right.mean():.0%}."


def _other_normalisation(network: Network, data: Data, images: Split, right: np.ndarray) -> str:
    pixels = next(data.batches(images, network.preprocess))
    own = tuple(tuple(round(float(v), 2) for v in f(pixels, (0, 2, 3))) for f in (np.mean, np.std))
    trial, best, hint = network.copy(), right.mean(), ""
    for mean, std in [*COMMON_NORMALISATIONS, own]:
        if len(mean) in (1, network.blueprint.channels) and min(std) > 0:
            trial.normalise(mean, std)
            found = predict(trial, data, images) == images.labels
            if _clearly_better(found, right) and found.mean() > best:
                best = found.mean()
                values = f"model.mean={list(mean)} model.std={list(std)}".replace(", ", ",")
                hint = f"With {values} it scores {best:.0%}."
    return hint


def _clearly_better(right: np.ndarray, before: np.ndarray) -> bool:
    gained, lost = (right & ~before).sum(), (before & ~right).sum()
    return gained - lost > max(0.03 * len(right), 3 * math.sqrt(gained + lost))
