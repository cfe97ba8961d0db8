"""Best-first (leaf-wise) growth, a batch of leaves at a time.

To expand a leaf is to partition its rows and search both children for splits. Leaves with nearly
the best gain are expanded together, ahead of their turn, which gives the threads more to do at
once. An expansion is accepted only when its leaf is the best one left. So the tree is exactly
the one that splitting one leaf at a time would give.
"""

import numpy as np

from stagewise.formulas.draws import mix
from stagewise.model.limits import MAX_DEPTH
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.structs import Struct
from stagewise.tree.growing import BATCH, GrowingTree, TreeSettings

_UNLIMITED = 2**31 - 1


class LeafQueue(Struct):
    heap: np.ndarray  # the tree's leaves that have a split, best first
    popped: np.ndarray  # the top of the heap, while a batch is chosen
    min_gain_ratio: float  # to the best gain, for a leaf to be expanded ahead of its turn
    max_depth: int
    max_splits: int
    splits_all: bool  # the limit on leaves cannot be reached, so order does not matter
    size: int = 0
    splits_left: int = 0


def new_queue(settings: TreeSettings, n_rows: int, large_batches: bool) -> LeafQueue:
    """The grower resizes its arrays."""
    max_depth = min(settings.max_depth or MAX_DEPTH, MAX_DEPTH)
    max_leaves = min(settings.max_leaf_nodes or _UNLIMITED, _UNLIMITED)
    splits_all = max_leaves >= min(2 ** min(max_depth, 31), n_rows)
    return LeafQueue(
        heap=np.empty(0, np.int64),
        popped=np.empty(0, np.int64),
        min_gain_ratio=0.0 if splits_all or large_batches else 0.7,
        max_depth=max_depth,
        max_splits=max_leaves - 1,
        splits_all=splits_all,
    )


@subroutine
def add_root(queue: LeafQueue, growing: GrowingTree, key: int) -> None:
    queue.size, queue.splits_left = 0, queue.max_splits
    growing.n_nodes = growing.batch_size = 0
    _add_node(growing, 0, key, queue.max_depth)


@subroutine
def choose_batch(queue: LeafQueue, growing: GrowingTree) -> int:
    """Accept the expansions whose turn has come, fill the next batch, and return its size."""
    if not growing.batch_size:
        _push(queue, growing, 0)
    if queue.splits_all:
        for position in range(growing.batch_size):
            _accept(queue, growing, growing.batch[position])
    while queue.size and queue.splits_left and growing.nodes[queue.heap[0]].left:
        _accept(queue, growing, _pop(queue, growing))

    n_likely = queue.size if queue.splits_all else min(queue.size, (2 * queue.splits_left + 2) // 3)
    n_popped = growing.batch_size = 0
    while n_popped < n_likely and growing.batch_size < BATCH:
        number = queue.popped[n_popped] = _pop(queue, growing)
        node, n_popped = growing.nodes[number], n_popped + 1
        if node.gain < growing.nodes[queue.popped[0]].gain * queue.min_gain_ratio:
            break
        if not node.left:
            node.left, growing.batch[growing.batch_size] = growing.n_nodes, number
            growing.batch_size += 1
            for side in range(2):
                levels_left = node.levels_left - 1 if queue.splits_left > 1 else 0
                _add_node(growing, number, mix(node.key, side), levels_left)
    if not queue.splits_all:
        for position in range(n_popped):
            _push(queue, growing, queue.popped[position])
    return growing.batch_size


@subroutine
def _add_node(growing: GrowingTree, parent: int, key: int, levels_left: int) -> None:
    node = growing.nodes[growing.n_nodes]
    node.key, node.levels_left, node.gain, node.left, node.is_split = key, levels_left, 0.0, 0, 0
    node.parent = parent
    growing.n_nodes += 1


@subroutine
def _accept(queue: LeafQueue, growing: GrowingTree, number: int) -> None:
    growing.nodes[number].is_split = 1
    queue.splits_left -= 1
    for side in range(2):
        _push(queue, growing, growing.nodes[number].left + side)


@inlined
def _precedes(growing: GrowingTree, first: int, second: int) -> bool:
    """Ties go by key, since a node's number depends on what was expanded ahead of its turn."""
    node, other = growing.nodes[first], growing.nodes[second]
    return node.gain > other.gain or (node.gain == other.gain and node.key < other.key)


@subroutine
def _push(queue: LeafQueue, growing: GrowingTree, number: int) -> None:
    if growing.nodes[number].gain > 0:
        heap, place = queue.heap, queue.size
        while place and _precedes(growing, number, heap[(place - 1) >> 1]):
            heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
        heap[place] = number
        queue.size += 1


@subroutine
def _pop(queue: LeafQueue, growing: GrowingTree) -> int:
    queue.size -= 1
    heap, place = queue.heap, 0
    best, last = heap[0], heap[queue.size]
    while 2 * place + 1 < queue.size:
        child = 2 * place + 1
        child += child + 1 < queue.size and _precedes(growing, heap[child + 1], heap[child])
        if _precedes(growing, last, heap[child]):
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return best
