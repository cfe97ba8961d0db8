"""The model file gives back what went in, and refuses everything else."""

import copy
import datetime as dt
import errno
import json
import math
import os
import zlib
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stagewise.model.file import (
    FORMAT_VERSION,
    MAGIC,
    PREFIX,
    ModelFileError,
    dumps,
    loads,
    read_model,
    write_model,
)
from stagewise.model.forest import LEAF, NODE, Forest
from stagewise.model.forest_checks import forest_from_arrays, forest_to_arrays
from stagewise.model.integer_scale import IntegerScale
from stagewise.model.limits import MAX_DEPTH, MAX_FILE_BYTES
from stagewise.model.schema import Column, Schema
from stagewise.model.values import decode_value, encode_value

COUNTS = np.array([0, 12, 0])
SCHEMA = Schema(
    3,
    ("a", "b", "c"),
    {
        1: Column("b", "category", (*"abcdefghij", 1, 2.5)),
        2: Column("c", "datetime", tick=1, scale=IntegerScale(2**60, (5, 6), (1.0, 2.0))),
    },
)
VALUES = [
    None,
    True,
    2**70,
    0.1,
    -np.inf,
    np.nan,
    "日本\ud800",
    b"\xff",
    [1, (2, {3}), frozenset("a")],
    range(1, 9, 2),
    {0: 1.5, (1, "a"): None, "dict": {}, np.int8(3): 1},
    np.float32(0.1),
    np.float64(0.1),
    np.bool_(True),
    np.str_("a"),
    np.str_(""),
    np.array([[1, 2]], np.uint64),
    np.array([], np.float32),
    np.array(["a", "日本"]),
    np.array(["a", "b"], np.dtypes.StringDType()),
    np.array([b"a"]),
    np.array([1], "M8[ns]"),
    np.array(["a", Decimal("1.10"), UUID(int=1), pd.Interval(0, 1.5), pd.Timedelta(1)], object),
    [dt.date(2020, 1, 2), dt.time(3), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2)],
    pd.Timestamp(1),
]


def small_arrays():
    """A tree with a numeric and a category split, then a tree that is one leaf."""
    nodes = np.zeros(6, NODE)
    nodes["feature"] = [0, 1, LEAF, LEAF, LEAF, LEAF]
    nodes["left"][:2] = 1, 3
    nodes["threshold"][0] = np.inf
    nodes["set_size"][1] = 12
    nodes["output"][5] = 1
    values = np.array([[0.0], [0], [1], [2], [3], [4]])
    sets = np.array([5, 1], np.uint8)
    return forest_to_arrays(Forest(nodes, values, np.array([0, 5, 6]), sets, np.zeros(2), 2))


def sealed(text, data=b"", version=FORMAT_VERSION):
    """A file with a correct checksum around any contents."""
    if version == 1:
        text += b" " * (-len(text) % 16)
    body = text + data
    return PREFIX.pack(MAGIC, version, len(text), len(body), zlib.crc32(body)) + body


def listing(entry, data, version=FORMAT_VERSION):
    return sealed(json.dumps({"header": {}, "arrays": [entry]}).encode(), data, version)


def test_round_trip(tmp_path):
    header = {"name": "日本", "numbers": [1, 0.1]}
    arrays = {**small_arrays(), "strided": np.eye(3)[::2].T, "none": np.zeros((0, 2), bool)}
    write_model(tmp_path / "m", header, arrays)
    assert (tmp_path / "m").read_bytes() == dumps(header, arrays)
    for read_header, read_arrays in (read_model(tmp_path / "m"), loads(dumps(header, arrays))):
        assert read_header == header
        assert read_arrays.keys() == arrays.keys()
        for name, array in read_arrays.items():
            assert_array_equal(array, arrays[name], strict=True)
            assert array.flags.carray
        assert forest_from_arrays(read_arrays, COUNTS).n_rounds == 1


def test_objects_are_not_written():
    with pytest.raises(TypeError, match="'a' has type object"):
        dumps({}, {"a": np.array([print])})


