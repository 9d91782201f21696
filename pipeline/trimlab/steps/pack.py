"""Relative indices and Huffman coding: the last stage of Deep Compression (Han et al. 2016)."""

from dataclasses import dataclass

from trimlab.checkpoint import packed
from trimlab.errors import UnsupportedError
from trimlab.networks.cost import count_params
from trimlab.networks.network import Network
from trimlab.steps.base import Context, Encoded, Encoding


@dataclass(frozen=True, kw_only=True)
class Pack(Encoding):
    """A small file for storage. What runs is still the float32 ONNX file."""

    def reshape(self, network: Network) -> Network:
        if network.constraint != "shared":
            raise UnsupportedError("it codes shared weights; put the step `share` before it")
        if count_params(network) > packed.MOST_VALUES:
            raise UnsupportedError(f"a packed file holds at most {packed.MOST_VALUES:,} weights")
        return network

    def encode(self, network: Network, onnx: bytes, context: Context) -> Encoded:
        return Encoded(onnx, packed.pack(network))
