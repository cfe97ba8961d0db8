"""Predicting a few rows in one compiled call, since call overhead dominates their cost."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from stagewise.inference.links import IDENTITY, LOGISTIC, respond
from stagewise.inference.trees.traversal import LANES, Traversal, make_descend
from stagewise.model.forest import LEAF, Forest
from stagewise.runtime.compiling import brief_kernel, inlined
from stagewise.runtime.lookups import stack_array, struct_at
from stagewise.runtime.simd import convert, load, store, where
from stagewise.runtime.structs import Struct

_UNROLL = 20  # trees traversed together in one unrolled loop
_TREES_AT_ONCE = LANES - LANES % _UNROLL
_MAX_COPIED, _COPY_LANES = 1024, 8
_CELLS = 2 * _MAX_COPIED


class RowModel(Struct):
    traversal: Traversal
    roots: np.ndarray  # padded to a multiple of _UNROLL
    numeric: np.ndarray  # see `_numeric_nodes`
    values: np.ndarray
    outputs: np.ndarray
    baseline: np.ndarray
    n_features: int
    link: int
    link_scale: float


def bind_row_kernel(
    forest: Forest,
    traversal: Traversal,
    n_features: int,
    link: int,
    link_scale: float,
    dtype: np.dtype,
) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function of a matrix of `dtype` and a flat array, which it fills with the responses.

    It bypasses Numba's dispatcher, so argument types are not checked. Any memory layout works, but
    the caller must guarantee the number of axes and the dtype.
    """
    model = RowModel(
        traversal=traversal,
        roots=np.pad(traversal.roots, (0, _UNROLL)),
        numeric=_numeric_nodes(forest, traversal, n_features),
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
    # Numba never reads a TypeRef argument, so passing the model there keeps it alive for free.
    return functools.partial(entry, model, model._address)


def _numeric_nodes(forest: Forest, traversal: Traversal, n_features: int) -> np.ndarray:
    """Nodes that read the cells of `_copy_twice`, or none if that would not do for the forest."""
    nodes = forest.nodes
    if n_features > _MAX_COPIED or nodes["set_size"].any():
        return traversal.compact[:0]
    numeric = traversal.compact.copy()
    numeric["feature"][(nodes["missing_left"] != 0) | (nodes["feature"] == LEAF)] += n_features
    return numeric


def with_score_per_tree(forest: Forest) -> Forest:
    """The forest whose scores are the values that these trees give."""
    nodes = forest.nodes.copy()
    nodes["output"] = np.arange(forest.n_trees).repeat(np.diff(forest.tree_starts))
    return replace(forest, nodes=nodes, baseline=np.full(forest.n_trees, -0.0))  # adds nothing


@inlined
def _read_row(matrix: np.ndarray, row: int, lane: int, feature: int) -> float:
    return np.float64(matrix[np.uint64(row), feature])


_descend_trees = make_descend(_read_row)


@brief_kernel
def _respond_to_rows(kind: Any, address: int, matrix: np.ndarray, responses: np.ndarray) -> None:
    model = struct_at(address, kind)
    if matrix.shape[1] != model.n_features:
        raise ValueError("The rows do not have as many columns as the model takes.")
    plan, roots, baseline = model.traversal, model.roots, model.baseline
    n_trees, n_outputs = len(plan.roots), len(baseline)
    nodes, cells = stack_array(LANES, np.uint32), stack_array(_CELLS, np.float64)
    width = 2 if model.link == LOGISTIC else n_outputs
    levels_done = plan.fixed_levels if len(model.numeric) else 0
    for row in range(len(matrix)):
        scores = responses[row * width : (row + 1) * width]
        for output in range(n_outputs):
            scores[output] = baseline[output]
        if levels_done:
            _copy_twice(matrix, row, cells)
        for first in range(0, n_trees, _TREES_AT_ONCE):
            n_lanes = min(_TREES_AT_ONCE, n_trees - first)
            for lane in range(0, n_lanes, _UNROLL):
                _descend_numeric(
                    model.numeric, roots, first + lane, levels_done, cells, nodes, lane
                )
            _descend_trees(plan, nodes, n_lanes, plan.fixed_levels - levels_done, matrix, row)
            _add_leaves(model, nodes, n_lanes, scores)
        if model.link != IDENTITY:
            respond(model.link, model.link_scale, n_outputs, scores, scores)


@inlined
def _copy_twice(matrix: np.ndarray, row: int, cells: np.ndarray) -> None:
    """A missing value goes right at any threshold in the first copy, and left in the second."""
    is_contiguous, second = matrix.strides[1] == matrix.itemsize, cells[matrix.shape[1] :]
    n_vectors = matrix.shape[1] // _COPY_LANES * is_contiguous
    for number in range(n_vectors):
        vector = convert(load(matrix, (row, number * _COPY_LANES), _COPY_LANES), np.float64)
        store(cells, number * _COPY_LANES, vector)
        store(second, number * _COPY_LANES, where(vector == vector, vector, -np.inf))
    for column in range(np.uint64(n_vectors * _COPY_LANES), np.uint64(matrix.shape[1])):
        cells[column] = value = _read_row(matrix, row, 0, column)
        second[column] = value if value == value else -np.inf


@inlined
def _descend_numeric(
    compact: np.ndarray,
    roots: np.ndarray,
    first_tree: int,
    levels: int,
    cells: np.ndarray,
    nodes: np.ndarray,
    first_lane: int,
) -> None:
    """Descend _UNROLL trees by `levels`, with no test for missing values or categories."""
    current = stack_array(_UNROLL, np.uint32)
    for tree in range(_UNROLL):
        current[tree] = roots[np.uint64(first_tree + tree)]
    for _ in range(levels):
        for tree in range(_UNROLL):
            node = compact[current[tree]]
            current[tree] = node["left"] + (not cells[node["feature"]] <= node["threshold"])
    for tree in range(_UNROLL):
        nodes[np.uint64(first_lane + tree)] = current[tree]


@inlined
def _add_leaves(model: RowModel, nodes: np.ndarray, n_lanes: int, scores: np.ndarray) -> None:
    values, outputs = model.values, model.outputs
    if len(model.baseline) == 1:
        total = scores[0]
        for lane in range(n_lanes):
            total += values[nodes[lane], 0]
        scores[0] = total
    else:
        for lane in range(n_lanes):
            leaf = nodes[lane]
            first = outputs[leaf]
            for output in range(values.shape[1]):
                scores[np.uint64(first + output)] += values[leaf, output]
