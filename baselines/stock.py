"""The stock recipe: our own assembly of the comparison from each library's documented defaults.

torchvision transforms and a DataLoader, SGD with a cosine schedule in float32, Torch-Pruning's L1
pruner with round_to=8, Hinton distillation and a MobileNet v1 stack. It is a yardstick, so it
shares no training code with trimlab, and must not be tuned.
"""

import copy
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torch_pruning as tp
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

POOL = 0
DENSE = [32, 32, POOL, 64, 64, POOL, 128, 128, POOL, 256]
STUDENT = [16, POOL, 32, POOL, 64, POOL, 64]
MOBILENET = [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2)]
PRUNING_RATIOS = [0.25, 0.5, 0.75]
EPOCHS, FINE_TUNING_EPOCHS, TEMPERATURE = 10, 4, 4.0
AUGMENT = transforms.Compose(
    [transforms.RandomCrop(28, 2), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


def stock_models(images: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, nn.Module, float]]:
    """Train each model in turn on 28×28 uint8 images. Yields it with its training seconds."""
    torch.manual_seed(0)
    loader = DataLoader(Augmented(images, labels), 128, shuffle=True)
    dense = vgg(DENSE)
    yield "dense", dense, train(dense, loader, EPOCHS, 0.05)
    for ratio in PRUNING_RATIOS:
        pruned = prune(dense, ratio, torch.zeros(1, 1, 28, 28))
        yield f"pruned-{ratio}", pruned, train(pruned, loader, FINE_TUNING_EPOCHS, 0.01)
    student = vgg(STUDENT)
    yield "student", student, train(student, loader, EPOCHS, 0.05, dense)
    mobile = mobilenet()
    yield "mobilenet", mobile, train(mobile, loader, EPOCHS, 0.05)


class Augmented(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return AUGMENT(Image.fromarray(self.images[index])), int(self.labels[index])


class Normalise(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - 0.286) / 0.353


def conv(cin: int, cout: int, size: int = 3, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(cout), nn.ReLU(inplace=True)]


def classifier(body: list[nn.Module], width: int) -> nn.Sequential:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]
    return nn.Sequential(Normalise(), *body, *head)


def vgg(plan: list[int]) -> nn.Sequential:
    body: list[nn.Module] = []
    width = 1
    for entry in plan:
        body += [nn.MaxPool2d(2)] if entry == POOL else conv(width, entry)
        width = entry or width
    return classifier(body, width)


def mobilenet() -> nn.Sequential:
    body, width = conv(1, 16), 16
    for out, stride in MOBILENET:
        body += conv(width, width, 3, stride, width) + conv(width, out, 1)
        width = out
    return classifier(body, width)


def train(
    model: nn.Module, loader: DataLoader, epochs: int, lr: float, teacher: nn.Module | None = None
) -> float:
    started = time.perf_counter()
    optimiser = torch.optim.SGD(model.parameters(), lr, 0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(loader))
    model.train()
    for _ in range(epochs):
        for images, labels in loader:
            logits = model(images)
            loss = F.cross_entropy(logits, labels)
            if teacher is not None:
                with torch.no_grad():
                    target = F.softmax(teacher(images) / TEMPERATURE, 1)
                soft = F.log_softmax(logits / TEMPERATURE, 1)
                divergence = F.kl_div(soft, target, reduction="batchmean")
                loss = 0.1 * loss + 0.9 * TEMPERATURE**2 * divergence
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    model.eval()
    return time.perf_counter() - started


def prune(dense: nn.Module, ratio: float, example: torch.Tensor) -> nn.Module:
    model = copy.deepcopy(dense)
    tp.pruner.BasePruner(
        model,
        example,
        importance=tp.importance.GroupMagnitudeImportance(p=1),
        pruning_ratio=ratio,
        ignored_layers=[*model.children()][-1:],
        round_to=8,
    ).step()
    return model


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    torch.onnx.export(
        model,
        (example,),
        path,
        input_names=["images"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )
