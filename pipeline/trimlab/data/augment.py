"""Augmented batches. A view is one repeatable augmentation of the whole training set."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from trimlab.data.dataset import Data


class View:
    """Asking twice gives the same pictures, so a teacher's outputs for a view can be kept.

    Small images move by up to `jitter` of their side. Photographs lose up to `jitter` of their
    height and width. Each image is mirrored in every second view (Jordan 2024), and with
    `data.turn` takes a further quarter turn after every two.
    """

    def __init__(self, data: Data, pixels: np.ndarray, jitter: float, seed: int, number: int):
        self.data, self.pixels, self.jitter = data, pixels, jitter
        self.key = (jitter, seed, number)
        count = len(data.train)
        coins = np.random.default_rng(seed).integers(2, size=count)
        self.mirrored = ((coins + number) % 2 == 1) & data.flip
        self.turns = np.random.default_rng([seed, 1, 1]).integers(4, size=count) + number // 2
        self.draws = np.random.default_rng([seed, number]).random((count, 4), np.float32)

    def render(self, positions: np.ndarray, size: int) -> torch.Tensor:
        """The training images at `positions`, as float NCHW in [0, 1], channels last."""
        pixels = np.asarray(self.pixels[self.data.train.indices[positions]])
        draws, mirrored = self.draws[positions], self.mirrored[positions]
        if self.data.preprocess.small:
            images = _shifted(pixels, draws, mirrored, round(self.jitter * size))
        else:
            images = _cropped(pixels, draws, mirrored, self.jitter, size)
        if self.data.turn:
            for turns in (1, 2, 3):
                chosen = torch.from_numpy(self.turns[positions] % 4 == turns)
                images[chosen] = images[chosen].rot90(turns, (2, 3))
        return images.float().div_(255)


@dataclass(frozen=True)
class Batch:
    view: View
    positions: np.ndarray
    images: torch.Tensor
    labels: torch.Tensor


def _shifted(
    pixels: np.ndarray, draws: np.ndarray, mirrored: np.ndarray, most: int
) -> torch.Tensor:
    count, side, _, channels = pixels.shape
    shifts = (draws[:, :2] * (2 * most + 1)).astype(np.int32) - most
    lines = (np.arange(side, dtype=np.int32) + shifts[:, :, None]).clip(0, side - 1)
    rows, columns = lines[:, 0], np.where(mirrored[:, None], lines[:, 1, ::-1], lines[:, 1])
    # One gather shifts, pads with the edge and mirrors the whole batch.
    starts = (np.arange(count)[:, None] * side + rows) * side
    moved = pixels.reshape(-1, channels).take(starts[:, :, None] + columns[:, None, :], axis=0)
    return torch.from_numpy(moved).permute(0, 3, 1, 2)


def _cropped(
    pixels: np.ndarray, draws: np.ndarray, mirrored: np.ndarray, jitter: float, size: int
) -> torch.Tensor:
    side = pixels.shape[1]
    extents = np.rint(side * (1 - jitter * draws[:, 2:])).astype(int).clip(1)
    corners = (draws[:, :2] * (side - extents + 1)).astype(int)
    crops = []
    for image, (top, left), (height, width), mirror in zip(
        torch.from_numpy(pixels), corners, extents, mirrored, strict=True
    ):
        box = image[None, top : top + height, left : left + width].permute(0, 3, 1, 2)
        # On uint8 in channels-last order, torch resizes with its vectorised kernel.
        crop = F.interpolate(box, size, mode="bilinear", antialias=True)
        crops.append(crop.flip(3) if mirror else crop)
    return torch.cat(crops).contiguous(memory_format=torch.channels_last)
