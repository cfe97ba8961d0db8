"""Best-first growth, a batch at a time.

The tree is exactly the one that splitting the best leaf, again and again, would give. But leaves
that look likely to get their turn are divided ahead of it, together. If the turn never comes,
the division is ignored.
"""

import numpy as np

from stagewise.formulas.draws import mix
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.structs import Struct
from stagewise.tree.growing import BATCH, GrowingTree


class Queue(Struct):
    heap: np.ndarray  # the tree's leaves that have a split, best first
    seen: np.ndarray  # the top of the heap, while a batch is chosen
    least_share: float  # of the best gain, for a leaf to be divided ahead of its turn
    max_depth: int
    max_splits: int
    splits_all: bool  # the leaves cannot run out, so order does not matter
    size: int = 0
    splits_left: int = 0


@subroutine
def plant_root(queue: Queue, growing: GrowingTree, key: int) -> None:
    queue.size, queue.splits_left = 0, queue.max_splits
    growing.n_nodes = growing.batch_size = 0
    _add_node(growing, 0, key, queue.max_depth)


@subroutine
def choose_batch(queue: Queue, growing: GrowingTree) -> int:
    """Accept the divisions whose turn has come, and choose the next. Return how many."""
    if not growing.batch_size:
        _push(queue, growing, 0)
    for position in range(growing.batch_size if queue.splits_all else 0):
        _accept(queue, growing, growing.batch[position])
    while queue.size and queue.splits_left and growing.nodes[queue.heap[0]].left:
        _accept(queue, growing, _pop(queue, growing))

    n_likely = queue.size if queue.splits_all else min(queue.size, (2 * queue.splits_left + 2) // 3)
    n_seen = growing.batch_size = 0
    while n_seen < n_likely and growing.batch_size < BATCH:
        number = queue.seen[n_seen] = _pop(queue, growing)
        node, n_seen = growing.nodes[number], n_seen + 1
        if node.gain < growing.nodes[queue.seen[0]].gain * queue.least_share:
            break
        if not node.left:
            node.left, growing.batch[growing.batch_size] = growing.n_nodes, number
            growing.batch_size += 1
            for side in range(2):
                levels_left = node.levels_left - 1 if queue.splits_left > 1 else 0
                _add_node(growing, number, mix(node.key, side), levels_left)
    for position in range(0 if queue.splits_all else n_seen):
        _push(queue, growing, queue.seen[position])
    return growing.batch_size


@subroutine
def _add_node(growing: GrowingTree, parent: int, key: int, levels_left: int) -> None:
    node = growing.nodes[growing.n_nodes]
    node.key, node.levels_left, node.gain, node.left, node.is_split = key, levels_left, 0.0, 0, 0
    node.parent = parent
    growing.n_nodes += 1


@subroutine
def _accept(queue: Queue, growing: GrowingTree, number: int) -> None:
    growing.nodes[number].is_split = 1
    queue.splits_left -= 1
    for side in range(2):
        _push(queue, growing, growing.nodes[number].left + side)


@inlined
def _precedes(growing: GrowingTree, first: int, second: int) -> bool:
    """Ties go by key, since a node's number depends on what was divided ahead of its turn."""
    node, other = growing.nodes[first], growing.nodes[second]
    return node.gain > other.gain or (node.gain == other.gain and node.key < other.key)


@subroutine
def _push(queue: Queue, growing: GrowingTree, number: int) -> None:
    if growing.nodes[number].gain > 0:
        heap, place = queue.heap, queue.size
        while place and _precedes(growing, number, heap[(place - 1) >> 1]):
            heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
        heap[place] = number
        queue.size += 1


@subroutine
def _pop(queue: Queue, growing: GrowingTree) -> int:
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
