"""Augmented batches. A view is one repeatable augmentation of the whole training set."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from trimlab.data.dataset import Data

Pixels = np.ndarray | torch.Tensor
_SHARE_OF_FREE_MEMORY = 0.25


def training_pixels(data: Data, device: torch.device) -> Pixels:
    """On the GPU if they fit there, so that it augments them too; else mapped from disk."""
    pixels = data.training_pixels()
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        if pixels.nbytes <= _SHARE_OF_FREE_MEMORY * free:
            return torch.tensor(pixels, device=device)
    return pixels


class View:
    """Asking twice gives the same pictures, so a teacher's outputs for a view can be kept.

    Small images move by up to `jitter` of their side. Photographs lose up to `jitter` of their
    height and width. Each image is mirrored in every second view (Jordan 2024), and with
    `data.turn` takes a further quarter turn after every two. A square of `erase` of the side
    turns grey (DeVries and Taylor 2017).
    """

    def __init__(
        self, data: Data, pixels: Pixels, jitter: float, seed: int, number: int, erase: float = 0
    ):
        self.data, self.pixels, self.jitter, self.erase = data, pixels, jitter, erase
        if not erase and round(jitter * data.preprocess.crop) == 0:
            jitter, number = 0, number % (8 if data.turn else 2)  # the same pictures come round
        self.key = (jitter, erase, seed, number)
        count = len(data.train)
        coins = np.random.default_rng(seed).integers(2, size=count)
        self.mirrored = ((coins + number) % 2 == 1) & data.flip
        turns = np.random.default_rng([seed, 1, 1]).integers(4, size=count) + number // 2
        self.turns = turns % 4 * data.turn
        dice = np.random.default_rng([seed, number])
        self.draws, self.holes = dice.random((count, 4), np.float32), dice.random((count, 2))

    def render(self, positions: np.ndarray, size: int) -> torch.Tensor:
        """The training images at `positions`, as float NCHW in [0, 1], channels last."""
        pixels = torch.as_tensor(self.pixels[self.data.train.indices[positions]])
        draws, mirrored = self.draws[positions], self.mirrored[positions]
        if self.data.preprocess.small:
            images = _shifted(pixels, draws, mirrored, round(self.jitter * size))
        else:
            images = _cropped(pixels, draws, mirrored, self.jitter, size)
        for at in np.flatnonzero(self.turns[positions]):
            images[at] = images[at].rot90(int(self.turns[positions[at]]))
        if self.erase:
            images.masked_fill_(
                _holes(self.holes[positions], self.erase, size).to(images.device), 127
            )
        return images.permute(0, 3, 1, 2).float().div_(255)


@dataclass(frozen=True)
class Batch:
    view: View
    positions: np.ndarray
    images: torch.Tensor
    labels: torch.Tensor


def _holes(centres: np.ndarray, share: float, size: int) -> torch.Tensor:
    inside = np.abs((np.arange(size) + 0.5) / size - centres[:, :, None]) < share / 2
    return torch.from_numpy(inside[:, 0, :, None, None] & inside[:, 1, None, :, None])


def _shifted(
    pixels: torch.Tensor, draws: np.ndarray, mirrored: np.ndarray, most: int
) -> torch.Tensor:
    side = pixels.shape[1]
    shifts = (draws[:, :2] * (2 * most + 1)).astype(int) - most
    lines = (np.arange(side) + shifts[:, :, None]).clip(0, side - 1)
    lines[mirrored, 1] = lines[mirrored, 1, ::-1]
    rows, columns = torch.from_numpy(lines).to(pixels.device).unbind(1)
    # Gathering shifts, pads with the edge and mirrors the whole batch.
    moved = pixels.gather(1, rows[:, :, None, None].expand_as(pixels))
    return moved.gather(2, columns[:, None, :, None].expand_as(pixels))


def _cropped(
    pixels: torch.Tensor, draws: np.ndarray, mirrored: np.ndarray, jitter: float, size: int
) -> torch.Tensor:
    side = pixels.shape[1]
    extents = np.rint(side * (1 - jitter * draws[:, 2:])).astype(int).clip(1)
    corners = (draws[:, :2] * (side - extents + 1)).astype(int)
    # A CPU has a vectorised kernel for uint8 in channels-last order; CUDA resizes only floats.
    pixels = pixels.float() if pixels.is_cuda else pixels
    crops = []
    for image, (top, left), (height, width), mirror in zip(
        pixels, corners, extents, mirrored, strict=True
    ):
        box = image[None, top : top + height, left : left + width].permute(0, 3, 1, 2)
        crop = F.interpolate(box, size, mode="bilinear", antialias=True)
        crops.append((crop.flip(3) if mirror else crop).permute(0, 2, 3, 1))
    return torch.cat(crops)
