"""Pictures from torch Datasets of (image, label) pairs."""

import uuid
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset

from trimlab.data.images import Interpolation, as_seen
from trimlab.data.pictures import SPLIT_NAMES, Listing, Pictures
from trimlab.errors import TrimlabError, suggest
from trimlab.options import MOST_PIXELS

# Room for rounding after normalisation is undone.
_SLACK = 0.02
_MODES = get_args(Interpolation)


class DatasetPictures(Pictures):
    parallel = False

    def __init__(
        self, sets: Mapping[str, Dataset], mean: Sequence[float], std: Sequence[float]
    ) -> None:
        self.sets = sets
        self.items: ConcatDataset = ConcatDataset(sets.values())
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def signature(self) -> str:
        return uuid.uuid4().hex  # a Dataset cannot say whether it changed

    def name(self, index: int) -> str:
        starts = [0, *self.items.cumulative_sizes]
        at = bisect_right(starts, index) - 1
        return f"{[*self.sets][at] or 'dataset'}[{index - starts[at]}]"

    def common_side(self) -> int | None:
        """Square images of one size have been through the Dataset's own resize and crop."""
        sizes = set()
        for index in range(0, len(self), len(self) // 32 + 1):
            with suppress(OSError):
                sizes.add(self.header(index)[1])
        (width, height), *others = sizes or [(0, 1)]
        return width if not others and width == height <= MOST_PIXELS else None

    def resizing(self, side: int) -> dict[str, Any]:
        """How the transform made them `side` pixels wide, for the file to do the same."""
        from torchvision.transforms import Resize, v2

        # Held-out images come first: training often has a random crop in its place.
        for name in sorted(self.sets, key=lambda name: name.lower().startswith("train")):
            transform = getattr(_whole(self.sets[name]), "transform", None)
            for part in getattr(transform, "transforms", [transform]):
                if isinstance(part, Resize | v2.Resize) and part.size:
                    sides, how = np.ravel(part.size).tolist(), part.interpolation
                    if side <= min(sides) == max(sides) <= MOST_PIXELS:
                        found = {"resize": sides[0], "squash": len(sides) == 2}
                        mode = getattr(how, "value", how)
                        return found | ({"interpolation": mode} if mode in _MODES else {})
        return {"resize": side}

    def item(self, index: int) -> Any:
        # Seeded, so that a random transform gives the same picture in every run.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(index)
            return self.items[index]

    def open(self, index: int) -> Image.Image:
        image = self.item(index)[0]
        if isinstance(image, Image.Image):
            return as_seen(image)
        pixels = torch.as_tensor(image)
        if pixels.ndim == 2:
            pixels = pixels[None]
        elif pixels.ndim == 3 and len(pixels) not in (1, 3):
            pixels = pixels.permute(2, 0, 1)
        if pixels.ndim != 3 or len(pixels) not in (1, 3):
            raise TrimlabError(f"Images need 1 or 3 channels; one has shape {tuple(image.shape)}.")
        if pixels.dtype != torch.uint8:
            pixels = self._bytes(pixels)
        return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())

    def _bytes(self, values: torch.Tensor) -> torch.Tensor:
        values = values * self.std + self.mean
        if not (values.min() >= -_SLACK and values.max() <= 1 + _SLACK):
            raise TrimlabError(
                "The Dataset's images are not in [0, 1]. If its transform normalises them, "
                "pass the same mean= and std=; otherwise scale them to [0, 1]."
            )
        return values.mul(255).round().clamp(0, 255).byte()


def read_datasets(
    sets: Mapping[str, Dataset],
    classes: Sequence[str] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Listing:
    """`sets` maps split names, or "" for unsplit images, to Datasets."""
    for name in sets:
        if name and name.lower() not in SPLIT_NAMES:
            raise TrimlabError(f"{name!r} is not a split. {suggest(name, SPLIT_NAMES)}")
    items: ConcatDataset = ConcatDataset(sets.values())
    # A Dataset may give plain [0, 1] images to a model that wants them normalised.
    plain = not (mean or std) or _in_unit_range(items)
    pictures = DatasetPictures(sets, *([[0], [1]] if plain else [mean or [0], std or [1]]))
    own = [_class_names(dataset) for dataset in sets.values()]
    sizes = np.diff([0, *items.cumulative_sizes])
    labels: list[str] = []
    splits = []
    for name, names, size in zip(sets, own, sizes, strict=True):
        for _ in range(size):
            try:
                labels.append(_label(pictures.item(len(labels))[1], names, classes))
            except OSError:  # decoding names it, together with the other unreadable images
                labels.append("")
        splits += [SPLIT_NAMES.get(name.lower(), "")] * size
    any_class = max(labels)
    labels = [label or any_class for label in labels]
    order = max(own, key=len)
    if not order and not classes and all(label.isdecimal() for label in labels):
        order = [str(index) for index in range(max(map(int, labels)) + 1)]
    return Listing("dataset", pictures, labels, splits, order)


def _in_unit_range(items: ConcatDataset) -> bool:
    for index in np.linspace(0, len(items) - 1, 64, dtype=int).tolist():
        with suppress(OSError), torch.random.fork_rng(devices=[]):
            image = items[index][0]
            if not isinstance(image, Image.Image) and (image.min() < 0 or image.max() > 1):
                return False
    return True


def _whole(dataset: Dataset) -> Dataset:
    return _whole(dataset.dataset) if isinstance(dataset, Subset) else dataset


def _class_names(dataset: Dataset) -> list[str]:
    return [str(name) for name in getattr(_whole(dataset), "classes", ())]


def _label(target: Any, own: Sequence[str], given: Sequence[str] | None) -> str:
    # Each Dataset's own names come first: ImageFolder numbers the classes of each split anew.
    names = own or given
    if isinstance(target, str) or not names:
        return target if isinstance(target, str) else str(int(target))
    if not 0 <= int(target) < len(names):
        raise TrimlabError(f"The Dataset has label {int(target)}, but only {len(names)} classes.")
    return names[int(target)]
