"""A study's images: checked, split, decoded and fingerprinted."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from trimlab.console import warn
from trimlab.data import builtin
from trimlab.data.cache import Decoded, ImageCache
from trimlab.data.folder import read_folder
from trimlab.data.images import Preprocess, as_input
from trimlab.data.pictures import SPLITS, ArrayPictures, Listing
from trimlab.data.splits import complete_splits
from trimlab.data.table import read_table
from trimlab.errors import TrimlabError, listed
from trimlab.files import digest
from trimlab.options import MOST_CLASSES, Pixels

_PIXELS_A_BATCH = 250_000


@dataclass(frozen=True)
class DataSettings:
    source: Literal["sample", "fashion_mnist", "cifar10", "cifar100", "folder", "csv"] = "sample"
    root: Path | None = None
    size: Pixels | None = None
    flip: bool = True
    #: Quarter turns. By default, where a pretrained baseline finds that they change nothing.
    turn: bool | None = None
    skip_unreadable: bool = False
    unseen: bool = False
    label_column: str | None = None

    def unused(self) -> set[str]:
        own_files = {"skip_unreadable", "unseen"}
        return {
            "csv": set(),
            "folder": {"label_column"},
            "sample": {"root", "label_column", *own_files},
        }.get(self.source, {"label_column", *own_files})


@dataclass(frozen=True)
class Split:
    indices: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Data:
    name: str
    classes: tuple[str, ...]
    #: What the baseline's file takes.
    preprocess: Preprocess
    flip: bool
    fingerprint: str
    train: Split
    val: Split
    test: Split
    cache: ImageCache
    turn: bool = False

    def with_turns(self) -> Self:
        return replace(self, turn=True, fingerprint=digest(self.fingerprint, "turn"))

    def training_pixels(self) -> np.ndarray:
        """Every picture before its crop, to be indexed by `train.indices`."""
        return self.cache.pixels(_uncropped(self.preprocess))

    def batches(self, split: Split, preprocess: Preprocess) -> Iterator[np.ndarray]:
        """A split as model inputs, made from the original pictures just as `predict` makes them."""
        if preprocess == _uncropped(self.preprocess):
            pixels, rows = self.training_pixels(), split.indices
        else:
            pixels, rows = self.cache.pixels(preprocess, split.indices), np.arange(len(split))
        step = max(8, _PIXELS_A_BATCH // preprocess.crop**2)
        for start in range(0, len(rows), step):
            yield as_input(pixels[rows[start : start + step]])

    def training_sample(self, count: int) -> Split:
        chosen = np.sort(np.random.default_rng(0).permutation(len(self.train))[:count])
        return Split(self.train.indices[chosen], self.train.labels[chosen])

    def summary(self) -> dict[str, Any]:
        counts = {split: len(getattr(self, split)) for split in SPLITS}
        augmented = {"flip": self.flip, "turn": self.turn}
        return {"name": self.name, "fingerprint": self.fingerprint, **augmented, **counts}


def list_images(settings: DataSettings, downloads: Path) -> Listing:
    source, root = settings.source, settings.root and settings.root.expanduser()
    if source == "sample":
        return builtin.sample()
    if root is not None and not root.exists():
        raise TrimlabError(f"data.root={root} does not exist. Check the path.")
    if source == "fashion_mnist":
        return builtin.fashion_mnist(root, downloads)
    if source in ("cifar10", "cifar100"):
        return builtin.cifar(source, root, downloads)
    if root is None:
        raise TrimlabError(f"data={source} needs data.root=PATH.")
    return read_folder(root) if source == "folder" else read_table(root, settings.label_column)


def prepare(
    listing: Listing,
    cache: ImageCache,
    settings: DataSettings,
    preprocess: Preprocess,
    classes: tuple[str, ...],
    *,
    trained: bool,
) -> Data:
    """`classes` is the order of the model's outputs; `trained`, that it comes ready-trained."""
    if trained and not {"val", "test"} & {*listing.splits} and not settings.unseen:
        raise TrimlabError(
            "The trained model may have seen any of these images, which would flatter it. Give "
            "its held-out images as a val or test split, or say that it has seen none of them: "
            "data.unseen=true (unseen=True in Python)."
        )
    number = {name: position for position, name in enumerate(classes)}
    labels = np.array([number[label] for label in listing.labels])
    if isinstance(listing.pictures, ArrayPictures):
        order, splits = np.arange(len(labels)), np.array(listing.splits)
        content: object = listing.pictures.signature
    else:
        decoded = cache.decode(_uncropped(preprocess))
        # Ordered by content, so that renaming files or sorting a table changes nothing.
        order = np.lexsort((labels, decoded.digests))
        order = order[~np.isin(order, _unreadable(listing, decoded, settings))]
        digests = decoded.digests[order].tolist()
        splits = np.array(
            complete_splits(
                digests,
                [listing.labels[index] for index in order.tolist()],
                [listing.splits[index] for index in order.tolist()],
                cache.root / "splits",
                trained_on_train=trained and not settings.unseen,
            )
        )
        _report_copies(listing, order, digests, splits)
        content = decoded.digests[order].tobytes()
    parts = [Split(order[splits == split], labels[order[splits == split]]) for split in SPLITS]
    _check_sizes(classes, *parts)
    fingerprint = digest(
        content,
        labels[order].tobytes(),
        splits.tolist(),
        classes,
        asdict(preprocess),
        settings.flip,
    )
    train, val, test = parts
    return Data(
        listing.name, classes, preprocess, settings.flip, fingerprint, train, val, test, cache
    )


