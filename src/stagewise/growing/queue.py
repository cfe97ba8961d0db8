"""Best-first growth, a batch at a time.

The tree is exactly the one that splitting the best leaf, again and again, would give. But leaves
that look likely to get their turn are divided ahead of it, together. If the turn never comes,
the division is ignored.
"""

import numpy as np

from stagewise.backends.draft import BATCH, Draft
from stagewise.formulas.draws import mix
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.structs import Struct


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
def plant_root(queue: Queue, draft: Draft, key: int) -> None:
    queue.size, queue.splits_left = 0, queue.max_splits
    draft.n_nodes = draft.batch_size = 0
    _add_node(draft, 0, key, queue.max_depth)


@subroutine
def choose_batch(queue: Queue, draft: Draft) -> int:
    """Accept the divisions whose turn has come, and choose the next. Return how many."""
    if not draft.batch_size:
        _push(queue, draft, 0)
    for position in range(draft.batch_size if queue.splits_all else 0):
        _accept(queue, draft, draft.batch[position])
    while queue.size and queue.splits_left and draft.nodes[queue.heap[0]].left:
        _accept(queue, draft, _pop(queue, draft))

    n_likely = queue.size if queue.splits_all else min(queue.size, (2 * queue.splits_left + 2) // 3)
    n_seen = draft.batch_size = 0
    while n_seen < n_likely and draft.batch_size < BATCH:
        number = queue.seen[n_seen] = _pop(queue, draft)
        node, n_seen = draft.nodes[number], n_seen + 1
        if node.gain < draft.nodes[queue.seen[0]].gain * queue.least_share:
            break
        if not node.left:
            node.left, draft.batch[draft.batch_size] = draft.n_nodes, number
            draft.batch_size += 1
            for side in range(2):
                levels_left = node.levels_left - 1 if queue.splits_left > 1 else 0
                _add_node(draft, number, mix(node.key, side), levels_left)
    for position in range(0 if queue.splits_all else n_seen):
        _push(queue, draft, queue.seen[position])
    return draft.batch_size


@subroutine
def _add_node(draft: Draft, parent: int, key: int, levels_left: int) -> None:
    node = draft.nodes[draft.n_nodes]
    node.key, node.levels_left, node.gain, node.left, node.is_split = key, levels_left, 0.0, 0, 0
    node.parent = parent
    draft.n_nodes += 1


@subroutine
def _accept(queue: Queue, draft: Draft, number: int) -> None:
    draft.nodes[number].is_split = 1
    queue.splits_left -= 1
    for side in range(2):
        _push(queue, draft, draft.nodes[number].left + side)


@inlined
def _precedes(draft: Draft, first: int, second: int) -> bool:
    """Ties go by key, since a node's number depends on what was divided ahead of its turn."""
    node, other = draft.nodes[first], draft.nodes[second]
    return node.gain > other.gain or (node.gain == other.gain and node.key < other.key)


@subroutine
def _push(queue: Queue, draft: Draft, number: int) -> None:
    if draft.nodes[number].gain > 0:
        heap, place = queue.heap, queue.size
        while place and _precedes(draft, number, heap[(place - 1) >> 1]):
            heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
        heap[place] = number
        queue.size += 1


@subroutine
def _pop(queue: Queue, draft: Draft) -> int:
    queue.size -= 1
    heap, place = queue.heap, 0
    best, last = heap[0], heap[queue.size]
    while 2 * place + 1 < queue.size:
        child = 2 * place + 1
        child += child + 1 < queue.size and _precedes(draft, heap[child + 1], heap[child])
        if _precedes(draft, last, heap[child]):
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return best
