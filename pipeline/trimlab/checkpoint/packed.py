"""The packed format of Deep Compression (Han et al. 2016). docs/formats.md gives the layout."""

import json
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trimlab.checkpoint import weights
from trimlab.checkpoint.weights import Factory
from trimlab.errors import TrimlabError, gist
from trimlab.networks import zoo
from trimlab.networks.cost import count_params
from trimlab.networks.network import Blueprint, Network
from trimlab.options import MOST_PIXELS
from trimlab.records import FORMAT, require_format

MAGIC = b"TRIMLAB\0"
# A file may claim no more than these. A value of eight bytes counts twice.
MOST_VALUES = 2**29
MOST_HEADER_BYTES = 2**24
MOST_FILE_BYTES = 2**31
_MOST_DEPTH, _MOST_EDITS = 64, 10_000
_GAPS_AT_ONCE = 2**20
_PREFIX = struct.Struct("<8sIII")  # magic, format, header bytes, CRC-32 of all that follows
_SKIP = 255  # a gap that only moves on, for runs of zeros too long for one byte


def pack(network: Network) -> bytes:
    entries, streams = [], []
    for name, tensor in weights.tensors_of(network).items():
        array = tensor.numpy()
        coded = [_compress(stream) for stream in _streams(array)]
        entries.append([name, array.dtype.name, array.shape, [len(stream) for stream in coded]])
        streams += coded
    header = zlib.compress(
        json.dumps({**weights.describe(network), "tensors": entries}).encode(), 9
    )
    rest = b"".join([header, *streams])
    return _PREFIX.pack(MAGIC, FORMAT, len(header), zlib.crc32(rest)) + rest


def load(path: Path, factory: Factory | None = None) -> Network:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise ValueError(f"it is larger than {MOST_FILE_BYTES:,} bytes")
        description, tensors = unpack(path.read_bytes(), path)
        _check_claims(description)
        network = weights.rebuild(description, tensors, factory)
        # On no device, so that the maps which it claims take no memory.
        if factory is None and not network.copy().to("meta").runs():
            raise ValueError("its weights do not fit its layers")
        return network
    except TrimlabError:
        raise
    except Exception as error:  # a header can be wrong in more ways than any library foresees
        raise TrimlabError(f"{path} is not a whole packed model: {gist(error)}.") from None


def unpack(content: bytes, path: Path) -> tuple[dict[str, Any], weights.Tensors]:
    magic, version, header_bytes, checksum = _PREFIX.unpack_from(content)
    if magic != MAGIC:
        raise ValueError("it does not begin as one")
    require_format(version, path)
    if zlib.crc32(content[_PREFIX.size :]) != checksum:
        raise ValueError("its checksum is wrong, so it was cut short or changed")
    at = _PREFIX.size + header_bytes
    header = json.loads(
        zlib.decompressobj().decompress(content[_PREFIX.size : at], MOST_HEADER_BYTES)
    )
    shapes = [entry[2] for entry in header["tensors"]]
    types = [np.dtype(entry[1]) for entry in header["tensors"]]
    if any(kind.kind not in "biuf" or kind.itemsize > 8 for kind in types):
        raise ValueError("it holds tensors that are not of plain numbers")
    values = (math.prod(s) * max(1, t.itemsize // 4) for s, t in zip(shapes, types, strict=True))
    if any(type(side) is not int or side < 0 for s in shapes for side in s) or (
        sum(values) > MOST_VALUES
    ):
        raise ValueError(f"it claims more than {MOST_VALUES:,} weights")
    tensors = {}
    for name, dtype, shape, lengths in header["tensors"]:
        count, streams = math.prod(shape), []
        width = np.dtype(dtype).itemsize
        most = (
            [width * count] if len(lengths) == 1 else [256 * width, count, count + count // _SKIP]
        )
        for length, limit in zip(lengths, most, strict=True):
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            streams.append(inflater.decompress(content[at : at + length], limit + 1))
            at += length
        tensors[name] = torch.from_numpy(_array(streams, np.dtype(dtype), count).reshape(shape))
    return header, tensors


def _check_claims(description: dict[str, Any]) -> None:
    """Before anything is built from them."""
    blueprint = Blueprint(**description["blueprint"])
    sides = [blueprint.size, description["resolution"], description["preprocess"]["crop"]]
    if not all(0 < side <= MOST_PIXELS for side in sides) or blueprint.channels not in (1, 3):
        raise ValueError(f"it claims images above {MOST_PIXELS} pixels, or of odd channels")
    if len(description["edits"]) > _MOST_EDITS:
        raise ValueError(f"it claims more than {_MOST_EDITS:,} changed layers")
    arguments = [blueprint.options, *(edit.get("arguments", {}) for edit in description["edits"])]
    repeats = [v for own in arguments for k, v in own.items() if k == "depth" or "_layers" in k]
    if max(repeats, default=0) > _MOST_DEPTH:
        raise ValueError(f"it claims a block of more than {_MOST_DEPTH} layers")
    if blueprint.family != "custom":
        with torch.device("meta"):
            if count_params(zoo.base(blueprint)) > MOST_VALUES:
                raise ValueError(f"it claims more than {MOST_VALUES:,} weights")


def _streams(array: np.ndarray) -> list[bytes]:
    """A codebook, its indices and the gaps between them; or the bytes, if values are not shared."""
    flat = array.ravel()
    (places,) = np.nonzero(flat)
    codebook, codes = np.unique(flat[places], return_inverse=True)
    if array.ndim < 2 or len(codebook) > 256:
        # Byte planes: the exponents of neighbouring floats are alike, and code well together.
        return [flat.view(np.uint8).reshape(-1, array.itemsize).T.tobytes()]
    skips, remainders = np.divmod(np.diff(places, prepend=-1) - 1, _SKIP)
    gaps = np.full(len(places) + skips.sum(), _SKIP, np.uint8)
    gaps[np.cumsum(skips + 1) - 1] = remainders
    return [codebook.tobytes(), codes.astype(np.uint8).tobytes(), gaps.tobytes()]


def _array(streams: list[bytes], dtype: np.dtype, count: int) -> np.ndarray:
    if len(streams) == 1:
        planes = np.frombuffer(streams[0], np.uint8).reshape(dtype.itemsize, count)
        return planes.T.flatten().view(dtype)
    codebook = np.frombuffer(streams[0], dtype)
    codes, gaps = (np.frombuffer(stream, np.uint8) for stream in streams[1:])
    flat, last = np.zeros(count, dtype), -1
    # In parts, as a place takes eight times the memory of its gap.
    for part in np.split(gaps, range(_GAPS_AT_ONCE, len(gaps), _GAPS_AT_ONCE)):
        steps = np.where(part == _SKIP, _SKIP, part.astype(np.int64) + 1)
        places = (last + np.cumsum(steps))[part != _SKIP]
        flat[places] = codebook[codes[: len(places)]]
        codes, last = codes[len(places) :], last + int(steps.sum())
    return flat


def _compress(stream: bytes) -> bytes:
    # Huffman coding alone: these streams have no repeats for LZ77 to find.
    coder = zlib.compressobj(9, wbits=-zlib.MAX_WBITS, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return coder.compress(stream) + coder.flush()
