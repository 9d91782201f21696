"""Linear classifiers on a pretrained network's features, which take seconds to fit."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from trimlab.data.augment import View
from trimlab.data.dataset import Data
from trimlab.networks.network import Network, watching
from trimlab.training.device import autocast

MOST_IMAGES = 2048
_BATCH = 32
_RIDGE = 0.02
# Fewer images cannot tell a small loss of accuracy from a large one.
_FEWEST_TO_JUDGE = 200
_HARMLESS_DROP = 0.03


def fit_classifier(network: Network, view: View, device: torch.device) -> None:
    """Before fine-tuning (Kumar et al. 2022): a random classifier would send large, meaningless
    gradients into the body, and undo its pretraining."""
    classifier, positions = network.classifier(), _sample(view.data)
    # In training mode, as batch norm will then see these images and not the pretraining's.
    features = _features(network.train(), view, positions, device)
    if features is not None and classifier.bias is not None:
        labels = torch.from_numpy(view.data.train.labels[positions]).to(device)
        classifier.load_state_dict(_logistic_regression(features, labels, len(network.classes)))


def has_no_upright(network: Network, data: Data, device: torch.device) -> bool:
    """Whether the classes look the same when turned, as things seen from above do. A classifier
    is fitted to half of the training images, and tried on the rest, upright and turned."""
    view, positions = View(data, data.training_pixels(), 0, 0, 0), _sample(data)
    half = len(positions) // 2
    if half < _FEWEST_TO_JUDGE:
        return False
    upright = _features(network.eval().place(device), view, positions, device)
    if upright is None:
        return False
    labels = torch.from_numpy(data.train.labels[positions]).to(device)
    fitted = _logistic_regression(upright[:half], labels[:half], len(network.classes))
    turned = [_features(network, view, positions[half:], device, turns) for turns in (1, 2)]
    scores = [
        float((F.linear(features, **fitted).argmax(1) == labels[half:]).float().mean())
        for features in (upright[half:], *turned)
        if features is not None
    ]
    return scores[0] - min(scores[1:]) <= _HARMLESS_DROP


def _sample(data: Data) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(data.train))[:MOST_IMAGES]


def _features(
    network: Network, view: View, positions: np.ndarray, device: torch.device, turns: int = 0
) -> torch.Tensor | None:
    """The classifier's input, or None unless that is one vector for each image."""
    classifier = network.classifier()
    seen: list[torch.Tensor] = []
    with (
        torch.no_grad(),
        autocast(network, device),
        watching([classifier], lambda _, inputs, __: seen.append(inputs[0].float())),
    ):
        for batch in np.array_split(positions, max(1, len(positions) // _BATCH)):
            network(view.render(batch, network.preprocess.crop).rot90(turns, (2, 3)).to(device))
    features = torch.cat(seen)
    fits = isinstance(classifier, nn.Linear) and features.shape[:-1] == (len(positions),)
    return features if fits else None


@torch.enable_grad()
def _logistic_regression(
    features: torch.Tensor, labels: torch.Tensor, classes: int
) -> dict[str, torch.Tensor]:
    # Scaled, so that one ridge suits every network's features.
    mean = features.mean(0)
    scale = (features - mean).std().clamp_min(1e-6)
    scaled = (features - mean) / scale
    weight = features.new_zeros(classes, features.shape[1]).requires_grad_()
    bias = features.new_zeros(classes).requires_grad_()
    solver = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        solver.zero_grad()
        ridge = _RIDGE * (weight.square().sum() + bias.square().sum())
        value = F.cross_entropy(F.linear(scaled, weight, bias), labels) + ridge
        value.backward()
        return value

    solver.step(loss)
    return {"weight": weight / scale, "bias": bias - weight @ mean / scale}
