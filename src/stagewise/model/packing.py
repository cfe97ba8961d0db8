"""Named arrays as the bytes that follow a model file's JSON, and back, bit for bit.

Each array is cut into byte planes: the first byte of every element, then the second, and so on.
A plane's bytes are alike, so they compress well, and a plane of zeros is left out.
"""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.model.forest import NODE
from stagewise.model.node_columns import from_columns, to_columns
from stagewise.model.table import CELL_TYPES

Arrays = dict[str, np.ndarray]

ARRAY_TYPES = {dtype.name: dtype.newbyteorder("<") for dtype in (*CELL_TYPES, np.dtype(bool))}
ARRAY_TYPES["node"] = NODE
# So that a small file cannot claim a great deal of memory. One that compresses better is padded.
MAX_EXPANSION = 256
_FORMAT_1_ALIGNMENT = 16
_IS_SPLIT, _LEAF_VALUES = "nodes/is_split", "nodes/leaf_values"


def pack(arrays: Arrays) -> tuple[list[Any], bytes]:
    """Each stored array's name, type, shape and planes; and those planes as one zlib stream."""
    # Planes have runs but few longer repeats, and looking for those takes most of zlib's time.
    compressor, listed, parts = zlib.compressobj(strategy=zlib.Z_RLE), [], []
    stored = _with_columns_for_nodes(arrays)
    for name, array in stored.items():
        if array.dtype.name not in ARRAY_TYPES:
            raise TypeError(f"The array {name!r} has type {array.dtype}, which cannot be saved.")
        flat = np.ascontiguousarray(array, ARRAY_TYPES[array.dtype.name]).reshape(-1)
        used = np.bitwise_or.reduce(flat.view(f"<u{flat.itemsize}"))
        planes = [at for at, byte in enumerate(int(used).to_bytes(8, "little")) if byte]
        listed.append([name, array.dtype.name, array.shape, planes])
        for plane in planes:
            parts.append(compressor.compress(flat.view(np.uint8)[plane :: flat.itemsize].tobytes()))
            parts.append(compressor.flush(zlib.Z_BLOCK))  # each plane gets a Huffman code
    data = b"".join([*parts, compressor.flush()])
    n_bytes = sum(array.nbytes for array in stored.values())
    return listed, data.ljust(math.ceil(n_bytes / MAX_EXPANSION), b"\0")


def unpack(listed: Any, data: np.ndarray) -> Arrays:
    """Raises LookupError, TypeError or ValueError unless `listed` describes the data."""
    entries, arrays = list(_checked(listed)), {}
    n_bytes = sum(math.prod(shape) * dtype.itemsize for _, dtype, shape, _ in entries)
    n_stored = sum(math.prod(shape) * len(planes) for _, _, shape, planes in entries)
    if n_stored > n_bytes or n_bytes > MAX_EXPANSION * len(data):
        raise ValueError(n_bytes)
    stream, start = _decompress(data, n_stored), 0
    for name, dtype, shape, planes in entries:
        size = math.prod(shape)
        elements = np.zeros((size, dtype.itemsize), np.uint8)
        for plane in planes:
            elements[:, range(dtype.itemsize).index(plane)] = stream[start : start + size]
            start += size
        arrays[name] = elements.view(dtype).reshape(shape)
    return _with_nodes_for_columns(arrays)


def unpack_format_1(listed: Any, data: np.ndarray) -> Arrays:
    """It has the arrays as they are in memory, each padded with zeros."""
    arrays, start = {}, 0
    for name, dtype, shape in _checked(listed):
        n_bytes = math.prod(shape) * dtype.itemsize
        arrays[name] = data[start : start + n_bytes].view(dtype).reshape(shape)
        start += n_bytes + -n_bytes % _FORMAT_1_ALIGNMENT
    if start != len(data):
        raise ValueError(start)
    return arrays


def _checked(listed: Any) -> Iterator[tuple[Any, ...]]:
    names = set()
    for name, type_name, shape, *rest in listed:
        is_shape = len(shape) <= 8 and all(type(size) is int and size >= 0 for size in shape)
        if type(name) is not str or name in names or not is_shape:
            raise ValueError(name)
        names.add(name)
        yield name, ARRAY_TYPES[type_name], shape, *rest


def _decompress(data: np.ndarray, size: int) -> np.ndarray:
    decompressor = zlib.decompressobj()
    try:
        stream = decompressor.decompress(data.data, size + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    if len(stream) != size or not decompressor.eof:
        raise ValueError(size)
    return np.frombuffer(stream, np.uint8)


def _with_columns_for_nodes(arrays: Arrays) -> Arrays:
    """A forest is any pair of arrays named `<prefix>nodes` and `<prefix>values`."""
    stored = dict(arrays)
    for name, nodes in arrays.items():
        if nodes.dtype == NODE and name.endswith("nodes"):
            prefix = name.removesuffix("nodes")
            stored |= {f"{name}/{n}": column for n, column in to_columns(stored.pop(name)).items()}
            values, is_split = stored[f"{prefix}values"], stored[prefix + _IS_SPLIT]
            are_zero = not np.frombuffer(values.compress(is_split, axis=0), np.uint8).any()
            if are_zero and 2 * np.count_nonzero(is_split) <= len(nodes):
                stored[prefix + _LEAF_VALUES] = values.compress(~is_split, axis=0)
                del stored[f"{prefix}values"]
    return stored


def _with_nodes_for_columns(stored: Arrays) -> Arrays:
    arrays = dict(stored)
    for prefix in (name.removesuffix(_IS_SPLIT) for name in stored if name.endswith(_IS_SPLIT)):
        start = f"{prefix}nodes/"
        columns = {n.removeprefix(start): arrays.pop(n) for n in stored if n.startswith(start)}
        arrays[f"{prefix}nodes"] = nodes = from_columns(columns)
        if (of_leaves := stored.get(prefix + _LEAF_VALUES)) is not None:
            leaves = np.flatnonzero(~columns["is_split"])
            if len(of_leaves) != len(leaves) or len(nodes) > 2 * len(leaves):
                raise ValueError(prefix)
            values = np.zeros((len(nodes), *of_leaves.shape[1:]), of_leaves.dtype)
            values[leaves] = of_leaves
            arrays[f"{prefix}values"] = values
    return arrays
