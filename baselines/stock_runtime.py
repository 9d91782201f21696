"""The stock stages that need only the ONNX file, and so import no torch."""

import sys
from pathlib import Path
from timeit import timeit

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main(stage: str, images: str, folder: str, _network: str) -> None:
    session = onnxruntime.InferenceSession(Path(folder) / "dense.onnx")
    _, channels, side, _ = session.get_inputs()[0].shape
    if stage == "measure":
        feed = {"images": np.zeros((1, channels, side, side), np.float32)}
        print(timeit(lambda: session.run(None, feed), number=100) / 100)
        return
    for path in sorted(Path(images).glob("test/*/*")):
        image = ImageOps.fit(
            Image.open(path).convert("L" if channels == 1 else "RGB"), (side, side)
        )
        pixels = np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)[None] / 255
        print(path, session.run(None, {"images": pixels})[0].argmax())


if __name__ == "__main__":
    main(*sys.argv[1:])
