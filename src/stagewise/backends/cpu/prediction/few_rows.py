"""Responses for a few rows in one call, where the cost of calling is most of the cost."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from stagewise.backends.cpu.prediction.links import IDENTITY, LOGISTIC, respond
from stagewise.backends.cpu.prediction.walking import LANES, Walk, descent
from stagewise.model.forest import Forest
from stagewise.runtime.compiling import brief_kernel, inlined
from stagewise.runtime.lookups import stack_array
from stagewise.runtime.structs import Struct


class RowModel(Struct):
    walk: Walk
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
        values=np.ascontiguousarray(forest.values),
        outputs=forest.nodes["output"].astype(np.uint32),
        baseline=np.ascontiguousarray(forest.baseline),
        n_features=n_features,
        link=link,
        link_scale=link_scale,
    )
    matrix = numba.types.Array(numba.from_dtype(dtype), 2, "A", readonly=True, aligned=False)
    dispatcher: Any = _respond_to_rows
    entry = dispatcher.compile((numba.typeof(model), matrix, numba.float64[::1]))
    return functools.partial(entry, model)


@inlined
def _read_row(matrix: np.ndarray, row: int, lane: int, feature: int) -> float:
    return np.float64(matrix[np.uint64(row), feature])


_descend_trees = descent(_read_row)


@brief_kernel
def _respond_to_rows(model: RowModel, matrix: np.ndarray, responses: np.ndarray) -> None:
    if matrix.shape[1] != model.n_features:
        raise ValueError("The rows do not have as many columns as the model takes.")
    walk, baseline, at = model.walk, model.baseline, stack_array(LANES, np.uint32)
    roots, n_outputs = walk.roots, len(baseline)
    width = 2 if model.link == LOGISTIC else n_outputs
    for row in range(len(matrix)):
        scores = responses[row * width : (row + 1) * width]
        for output in range(n_outputs):
            scores[output] = baseline[output]
        for first in range(0, len(roots), LANES):
            n_lanes = min(LANES, len(roots) - first)
            for lane in range(n_lanes):
                at[lane] = roots[np.uint64(first + lane)]
            _descend_trees(walk, at, n_lanes, matrix, row)
            _add_leaves(model, at, n_lanes, scores)
        if model.link != IDENTITY:
            respond(model.link, model.link_scale, n_outputs, scores, scores)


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
