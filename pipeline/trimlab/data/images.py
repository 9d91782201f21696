"""From an image file to the pixels that a model takes. Training and `predict` share this code."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
from PIL import Image, ImageOps

# Up to this side, networks keep their early resolution and augmentation moves whole pixels.
SMALL = 64
_MOST_RESIZED = 2**26  # pixels, before the crop
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F"}
# Pillow cannot open these, but they are pictures: they must be named, not passed over.
_FOREIGN_SUFFIXES = {".heic", ".heif", ".jxl", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".dcm"}

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]


@dataclass(frozen=True)
class Preprocess:
    """Scale the shorter side (both, with `squash`) to `resize`, then cut out the central `crop`."""

    channels: int
    resize: int
    crop: int
    squash: bool = False
    interpolation: Interpolation = "bilinear"

    @property
    def small(self) -> bool:
        return self.crop <= SMALL

    def at(self, crop: int) -> Self:
        """The same view of the picture, in another number of pixels."""
        return replace(self, crop=crop, resize=round(self.resize * crop / self.crop))

    def __call__(self, image: Image.Image) -> np.ndarray:
        """uint8 pixels, height × width × channels. Rounds as torchvision and timm do."""
        image = image.convert("L" if self.channels == 1 else "RGB")
        width, height = (
            self.resize if self.squash else self.resize * side // min(image.size)
            for side in image.size
        )
        if width * height > _MOST_RESIZED:
            raise ValueError(f"it is too long and thin: {image.width}×{image.height} pixels")
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        left, top = round((width - self.crop) / 2), round((height - self.crop) / 2)
        image = image.crop((left, top, left + self.crop, top + self.crop))
        return np.asarray(image).reshape(self.crop, self.crop, self.channels)


def open_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return as_seen(image)


def as_seen(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits deep, with white behind transparency."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, np.float32)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits")
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image


def is_clutter(name: str) -> bool:
    """What editors, archivers and file servers leave among users' files."""
    return name.startswith(".") or name in {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def find_images(folder: Path) -> list[Path]:
    """Every image below `folder`, in order of name."""
    found = []
    for entry in sorted(folder.iterdir()):
        if is_clutter(entry.name):
            continue
        if not entry.is_dir():
            found += [entry] if is_image(entry) else []
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve())):
            found += find_images(entry)
    return found


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _image_suffixes() and not is_clutter(path.name)


def as_input(pixels: np.ndarray) -> np.ndarray:
    """A batch of uint8 pixels as an exported model's input: float32 NCHW in [0, 1]."""
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255


@cache
def _image_suffixes() -> set[str]:
    # Pillow also registers formats that hold no picture, or that start another program.
    others = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF"}
    known = Image.registered_extensions()
    return {suffix for suffix, kind in known.items() if kind not in others} | _FOREIGN_SUFFIXES
