"""Each stage as a short script on the libraries' defaults, for `baselines.stages` to time.

A stage that trains does so for one epoch, scores the held-out images, writes an ONNX file, and
prints its training seconds. None of them times, reports or logs, as trimlab's stages also do.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms
from torchvision.datasets import ImageFolder

from baselines import stock


@dataclass(frozen=True)
class Scripts:
    images: Path
    folder: Path
    #: A timm name, or "vgg".
    network: str

    def baseline(self) -> None:
        model = stock.vgg(stock.DENSE) if self._small else self._pretrained(self.network)
        self._train(model, "dense", 0.05)

    def prune(self) -> None:
        self._train(stock.prune(self._dense(), 0.5, self._example()), "pruned", 0.01)

    def distill(self) -> None:
        student = stock.vgg(stock.STUDENT) if self._small else self._pretrained()
        self._train(student, "student", 0.05, self._dense())

    def mobilenet(self) -> None:
        self._train(stock.mobilenet() if self._small else self._pretrained(), "mobilenet", 0.05)

    def int8(self) -> None:
        images = (batch.numpy() for batch, _ in self._loader("train"))
        target = self.folder / "int8.onnx"
        quantization.quantize_static(self.folder / "dense.onnx", target, _Calibration(images))

    def inspect(self) -> None:
        with FlopCounterMode(display=False) as counter:
            self._dense()(self._example())
        print(counter.get_flop_counts())

    @property
    def _small(self) -> bool:
        return self.network == "vgg"

    def _example(self, batch: int = 1) -> torch.Tensor:
        return torch.zeros(batch, *((1, 28, 28) if self._small else (3, 224, 224)))

    def _pretrained(self, name: str = "mobilenetv3_small_100.lamb_in1k") -> nn.Module:
        import timm  # slow to import, and the small case needs none of it

        classes = len(ImageFolder(self.images / "train").classes)
        return timm.create_model(name, pretrained=True, num_classes=classes)

    def _dense(self) -> nn.Module:
        return torch.load(self.folder / "dense.pt", weights_only=False)

    def _loader(self, split: str) -> DataLoader:
        training = split == "train"
        if self._small:
            plain = stock.AUGMENT if training else transforms.ToTensor()
            transform = transforms.Compose([transforms.Grayscale(), plain])
        else:
            from timm.data import create_transform

            transform = create_transform(224, is_training=training)
        images = ImageFolder(self.images / split, transform)
        return DataLoader(images, 128 if self._small else 32, shuffle=training)

    def _train(
        self, model: nn.Module, name: str, lr: float, teacher: nn.Module | None = None
    ) -> None:
        seconds = stock.train(model, self._loader("train"), 1, lr, teacher)
        for split in ("val", "test"):
            self._accuracy(model, split)
        torch.save(model, self.folder / f"{name}.pt")
        stock.export(model, self._example(2), self.folder / f"{name}.onnx")
        print(f"Trained for {seconds:.1f} s")

    @torch.no_grad()
    def _accuracy(self, model: nn.Module, split: str) -> None:
        right = [model(images).argmax(1) == labels for images, labels in self._loader(split)]
        print(f"{split}: {torch.cat(right).float().mean():.2%}")


class _Calibration(quantization.CalibrationDataReader):
    """About as many images as trimlab takes."""

    def __init__(self, batches: Iterator[np.ndarray]) -> None:
        self.batches, self.left = batches, 512

    def get_next(self) -> dict[str, np.ndarray] | None:
        if self.left <= 0 or (batch := next(self.batches, None)) is None:
            return None
        self.left -= len(batch)
        return {"images": batch}


if __name__ == "__main__":
    stage, images, folder, network = sys.argv[1:]
    getattr(Scripts(Path(images), Path(folder), network), stage)()
