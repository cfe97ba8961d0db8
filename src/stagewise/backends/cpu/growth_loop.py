"""The grower's loop. It starts with every row in the root, and repeats four steps:

1. Build histograms for the new nodes and search them for splits (see `splitting/__init__.py`).
2. Record each new node's best split.
3. Choose a batch of the leaves with the largest gains (`tree/queue.py`).
4. Partition their rows between their children (`partition.py`), which are the new nodes.

This loop is compiled. It returns to Python only for what compiled code cannot do: to enlarge its
arrays, to sum histograms across workers, to search sparse features, and to notice Ctrl-C.
"""

from stagewise.backends.cpu import partition
from stagewise.backends.cpu.splitting.dense import search_dense
from stagewise.backends.cpu.splitting.planning import Plan, record_splits
from stagewise.backends.cpu.splitting.search import rescale_search
from stagewise.runtime.compiling import inlined, kernel
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.growing import BATCH, GrowingTree
from stagewise.tree.queue import LeafQueue, add_root, choose_batch


@kernel
def advance(
    queue: LeafQueue, growing: GrowingTree, plan: Plan, pool: ThreadPool, key: int, pauses: bool
) -> bool:
    """Grow until the tree is complete, or return True to be called again after Python's part."""
    while True:
        if not growing.n_nodes:
            add_root(queue, growing, key)
        else:
            record_splits(plan, growing)
            if not choose_batch(queue, growing):
                return False
        _search_new_nodes(plan, growing, pool)
        if pauses or growing.n_nodes + 2 * BATCH > len(growing.nodes):
            return True


@inlined
def _search_new_nodes(plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    """Give the new nodes their rows, and search the dense features."""
    rows, search = plan.rows, plan.search
    if growing.batch_size:
        partition.tabulate_splits(rows, growing)
        partition.partition_rows(pool, len(rows.order), (rows, growing))
    else:
        if not len(plan.reduced):
            partition.fill_root(pool, len(rows.order), (rows,))
        rescale_search(search, rows.root_sums)
    search_dense(plan, growing, pool)
