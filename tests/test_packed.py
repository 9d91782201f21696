import json
import resource
import struct
import zlib
from functools import reduce
from operator import getitem
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import network
from trimlab.checkpoint import packed
from trimlab.errors import TrimlabError


def shared(density=0.2, values=16):
    built = network("student", width=0.25)
    for layer in built.layers().values():
        codes = torch.randint(values, layer.weight.shape)
        layer.weight.data = torch.randn(values)[codes] * (torch.rand(codes.shape) < density) + 0.0
    return built


@given(density=st.sampled_from([0, 0.001, 0.01, 0.3, 1]), values=st.sampled_from([1, 16, 256, 999]))
def test_weights_come_back_exactly(density, values):
    built = shared(density, values)
    with patch.object(packed, "_GAPS_AT_ONCE", 100):
        _, tensors = packed.unpack(packed.pack(built), Path())
    torch.testing.assert_close(tensors, dict(built.body.state_dict()), rtol=0, atol=0)


def test_damage_is_named():
    content, path = packed.pack(shared()), Path("model.trim")
    newer = content[:8] + struct.pack("<I", 2) + content[12:]
    flipped = content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]
    cases = {b"": "not a whole", content[:-1]: "cut short", flipped: "checksum", newer: "format 2"}
    for damaged, message in cases.items():
        path.write_bytes(damaged)
        with pytest.raises(TrimlabError, match=message):
            packed.load(path)


def leaves(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in items:
        yield (*path, key)
        if isinstance(inner, dict | list):
            yield from leaves(inner, (*path, key))


@settings(max_examples=300, deadline=10_000)
@given(st.data())
def test_fuzzed_files_with_a_right_checksum_load_or_are_refused(data):
    torch.manual_seed(0)
    model = network("student", width=0.125)
    model.body.block1.relu = torch.nn.LeakyReLU()
    content = packed.pack(model)
    (length,) = struct.unpack_from("<I", content, 12)
    header, streams = json.loads(zlib.decompress(content[20 : 20 + length])), content[20 + length :]
    if data.draw(st.booleans()):
        *path, last = data.draw(st.sampled_from([*leaves(header)]))
        odd = [-1, 0, 7, 10**4, 10**9, 10**30, 1e300, None, "", "O", "Transformer", [], {}, [10**9]]
        reduce(getitem, path, header)[last] = data.draw(st.sampled_from(odd))
    else:
        at = data.draw(st.integers(0, len(streams)))
        streams = streams[:at] + data.draw(st.binary(max_size=8)) + streams[at + 4 :]
    head = zlib.compress(json.dumps(header).encode())
    numbers = struct.pack("<III", 1, len(head), zlib.crc32(head + streams))
    Path("fuzzed.trim").write_bytes(packed.MAGIC + numbers + head + streams)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        assert packed.load(Path("fuzzed.trim")).to("meta").runs()
    except TrimlabError as error:
        assert len(str(error)) < 500
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [("V2048", [2**24], "plain numbers"), ("float64", [2**29], "claims more than")],
)
def test_a_small_file_cannot_ask_for_much_memory(dtype, shape, message):
    head = zlib.compress(json.dumps({"tensors": [["w", dtype, shape, [0, 0, 0]]]}).encode())
    numbers = struct.pack("<III", 1, len(head), zlib.crc32(head))
    Path("large.trim").write_bytes(packed.MAGIC + numbers + head)
    with pytest.raises(TrimlabError, match=message):
        packed.load(Path("large.trim"))
