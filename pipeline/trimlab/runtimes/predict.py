"""Label images from an exported file alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trimlab.data.images import as_input, find_images, open_image
from trimlab.errors import TrimlabError, gist
from trimlab.runtimes.metadata import read_metadata
from trimlab.runtimes.session import open_session, run_batches


@dataclass(frozen=True)
class Prediction:
    path: Path
    label: str = ""
    confidence: float = 0.0
    #: Why the image could not be read, if so.
    error: str = ""


def predict(model: Path, targets: Sequence[Path]) -> Iterator[Prediction]:
    for path in (model, *targets):
        if not path.exists():
            raise TrimlabError(f"{path} does not exist. Check the path.")
    try:
        session = open_session(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise TrimlabError(f"{model} is not an ONNX model ({gist(error)}).") from None
    classes, preprocess = read_metadata(session.get_modelmeta().custom_metadata_map, model)
    paths = [path for at in targets for path in (find_images(at) if at.is_dir() else [at])]
    if not paths:
        raise TrimlabError("Found no images there. Give image files, or folders that hold some.")
    for path in paths:
        try:
            pixels = preprocess(open_image(path))
        except Exception as error:  # Pillow's decoders raise many kinds
            yield Prediction(path, error=gist(error))
            continue
        (logits,) = run_batches(session, [as_input(pixels[None])])
        confidence = 1 / np.exp(logits - logits.max()).sum()
        yield Prediction(path, classes[logits.argmax()], float(confidence))
