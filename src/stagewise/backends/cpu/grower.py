"""Grows one tree from the rows' statistics. It never sees a loss."""

import numpy as np

from stagewise.backends.cpu.splitting.planning import Plan, record_best_splits
from stagewise.backends.cpu.workbench import Workbench, search_new_nodes
from stagewise.model.forest import NODE
from stagewise.model.limits import MAX_DEPTH
from stagewise.model.trees import Tree
from stagewise.runtime.compiling import kernel
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.freezing import freeze, record_weights
from stagewise.tree.growing import BATCH, GROWING_NODE, GrowingTree
from stagewise.tree.queue import Queue, choose_batch, plant_root

_UNLIMITED = 2**31 - 1
_LONG_TREE_CELLS = 10**8  # past this, Python gets a turn after each batch, to notice Ctrl-C


class Grower:
    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        settings, bins = bench.settings, bench.bins
        max_depth = min(settings.max_depth or MAX_DEPTH, MAX_DEPTH)
        max_leaves = min(settings.max_leaf_nodes or _UNLIMITED, _UNLIMITED)
        splits_all = max_leaves >= min(2 ** min(max_depth, 31), bench.n_train)
        self._set_words = -(-int(bins.n_bins[bins.is_category].max(initial=0)) // 8)
        self._growing = GrowingTree(
            nodes=np.empty(0, GROWING_NODE),
            category_sets=np.empty((0, self._set_words), np.uint8),
            batch=np.empty(BATCH, np.int64),
        )
        self._queue = Queue(
            heap=np.empty(0, np.int64),
            seen=np.empty(0, np.int64),
            # A batch that needs Python costs much the same whatever its size, so it is made large.
            least_share=0.0 if splits_all or bench.needs_python else 0.7,
            max_depth=max_depth,
            max_splits=max_leaves - 1,
            splits_all=splits_all,
        )
        self._make_room(4 * BATCH)
        self._pauses = (
            bench.needs_python or len(bench.statistics) * len(bins.n_bins) > _LONG_TREE_CELLS
        )

    def grow(self, key: int) -> tuple[Tree, np.ndarray]:
        """Return a tree with no values yet, and its leaves' sums (see `Workbench.visit_leaves`)."""
        bench, queue, growing = self.bench, self._queue, self._growing
        growing.n_nodes = 0
        bench.start_tree()
        while _grow(queue, growing, bench.plan, bench.pool, key, self._pauses):
            bench.finish_search(growing)
            if growing.n_nodes + 2 * BATCH > len(growing.nodes):
                self._make_room(2 * len(growing.nodes))

        n_splits = queue.max_splits - queue.splits_left
        nodes, drafted = np.zeros(2 * n_splits + 1, NODE), np.empty(2 * n_splits + 1, np.int64)
        words = np.empty(n_splits * self._set_words, np.uint8)
        n_words = freeze(growing, bench.bins, nodes, drafted, words)
        sums = bench.visit_leaves(drafted)
        record_weights(nodes, sums, bench.bins)
        return Tree(nodes, words[:n_words].copy(), np.zeros(len(nodes))), sums

    def _make_room(self, n_nodes: int) -> None:
        growing = self._growing
        growing.nodes = np.resize(growing.nodes, n_nodes)
        growing.category_sets = np.resize(growing.category_sets, (n_nodes, self._set_words))
        self._queue.heap = np.resize(self._queue.heap, n_nodes)
        self._queue.seen = np.empty(n_nodes, np.int64)
        self.bench.make_room(n_nodes)


@kernel
def _grow(
    queue: Queue, growing: GrowingTree, plan: Plan, pool: ThreadPool, key: int, pauses: bool
) -> bool:
    """Grow until the tree stands, or return True to be called again once Python has had a turn."""
    while True:
        if not growing.n_nodes:
            plant_root(queue, growing, key)
        else:
            record_best_splits(plan, growing)
            if not choose_batch(queue, growing):
                return False
        search_new_nodes(plan, growing, pool)
        if pauses or growing.n_nodes + 2 * BATCH > len(growing.nodes):
            return True
