"""Responses for a few rows in one call, where the cost of calling is most of the cost."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from stagewise.inference.trees.links import IDENTITY, LOGISTIC, respond
from stagewise.inference.trees.walking import LANES, Walk, descent
from stagewise.model.forest import Forest
from stagewise.runtime.compiling import brief_kernel, inlined
from stagewise.runtime.lookups import count_leading, stack_array, struct_at
from stagewise.runtime.simd import convert, load, splat, store
from stagewise.runtime.structs import Struct

_PACK = 20  # trees whose steps are written out side by side
_TREES_AT_ONCE = LANES - LANES % _PACK
_MAX_COPIED, _COPY_LANES = 1024, 8


class RowModel(Struct):
    walk: Walk
    roots: np.ndarray  # padded to whole packs
    may_race: bool
    values: np.ndarray
    outputs: np.ndarray
    baseline: np.ndarray
    n_features: int
    link: int
    link_scale: float


def bind_row_kernel(
    forest: Forest, walk: Walk, n_features: int, link: int, link_scale: float, dtype: np.dtype
) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function of a matrix of `dtype` and a flat array, which it fills with the responses.

    It is the compiled code itself, so nothing looks at the types: any layout will do, but the
    caller must see to the number of axes and the dtype.
    """
    model = RowModel(
        walk=walk,
        roots=np.pad(walk.roots, (0, _PACK)),
        may_race=n_features <= _MAX_COPIED and not forest.nodes["set_size"].any(),
        values=np.ascontiguousarray(forest.values),
        outputs=forest.nodes["output"].astype(np.uint32),
        baseline=np.ascontiguousarray(forest.baseline),
        n_features=n_features,
        link=link,
        link_scale=link_scale,
    )
    matrix = numba.types.Array(numba.from_dtype(dtype), 2, "A", readonly=True, aligned=False)
    dispatcher: Any = _respond_to_rows
    kind = numba.types.TypeRef(numba.typeof(model))
    entry = dispatcher.compile((kind, numba.int64, matrix, numba.float64[::1]))
    # A type's place in a call is never read, so the model can sit there and be kept alive.
    return functools.partial(entry, model, model._address)


@inlined
def _read_row(matrix: np.ndarray, row: int, lane: int, feature: int) -> float:
    return np.float64(matrix[np.uint64(row), feature])


_descend_trees = descent(_read_row)


@brief_kernel
def _respond_to_rows(kind: Any, address: int, matrix: np.ndarray, responses: np.ndarray) -> None:
    model = struct_at(address, kind)
    if matrix.shape[1] != model.n_features:
        raise ValueError("The rows do not have as many columns as the model takes.")
    walk, roots, baseline = model.walk, model.roots, model.baseline
    n_trees, n_outputs = len(walk.roots), len(baseline)
    at, cells = stack_array(LANES, np.uint32), stack_array(_MAX_COPIED, np.float64)
    width = 2 if model.link == LOGISTIC else n_outputs
    for row in range(len(matrix)):
        scores = responses[row * width : (row + 1) * width]
        for output in range(n_outputs):
            scores[output] = baseline[output]
        is_plain = model.may_race and _copy_unless_missing(matrix, row, cells)
        levels_raced = walk.shared_levels * is_plain
        for first in range(0, n_trees, _TREES_AT_ONCE):
            n_lanes = min(_TREES_AT_ONCE, n_trees - first)
            for lane in range(0, n_lanes, _PACK):
                _race(walk.steps, roots, first + lane, levels_raced, cells, at, lane)
            _descend_trees(walk, at, n_lanes, walk.shared_levels - levels_raced, matrix, row)
            _add_leaves(model, at, n_lanes, scores)
        if model.link != IDENTITY:
            respond(model.link, model.link_scale, n_outputs, scores, scores)


@inlined
def _copy_unless_missing(matrix: np.ndarray, row: int, cells: np.ndarray) -> bool:
    is_contiguous, are_present = matrix.strides[1] == matrix.itemsize, splat(True, _COPY_LANES)
    n_vectors = matrix.shape[1] // _COPY_LANES * is_contiguous
    for number in range(n_vectors):
        vector = load(matrix, (row, number * _COPY_LANES), _COPY_LANES)
        are_present &= vector == vector
        store(cells, number * _COPY_LANES, convert(vector, np.float64))
    is_whole = count_leading(are_present) == _COPY_LANES
    for column in range(np.uint64(n_vectors * _COPY_LANES), np.uint64(matrix.shape[1])):
        cells[column] = value = _read_row(matrix, row, 0, column)
        if value != value:
            return False
    return is_whole


@inlined
def _race(
    steps: np.ndarray,
    roots: np.ndarray,
    first_tree: int,
    levels: int,
    cells: np.ndarray,
    at: np.ndarray,
    first_lane: int,
) -> None:
    """Take a pack of trees down some levels, with no missing value or category to test for."""
    pack = stack_array(_PACK, np.uint32)
    for tree in range(_PACK):
        pack[tree] = roots[np.uint64(first_tree + tree)]
    for _ in range(levels):
        for tree in range(_PACK):
            step = steps[pack[tree]]
            pack[tree] = step["left"] + (not cells[step["feature"]] <= step["threshold"])
    for tree in range(_PACK):
        at[np.uint64(first_lane + tree)] = pack[tree]


@inlined
def _add_leaves(model: RowModel, at: np.ndarray, n_lanes: int, scores: np.ndarray) -> None:
    values, outputs = model.values, model.outputs
    if len(model.baseline) == 1:
        total = scores[0]
        for lane in range(n_lanes):
            total += values[at[lane], 0]
        scores[0] = total
    else:
        for lane in range(n_lanes):
            leaf = at[lane]
            first = outputs[leaf]
            for output in range(values.shape[1]):
                scores[np.uint64(first + output)] += values[leaf, output]
