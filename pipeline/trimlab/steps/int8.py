"""Static int8 quantisation, with the sensitive layers left in float."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from trimlab.accuracy import METRICS, image_weights
from trimlab.errors import UnsupportedError, listed
from trimlab.measure.scoring import logits_of
from trimlab.networks.network import Network
from trimlab.options import Count, NonNegative
from trimlab.runtimes.quantise import calibrated
from trimlab.steps.base import Context, Encoded, Encoding

# For ranking the layers. A photograph costs much more, and 8 of them rank about as 32 do.
_PROBE_IMAGES, _PROBE_PHOTOGRAPHS = 32, 8


@dataclass(frozen=True, kw_only=True)
class Int8(Encoding):
    version = 3

    calibration_images: Count = 512
    #: Points of validation accuracy that may go, beyond chance, before layers are left in float.
    tolerance: NonNegative = 0.2

    def encode(self, network: Network, onnx: bytes, context: Context) -> Encoded:
        data = context.data
        run = partial(
            logits_of, data=data, preprocess=network.preprocess, threads=torch.get_num_threads()
        )

        def right(content: bytes) -> np.ndarray:
            return run(content, split=data.val).argmax(1) == data.val.labels

        harmed = partial(self.harmed, data.val.labels, right(onnx))
        calibration = data.training_sample(self.calibration_images)
        with calibrated(onnx, data.batches(calibration, network.preprocess)) as quantiser:
            layers = quantiser.layers
            if not layers:
                raise UnsupportedError("its file has no convolution or linear layer to quantise")
            content = quantiser.write(layers)
            count = 0
            while harmed(right(content)) and count < len(layers) - 1:
                if count == 0:
                    images = _PROBE_IMAGES if network.preprocess.small else _PROBE_PHOTOGRAPHS
                    probe = partial(run, split=data.training_sample(images))
                    exact = probe(onnx)
                    harm = {
                        n: np.square(probe(quantiser.write([n])) - exact).mean() for n in layers
                    }
                    layers = sorted(layers, key=lambda name: -harm[name])
                count = min(max(count + 1, count * 3 // 2), len(layers) - 1)
                content = quantiser.write(layers[count:])
        context.log.figures["float_layers"] = count
        if count:
            context.log.notes.append(
                f"{count} of {len(layers)} layers stay in float, for accuracy: "
                f"{listed(layers[:count])}."
            )
        return Encoded(content)

    def harmed(self, labels: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
        """By which images are right. Rounding tips close calls either way, and a float layer can
        double the latency, so the fall must pass the tolerance by its standard error."""
        weights = np.stack([image_weights(labels, metric) for metric in METRICS])
        falls = weights * (before.astype(int) - after)
        allowed = self.tolerance / 100 + np.linalg.norm(falls, axis=1)
        # Two changed images say nothing, however small the validation set.
        return bool((falls.sum(1) > np.maximum(allowed, 2 * weights.max(1)) + 1e-9).any())