def _uncropped(preprocess: Preprocess) -> Preprocess:
    return preprocess if preprocess.small else replace(preprocess, crop=preprocess.resize)


def class_order(listing: Listing, given: Sequence[str] | None, trained: bool) -> tuple[str, ...]:
    present = sorted(set(listing.labels))
    if len(present) < 2:
        raise TrimlabError(
            f"The data has one class, {present[0]!r}; a classifier needs two or more. "
            "If the class folders lie inside that one, point data.root at it."
        )
    if max(len(present), len(given or ())) > MOST_CLASSES:
        raise TrimlabError(
            f"The data has {len(present):,} classes, and trimlab takes {MOST_CLASSES:,} at most. "
            "Check that the labels are classes, and not the images' own names."
        )
    if known := given or listing.classes:
        if len(set(known)) < len(known):
            raise TrimlabError("model.classes names a class twice. Name each output once.")
        if missing := [name for name in present if name not in set(known)]:
            raise TrimlabError(f"model.classes lacks classes of the data: {listed(missing)}.")
        return tuple(known)
    natural = sorted(present, key=_natural_order)
    if trained and natural != present:
        raise TrimlabError(
            f"These classes sort as {listed(present)} in torchvision but as {listed(natural)} in "
            "timm. Give the order that the model was trained with: model.classes=[...]."
        )
    return tuple(present)


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _unreadable(listing: Listing, decoded: Decoded, settings: DataSettings) -> list[int]:
    lines = [f"  {listing.pictures.name(i)}: {why}" for i, why in decoded.unreadable.items()]
    heading = f"{len(lines)} of {len(listing.pictures)} images cannot be read:"
    if len(lines) == len(listing.pictures):
        advice = "Check the paths: those in a table start from the table's own folder."
        raise TrimlabError("\n".join([heading, *lines[:5], advice]))
    if lines and not settings.skip_unreadable:
        advice = "Mend or remove them, or leave them out with data.skip_unreadable=true."
        raise TrimlabError("\n".join([heading, *lines, advice]))
    if lines:
        warn("\n".join([f"{heading[:-1]} and are left out:", *lines]))
    return list(decoded.unreadable)


def _report_copies(
    listing: Listing, order: np.ndarray, digests: list[bytes], splits: np.ndarray
) -> None:
    # Sorted by digest, so copies are neighbours.
    copies: dict[bytes, set[int]] = defaultdict(set)
    for at in range(1, len(order)):
        if digests[at] == digests[at - 1] and splits[at] != splits[at - 1]:
            copies[digests[at]] |= {order[at - 1], order[at]}
    lines = [" = ".join(map(listing.pictures.name, sorted(same))) for same in copies.values()]
    if lines:
        heading = f"{len(lines)} image(s) lie in more than one of your splits, flattering accuracy:"
        warn("\n  ".join([heading, *lines[:20], *(["..."] if len(lines) > 20 else [])]))


def _check_sizes(classes: tuple[str, ...], train: Split, val: Split, test: Split) -> None:
    if len(train) < 2 or not len(val) or not len(test):
        raise TrimlabError(
            f"Too few images: {len(train)} to train on, {len(val)} to validate and {len(test)} "
            "to test. Each class needs at least three different images."
        )
    if untaught := np.setdiff1d(np.union1d(val.labels, test.labels), train.labels).tolist():
        warn(f"No training images for: {listed(classes[label] for label in untaught)}.")
