"""Numbered pictures with their labels, whatever holds them, before any decoding."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from trimlab.data.images import open_image
from trimlab.files import digest

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Pictures(ABC):
    #: Whether several threads may call `open` at once.
    parallel = True
    #: They were resized and cropped already, so the model is to see the whole of each.
    framed = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def open(self, index: int) -> Image.Image: ...

    @property
    @abstractmethod
    def signature(self) -> str:
        """Changes whenever a picture may have."""

    def name(self, index: int) -> str:
        return f"image {index}"

    def header(self, index: int) -> tuple[str, tuple[int, int]]:
        """Pillow's mode and size, without decoding where that is possible."""
        image = self.open(index)
        return image.mode, image.size


class FilePictures(Pictures):
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = [str(path) for path in paths]

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, index: int) -> Image.Image:
        return open_image(Path(self.paths[index]))

    @cached_property
    def signature(self) -> str:
        return digest([_stamp(Path(path)) for path in self.paths])

    def name(self, index: int) -> str:
        return self.paths[index]

    def header(self, index: int) -> tuple[str, tuple[int, int]]:
        with Image.open(self.paths[index]) as image:
            return image.mode, image.size


class ArrayPictures(Pictures):
    """uint8 pixels, images × height × width × channels."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = np.ascontiguousarray(pixels)

    def __len__(self) -> int:
        return len(self.pixels)

    def open(self, index: int) -> Image.Image:
        return Image.fromarray(self.pixels[index].squeeze())

    @cached_property
    def signature(self) -> str:
        return digest(self.pixels.data, self.pixels.shape)


@dataclass(frozen=True)
class Listing:
    """A data set as its source gives it. `splits` is "" where the source names none."""

    name: str
    pictures: Pictures
    labels: Sequence[str]
    splits: Sequence[str]
    #: The classes in the source's own order, where it has one.
    classes: Sequence[str] = ()


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None  # decoding names it, together with the other unreadable files
    # ctime moves even when a copy keeps the size and the modification time.
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
