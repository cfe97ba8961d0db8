"""Following rows down trees. Many walks take turns, so that none waits for its own loads."""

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

LANES = 128  # walks under way at once
_MAX_SHARED_LEVELS = 8

# A node in a quarter of a cache line. A leaf leads to itself. A split on categories has a threshold
# of NaN, so that one test sends both it and a missing value to the general rule.
_STEP = np.dtype([("threshold", "f8"), ("feature", "u4"), ("left", "u4")], align=True)


class Walk(Struct):
    steps: np.ndarray
    roots: np.ndarray
    nodes: np.ndarray
    category_sets: np.ndarray
    shared_levels: int  # every walk takes this many steps, untested for having arrived
    goes_deeper: bool


def plan_walk(forest: Forest) -> Walk:
    nodes, roots = np.ascontiguousarray(forest.nodes), forest.tree_starts[:-1]
    is_leaf = nodes["feature"] == LEAF
    lefts = roots.repeat(np.diff(forest.tree_starts)) + nodes["left"]
    steps = np.empty(len(nodes), _STEP)
    steps["feature"] = np.maximum(nodes["feature"], 0)
    steps["left"] = np.where(is_leaf, np.arange(len(nodes)), lefts)
    steps["threshold"] = np.select(
        [is_leaf, nodes["set_size"] > 0], [np.inf, np.nan], nodes["threshold"]
    )
    levels, splits = 0, roots[~is_leaf[roots]]
    while len(splits) and levels < _MAX_SHARED_LEVELS:
        children = np.concatenate([lefts[splits], lefts[splits] + 1])
        levels, splits = levels + 1, children[~is_leaf[children]]
    return Walk(
        steps=steps,
        roots=roots.astype(np.uint32),
        nodes=nodes,
        category_sets=np.ascontiguousarray(forest.category_sets),
        shared_levels=levels,
        goes_deeper=len(splits) > 0,
    )


def descent(read: Callable[..., float]) -> Callable[..., None]:
    """A subroutine that moves each of the nodes `at` on to the leaf that its lane reaches.

    `read(cells, row, lane, feature)` gives the lane's value of a feature. `levels` is how many of
    the shared levels are still to go.
    """

    @inlined
    def advance(walk: Walk, steps: np.ndarray, node: int, cells: Any, row: int, lane: int) -> Any:
        step = steps[node]
        value = read(cells, row, lane, step["feature"])
        if np.isnan(value) | np.isnan(step["threshold"]):
            return np.uint32(step["left"] + _turns_right(walk, node, value))
        return np.uint32(step["left"] + (value > step["threshold"]))

    @inlined
    def descend(
        walk: Walk, at: np.ndarray, n_lanes: int, levels: int, cells: Any, row: int
    ) -> None:
        steps = walk.steps
        for _ in range(levels):
            for lane in range(n_lanes):
                at[lane] = advance(walk, steps, at[lane], cells, row, lane)
        moving, n_moving = stack_array(LANES, np.uint32), n_lanes * walk.goes_deeper
        for lane in range(n_moving):
            moving[lane] = lane
        while n_moving:
            n_moved = 0
            for turn in range(n_moving):
                mover = moving[turn]
                node = at[mover]
                at[mover] = reached = advance(walk, steps, node, cells, row, mover)
                moving[np.uint64(n_moved)] = mover
                n_moved += reached != node
            n_moving = n_moved

    return descend


@subroutine
def _turns_right(walk: Walk, number: int, value: float) -> bool:
    node = walk.nodes[number]
    return node["feature"] != LEAF and not goes_left(node, value, walk.category_sets)


@inlined
def _read_lane(directory: np.ndarray, row: int, lane: int, feature: int) -> float:
    address = directory[feature, ADDRESS] + (row + lane) * directory[feature, STRIDE]
    return read_cell(address, directory[feature, CELL_TYPE])


_descend_rows = descent(_read_lane)


@parallel
def walk_dense(
    block: int,
    thread: int,
    walk: Walk,
    directory: np.ndarray,
    node_numbers: np.ndarray,
    start: int,
    stop: int,
    first_tree: int,
    leaves: np.ndarray,
) -> None:
    at = stack_array(LANES, np.uint32)
    for place in range(0, leaves.shape[1], LANES):
        row = start + block * BLOCK_ROWS + place % BLOCK_ROWS
        for lane in range(LANES):
            at[lane] = walk.roots[first_tree + place // BLOCK_ROWS]
        _descend_rows(walk, at, max(0, min(LANES, stop - row)), walk.shared_levels, directory, row)
        for lane in range(LANES):
            leaves[block, place + lane] = node_numbers[at[lane]]
