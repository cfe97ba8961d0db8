"""Planning the histograms of a batch of new nodes, and recording their best splits.

Sibling subtraction: of two children only the smaller has its histogram built from rows. The
larger's is the parent's minus that one, so the histograms of nodes that may yet be split are kept
in a cache. If a parent's has been evicted, both children's are built.

A job is one histogram to build. Threads run it as tasks: one for each tile of columns, or, if the
node has many rows, one for each tile and part of the rows. The parts are then merged and scanned
by further tasks, each with a slice of a tile's columns. The workers of a distributed fit plan the
same jobs, build the histograms of their own rows, and sum them before the scan (`exchange.py`).
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import TILE_COLUMNS
from stagewise.backends.cpu.partition import RowPartition, count_in_bag
from stagewise.backends.cpu.splitting.eligibility import Eligibility, mark_eligible, new_eligibility
from stagewise.backends.cpu.splitting.histograms import Scratch, new_scratch
from stagewise.backends.cpu.splitting.search import SLOTS, SplitSearch, beats
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.scalars import int64
from stagewise.runtime.shard import Shard
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.tree.growing import GrowingTree, TreeSettings

NONE = -1
_CACHE_BYTES, _LEAST_CACHE_BYTES, _LEAST_CACHED = 2**28, 2**22, 32
_TASKS_PER_THREAD = 12
_SLICES_PER_THREAD = 2
_LONG_SCAN = 2**15  # cells of a tile's histogram; threads with no task share a longer scan

# `sibling` gets its histogram by subtraction, or is NONE. A slot is NONE if there is no search.
# `first_partial` is NONE if the task that builds a histogram also scans it.
JOB = np.dtype(
    [(name, "i8") for name in ["node", "slot", "sibling", "sibling_slot"]]
    + [(name, "i8") for name in ["n_rows", "first_task", "n_parts", "first_partial"]]
)


class Plan(Struct):
    rows: RowPartition
    search: SplitSearch
    scratch: Scratch
    eligibility: Eligibility
    jobs: np.ndarray  # JOB
    slot_nodes: np.ndarray  # the node in each slot
    cache: np.ndarray  # histograms of nodes that may yet be split
    free: np.ndarray  # a stack of the unused places in the cache
    owners: np.ndarray  # the node in each place that is used
    partials: np.ndarray  # a histogram for each thread, and then those of parts of the rows
    merges: np.ndarray  # the job and the tile of each histogram that is built in parts
    first_bins: np.ndarray  # of each column, and one past the last
    first_features: np.ndarray  # likewise, as places in `dense_features`
    reduced: np.ndarray  # each job's histogram; empty unless the fit is distributed
    n_threads: int
    part_cost: float  # clearing, unpacking and merging a histogram takes as long as so many rows
    n_jobs: int = 0
    n_merges: int = 0
    n_slices: int = 0
    n_slots: int = 0
    n_free: int = 0
    root_count: int = 0  # in-bag rows on all workers


def new_plan(
    rows: RowPartition, search: SplitSearch, settings: TreeSettings, n_threads: int, shard: Shard
) -> Plan:
    """Workers must plan the same jobs, so the cache is sized by their mean number of rows."""
    table, n_channels, comm = rows.table, search.channels.count, shard.comm
    n_bins, tile_bins = table.columns["n_bins"].sum(), table.tiles["n_bins"].max(initial=0)
    size, table_bytes = 4 * n_channels * n_bins + 1024, comm.sum(table.codes.nbytes) // comm.size
    affordable = max(_LEAST_CACHED, max(table_bytes // 10, _LEAST_CACHE_BYTES) // size)
    most_leaves = settings.max_leaf_nodes or shard.n_rows
    n_cached = min(2 * most_leaves, affordable, _CACHE_BYTES // size)
    most_jobs = min(SLOTS, 2 * most_leaves, 2 ** min(int(settings.max_depth or SLOTS), SLOTS))
    n_columns, column_of_feature = len(table.columns), table.features["column"]
    part_cost = 2 * n_channels * max(n_bins, 1) / max(n_columns, 1)
    # Parts are cut at chunks, so there may be 2.5 for each of the size that was meant.
    most_work = max(table.n_rows * len(table.tiles), 1)
    most_parts = 2.5 * most_work / _part_size(most_work / n_threads, part_cost)
    n_partials = int(most_parts) + n_threads if n_threads > 1 else 0
    return Plan(
        rows=rows,
        search=search,
        scratch=new_scratch(rows, n_threads),
        jobs=np.empty(SLOTS, JOB),
        slot_nodes=np.empty(SLOTS, np.int64),
        cache=aligned_empty((n_cached, n_channels, n_bins + 16), np.int32),
        free=np.empty(n_cached, np.int64),
        owners=np.empty(n_cached, np.int64),
        partials=aligned_empty((n_partials + n_threads, n_channels, tile_bins + 16), np.int32),
        merges=np.empty((n_partials, 2), np.int64),
        first_bins=np.append(table.columns["first_bin"], n_bins),
        first_features=column_of_feature[table.dense_features].searchsorted(range(n_columns + 1)),
        reduced=np.zeros((most_jobs if comm.size > 1 else 0, n_channels, n_bins + 16), np.int32),
        n_threads=n_threads,
        part_cost=part_cost,
        eligibility=new_eligibility(settings, len(table.features)),
    )


@subroutine
def plan_search(plan: Plan, growing: GrowingTree, n_threads: int) -> int:
    """Plan the jobs for the new nodes, and return the number of tasks that build histograms."""
    plan.n_jobs = plan.n_slots = 0
    nodes = growing.nodes
    if not growing.batch_size:
        plan.n_free = len(plan.free)
        for place in range(plan.n_free):
            plan.free[place] = plan.n_free - 1 - place
        _add_job(plan, growing, 0, _assign_slot(plan, growing, 0, plan.root_count), NONE, NONE)
    for position in range(growing.batch_size):
        parent = nodes[growing.batch[position]]
        small, large = int64(parent.left), int64(parent.left + 1)
        small_slot = _assign_slot(plan, growing, small, parent.side_counts[0])
        large_slot = _assign_slot(plan, growing, large, parent.side_counts[1])
        if nodes[small].count > nodes[large].count:
            small, small_slot, large, large_slot = large, large_slot, small, small_slot
        if large_slot != NONE and parent.histogram != NONE:
            nodes[large].histogram, plan.owners[parent.histogram] = parent.histogram, large
            _add_job(plan, growing, small, small_slot, large, large_slot)
        else:
            _release(plan, parent)
            _add_job(plan, growing, small, small_slot, NONE, NONE)
            _add_job(plan, growing, large, large_slot, NONE, NONE)
    return _cut_into_tasks(plan, growing, n_threads)


@subroutine
def _assign_slot(plan: Plan, growing: GrowingTree, number: int, global_count: int) -> int:
    """Count a node's rows, and return its slot, or NONE if it cannot be split.

    `global_count` is from the parent's histogram. It may be a sum of weights, but only when one
    row is enough for a leaf, and workers use it even so, to save an all-reduce.
    """
    node, slot, search = growing.nodes[number], plan.n_slots, plan.search
    has_count = number > 0 and (search.channels.weight > 0 or not search.channels.by_class)
    is_known = has_count or len(plan.reduced) > 0
    node.count = global_count if is_known else count_in_bag(plan.rows, number)
    node.histogram = NONE
    if not node.levels_left or node.count < 2 * search.min_count:
        return NONE
    plan.slot_nodes[slot], plan.n_slots = number, slot + 1
    search.keys[slot], search.counts[slot] = node.key, node.count
    for thread in range(plan.n_threads):
        if search.best[thread, slot].score:  # a write would take the cache line from its thread
            search.best[thread, slot].score = 0
    if search.allowed.shape[1]:
        mark_eligible(plan.eligibility, growing, number, search.allowed[slot])
    return slot


@subroutine
def _add_job(
    plan: Plan, growing: GrowingTree, node: int, slot: int, sibling: int, sibling_slot: int
) -> None:
    if slot == NONE and sibling_slot == NONE:
        return
    job = plan.jobs[plan.n_jobs]
    job.node, job.slot, job.sibling, job.sibling_slot = node, slot, sibling, sibling_slot
    plan.n_jobs += 1
    if slot == NONE or growing.nodes[node].levels_left <= 1:
        return
    if not plan.n_free:
        _evict(plan, growing)
    if plan.n_free:
        plan.n_free -= 1
        growing.nodes[node].histogram = plan.free[plan.n_free]
        plan.owners[plan.free[plan.n_free]] = node


@subroutine
def _evict(plan: Plan, growing: GrowingTree) -> None:
    """Drop the histogram of the unexpanded leaf with the least gain."""
    victim, least_gain = NONE, np.inf
    for place in range(len(plan.owners)):
        node = growing.nodes[plan.owners[place]]
        if not node.left and 0 < node.gain < least_gain:
            victim, least_gain = plan.owners[place], node.gain
    if victim != NONE:
        _release(plan, growing.nodes[victim])


@subroutine
def _release(plan: Plan, node: np.record) -> None:
    if node.histogram != NONE:
        plan.free[plan.n_free], node.histogram = node.histogram, NONE
        plan.n_free += 1


@subroutine
def _cut_into_tasks(plan: Plan, growing: GrowingTree, n_threads: int) -> int:
    n_tiles, work = len(plan.rows.table.tiles), 0
    for number in range(plan.n_jobs):
        job = plan.jobs[number]
        count = growing.nodes[job.node].count
        job.n_rows = count_in_bag(plan.rows, job.node) if len(plan.reduced) else count
        work += job.n_rows * n_tiles
    part_size = _part_size(work / n_threads, plan.part_cost)
    shares_scans = plan.n_jobs * n_tiles < n_threads and plan.partials[0].size > _LONG_SCAN
    n_tasks, n_partials, plan.n_merges = 0, plan.n_threads, 0
    for number in range(plan.n_jobs):
        job = plan.jobs[number]
        job.first_task, job.first_partial, job.n_parts = n_tasks, NONE, 1
        if n_threads > 1 and n_tiles and job.n_rows > part_size:
            n_chunks = len(plan.rows.order)
            chunks_per_part = max(int64(n_chunks * part_size / job.n_rows + 0.5), 1)
            job.n_parts = -(-n_chunks // chunks_per_part)
        n_tasks += job.n_parts * n_tiles
        if job.n_parts > 1 or shares_scans:
            job.first_partial = n_partials
            for tile in range(n_tiles):
                plan.merges[plan.n_merges, 0], plan.merges[plan.n_merges, 1] = number, tile
                plan.n_merges += 1
                n_partials += job.n_parts
    plan.n_slices = min(-(-_SLICES_PER_THREAD * n_threads // max(plan.n_merges, 1)), TILE_COLUMNS)
    return n_tasks


@subroutine
def _part_size(rows_per_thread: float, part_cost: float) -> float:
    """Each part adds its cost, and threads wait for half a part at the end. This balances them."""
    return max(np.sqrt(2 * part_cost * rows_per_thread), rows_per_thread / _TASKS_PER_THREAD)


@subroutine
def record_splits(plan: Plan, growing: GrowingTree) -> None:
    """Give each searched node the best of the splits that the threads found for it."""
    search = plan.search
    for slot in range(plan.n_slots):
        number, best_thread = plan.slot_nodes[slot], 0
        for thread in range(1, plan.n_threads):
            other = search.best[thread, slot]
            if beats(other.score, other.feature, search.best[best_thread, slot]):
                best_thread = thread
        node, best = growing.nodes[number], search.best[best_thread, slot]
        if best.score > 0 and best.gain > search.min_gain:
            node.gain, node.feature = best.gain, best.feature
            node.last_left_bin, node.missing_left = best.last_left_bin, best.missing_left
            node.side_counts[0], node.side_counts[1] = best.side_counts[0], best.side_counts[1]
            for byte in range(growing.category_sets.shape[1]):
                growing.category_sets[number, byte] = search.best_sets[best_thread, slot, byte]
        if node.gain == 0 or node.levels_left == 1:
            _release(plan, node)