def test_every_cut_and_every_altered_byte_is_refused():
    data = dumps({"a": 1}, small_arrays())
    for at in range(len(data)):
        with pytest.raises(ModelFileError, match="cut short"):
            loads(data[:at])
        with pytest.raises(ModelFileError):
            loads(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04 a pickle", "not a Stagewise model"),
        (sealed(b"{}", version=FORMAT_VERSION + 1), "newer version"),
        (PREFIX.pack(MAGIC, 1, 0, MAX_FILE_BYTES + 1, 0), "the limit is"),
        (dumps({}, {}) + b"x", "damaged"),
        (sealed(b"[" * 100_000), "damaged"),
        (sealed(b'{"header":1,"arrays":[]}'), "damaged"),
        (listing(["a", "float64", [10**12]], b"", version=1), "damaged"),
        (listing(["a", "object", [2]], bytes(16), version=1), "damaged"),
        (listing(["a", "object", [2], [0]], zlib.compress(bytes(2))), "damaged"),
        (listing(["a", "float64", [10**6], []], zlib.compress(b"")), "damaged"),
        (listing(["a", "int16", [2], [0]], zlib.compress(bytes(1))), "damaged"),
        (listing(["a", "int16", [2], [0]], zlib.compress(bytes(3))), "damaged"),
        (listing(["a", "int16", [2], [0]], zlib.compress(bytes(2))[:-1]), "damaged"),
        (listing(["a", "int16", [2], [2]], zlib.compress(bytes(2))), "damaged"),
        (listing(["a", "int16", [2], [0]], b"not zlib"), "damaged"),
        (listing(["nodes/is_split", "bool", [1], []], zlib.compress(b"")), "damaged"),
    ],
    ids=range(16),
)
def test_refusals_name_the_file_and_the_cause(tmp_path, data, message):
    (tmp_path / "bad.model").write_bytes(data)
    with pytest.raises(ModelFileError, match=rf"bad\.model.*{message}"):
        read_model(tmp_path / "bad.model")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_model(tmp_path / "m", {"round": 1}, {})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_model(tmp_path / "m", {"round": 2}, {})
    assert read_model(tmp_path / "m")[0] == {"round": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_saving_keeps_permissions_and_links(tmp_path):
    model, link, ordinary = tmp_path / "m", tmp_path / "link", tmp_path / "ordinary"
    ordinary.touch()
    write_model(model, {}, {})
    assert model.stat().st_mode == ordinary.stat().st_mode
    model.chmod(0o600)
    link.symlink_to(model)
    write_model(link, {"round": 2}, {})
    assert link.is_symlink()
    assert model.stat().st_mode & 0o777 == 0o600
    assert read_model(model)[0] == {"round": 2}
    with pytest.raises(FileNotFoundError, match=r"absent/m\.model"):
        write_model(tmp_path / "absent" / "m.model", {}, {})


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_values_keep_their_types(value):
    decoded = decode_value(json.loads(json.dumps(encode_value(value), allow_nan=False)))
    assert type(decoded) is type(value)
    assert repr(decoded) == repr(value)


@pytest.mark.parametrize(
    "value", [print, 1j, [object()], np.random.RandomState(0), np.zeros(1, NODE)]
)
def test_other_values_are_refused(value):
    with pytest.raises(TypeError, match="cannot be saved"):
        encode_value(value)


@pytest.mark.parametrize(
    ("field", "node", "value", "message"),
    [
        ("left", 1, 0, "later nodes"),
        ("left", 1, 1, "later nodes"),
        ("left", 1, 4, "later nodes"),
        ("left", 1, 2, "no parent, or two"),
        ("feature", 0, 3, "no known column"),
        ("feature", 2, -2, "no known column"),
        ("feature", 1, LEAF, "number of leaves"),
        ("feature", 0, 1, "suit its column"),
        ("feature", 1, 0, "suit its column"),
        ("set_size", 1, 13, "suit its column"),
        ("set_start", 1, 1, "out of range"),
        ("set_start", 1, 2**31 - 1, "out of range"),
        ("output", 5, 2, "no known score"),
        ("missing_left", 0, 2, "neither way"),
        ("threshold", 0, np.nan, "NaN"),
        ("weight", 0, np.inf, "not finite"),
    ],
)
def test_faulty_nodes(field, node, value, message):
    arrays = small_arrays()
    arrays["nodes"][field][node] = value
    with pytest.raises(ModelFileError, match=message):
        forest_from_arrays(arrays, COUNTS)


@pytest.mark.parametrize(
    "change",
    [
        {"nodes": None},
        {"values": np.zeros((6, 1), np.float32)},
        {"values": np.zeros((5, 1))},
        {"values": np.zeros((6, 3))},
        {"values": np.ones((6, 1))},
        {"baseline": np.array([0, np.nan])},
        {"tree_starts": np.array([], np.int64)},
        {"tree_starts": np.array([0, 7, 6])},
        {"trees_per_round": np.array(0)},
        {"trees_per_round": np.array(3)},
    ],
)
def test_faulty_arrays(change):
    with pytest.raises(ModelFileError):
        forest_from_arrays(small_arrays() | change, COUNTS)


def chain(depth):
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["feature"] = LEAF
    nodes["feature"][:-1:2] = 0
    nodes["left"][:-1:2] = np.arange(1, 2 * depth, 2)
    shapes = {"values": np.zeros((len(nodes), 1)), "tree_starts": np.array([0, len(nodes)])}
    return small_arrays() | shapes | {"nodes": nodes, "trees_per_round": np.array(1)}


def test_the_depth_limit_and_a_forest_of_no_trees():
    assert forest_from_arrays(chain(MAX_DEPTH), COUNTS).n_trees == 1
    with pytest.raises(ModelFileError, match="deeper"):
        forest_from_arrays(chain(MAX_DEPTH + 1), COUNTS)
    empty = {"nodes": np.zeros(0, NODE), "values": np.zeros((0, 1)), "tree_starts": np.array([0])}
    assert forest_from_arrays(small_arrays() | empty, COUNTS).n_trees == 0


def walk_every_path(forest):
    """What kernels rely on, checked the slow way."""
    for root, end in zip(forest.tree_starts[:-1], forest.tree_starts[1:], strict=True):
        waiting, visited = [int(root)], []
        while waiting:
            visited.append(at := waiting.pop())
            _, _, _, feature, left, set_start, set_size, output, _ = forest.nodes[at].item()
            if feature == LEAF:
                assert 0 <= output <= len(forest.baseline) - len(forest.values[at])
                continue
            assert 0 <= feature < len(COUNTS)
            assert at < root + left < end - 1
            assert 0 < set_size <= COUNTS[feature] or set_size == COUNTS[feature] == 0
            for code in range(set_size):
                assert 0 <= set_start + code // 8 < len(forest.category_sets)
            waiting += [root + left, root + left + 1]
        assert sorted(visited) == list(range(root, end))


def test_fuzzed_files_with_a_correct_checksum_are_refused_or_safe():
    random = np.random.default_rng(0)
    data = dumps({}, small_arrays())
    header_end = PREFIX.size + PREFIX.unpack_from(data)[2]
    contents = json.loads(data[PREFIX.size : header_end])
    planes = b""
    stream = BytesIO(zlib.decompress(data[header_end:]))
    for entry in contents["arrays"]:  # with its planes of zeros too, so that they can change
        _, type_name, shape, stored = entry
        entry[3], size = list(range(np.dtype(type_name).itemsize)), math.prod(shape)
        planes += b"".join(stream.read(size) if at in stored else bytes(size) for at in entry[3])
    n_loaded = 0
    for _ in range(3000):
        text, changed = bytearray(json.dumps(contents).encode()), bytearray(planes)
        if random.random() < 0.3:
            text[random.integers(len(text))] = random.choice(list(b'0129-,[]"\xff'))
        else:
            for at in random.integers(len(planes), size=random.integers(1, 4)):
                changed[at] = random.choice([*range(7), 127, 128, 255])
        try:
            forest = forest_from_arrays(loads(sealed(text, zlib.compress(changed)))[1], COUNTS)
        except ModelFileError:
            continue
        walk_every_path(forest)
        n_loaded += 1
    assert 300 < n_loaded < 2700


def with_one_part_replaced(state):
    yield from (None, True, -1, 1.5, 2**70, np.nan, "", "O", "<U999999999", [], [[]], {}, {"a": 1})
    if isinstance(state, list | dict):
        for key in range(len(state)) if isinstance(state, list) else state:
            for part in with_one_part_replaced(state[key]):
                changed = copy.copy(state)
                changed[key] = part
                yield changed


@pytest.mark.parametrize(
    ("state", "read", "write", "error"),
    [
        (SCHEMA.to_state(), Schema.from_state, Schema.to_state, ValueError),
        *[(encode_value([value]), decode_value, encode_value, ModelFileError) for value in VALUES],
    ],
    ids=range(len(VALUES) + 1),
)
def test_altered_headers_are_refused_or_can_be_saved_again(state, read, write, error):
    n_refused = 0
    for changed in with_one_part_replaced(state):
        try:
            loaded = read(changed)
        except error:
            n_refused += 1
        else:
            json.dumps(write(loaded))
    assert n_refused > 0
