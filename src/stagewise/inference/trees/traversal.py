"""Following rows down trees. Many lanes are interleaved, to hide memory latency."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.formulas.routing import goes_left
from stagewise.inference.columns import ADDRESS, CELL_TYPE, STRIDE, read_cell
from stagewise.inference.trees.blocks import BLOCK_ROWS
from stagewise.model.forest import LEAF, Forest
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.lookups import stack_array
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import parallel

LANES = 128  # pairs of a row and a tree in progress at once
_MAX_FIXED_LEVELS = 8

# A node in 16 bytes. A leaf leads to itself. A categorical split has a threshold of NaN, so that
# one test sends both it and a missing value to the slow path.
_COMPACT_NODE = np.dtype([("threshold", "f8"), ("feature", "u4"), ("left", "u4")], align=True)


class Traversal(Struct):
    compact: np.ndarray
    roots: np.ndarray
    nodes: np.ndarray
    category_sets: np.ndarray
    fixed_levels: int  # every lane descends this far without testing for a leaf
    goes_deeper: bool


def plan_traversal(forest: Forest) -> Traversal:
    nodes, roots = np.ascontiguousarray(forest.nodes), forest.tree_starts[:-1]
    is_leaf = nodes["feature"] == LEAF
    lefts = roots.repeat(np.diff(forest.tree_starts)) + nodes["left"]
    compact = np.empty(len(nodes), _COMPACT_NODE)
    compact["feature"] = np.maximum(nodes["feature"], 0)
    compact["left"] = np.where(is_leaf, np.arange(len(nodes)), lefts)
    compact["threshold"] = np.select(
        [is_leaf, nodes["set_size"] > 0], [np.inf, np.nan], nodes["threshold"]
    )
    levels, splits = 0, roots[~is_leaf[roots]]
    while len(splits) and levels < _MAX_FIXED_LEVELS:
        children = np.concatenate([lefts[splits], lefts[splits] + 1])
        levels, splits = levels + 1, children[~is_leaf[children]]
    return Traversal(
        compact=compact,
        roots=roots.astype(np.uint32),
        nodes=nodes,
        category_sets=np.ascontiguousarray(forest.category_sets),
        fixed_levels=levels,
        goes_deeper=len(splits) > 0,
    )


def make_descend(read: Callable[..., float]) -> Callable[..., None]:
    """A subroutine that moves each of the `current` nodes on to the leaf that its lane reaches.

    `read(data, row, lane, feature)` gives the lane's value of a feature. `levels` is how many of
    the fixed levels are still to go.
    """

    @inlined
    def advance(
        plan: Traversal, compact: np.ndarray, node: int, data: Any, row: int, lane: int
    ) -> Any:
        split = compact[node]
        value = read(data, row, lane, split["feature"])
        if np.isnan(value) | np.isnan(split["threshold"]):
            return np.uint32(split["left"] + _turns_right(plan, node, value))
        return np.uint32(split["left"] + (value > split["threshold"]))

    @inlined
    def descend(
        plan: Traversal, current: np.ndarray, n_lanes: int, levels: int, data: Any, row: int
    ) -> None:
        compact = plan.compact
        for _ in range(levels):
            for lane in range(n_lanes):
                current[lane] = advance(plan, compact, current[lane], data, row, lane)
        moving = stack_array(LANES, np.uint32)
        n_moving = n_lanes if plan.goes_deeper else 0
        for lane in range(n_moving):
            moving[lane] = lane
        while n_moving:
            n_moved = 0
            for index in range(n_moving):
                moved = moving[index]
                node = current[moved]
                current[moved] = reached = advance(plan, compact, node, data, row, moved)
                moving[np.uint64(n_moved)] = moved
                n_moved += reached != node
            n_moving = n_moved

    return descend


@subroutine
def _turns_right(plan: Traversal, number: int, value: float) -> bool:
    node = plan.nodes[number]
    return node["feature"] != LEAF and not goes_left(node, value, plan.category_sets)


@inlined
def _read_lane(directory: np.ndarray, row: int, lane: int, feature: int) -> float:
    address = directory[feature, ADDRESS] + (row + lane) * directory[feature, STRIDE]
    return read_cell(address, directory[feature, CELL_TYPE])


_descend_rows = make_descend(_read_lane)


@parallel
def traverse_dense(
    block: int,
    thread: int,
    plan: Traversal,
    directory: np.ndarray,
    node_numbers: np.ndarray,
    start: int,
    stop: int,
    first_tree: int,
    leaves: np.ndarray,
) -> None:
    current = stack_array(LANES, np.uint32)
    for offset in range(0, leaves.shape[1], LANES):
        row = start + block * BLOCK_ROWS + offset % BLOCK_ROWS
        for lane in range(LANES):
            current[lane] = plan.roots[first_tree + offset // BLOCK_ROWS]
        n_lanes = max(0, min(LANES, stop - row))
        _descend_rows(plan, current, n_lanes, plan.fixed_levels, directory, row)
        for lane in range(LANES):
            leaves[block, offset + lane] = node_numbers[current[lane]]
