"""Before a search, which histograms to build and who builds them; after it, who won."""

import numpy as np

from stagewise.backends.cpu.partition import Rows, count_in_bag
from stagewise.backends.cpu.splitting.eligibility import Eligibility, mark_eligible, new_eligibility
from stagewise.backends.cpu.splitting.histograms import Scratch, new_scratch
from stagewise.backends.cpu.splitting.scan import SLOTS, Scan, beats
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.scalars import int64
from stagewise.runtime.shard import Shard
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.tree.growing import GrowingTree, TreeSettings

NONE = -1
_STORE_BYTES, _LEAST_STORE_BYTES, _LEAST_STORED = 2**28, 2**22, 32
_TASKS_PER_THREAD = 12
_LEAST_PIECE = 6_000  # rows; any fewer, and merging the pieces' histograms would dominate

# A job builds one node's histogram, and may get its sibling's by subtraction from their parent's.
JOB = np.dtype(
    [(name, "i8") for name in ["node", "slot", "sibling", "sibling_slot"]]
    + [(name, "i8") for name in ["n_rows", "first_task", "n_pieces", "first_partial"]]
)


class Plan(Struct):
    """A task is one tile of one job, or a piece of that when its rows are many."""

    rows: Rows
    scan: Scan
    scratch: Scratch
    eligibility: Eligibility
    jobs: np.ndarray  # JOB
    sloted: np.ndarray  # the node in each slot
    store: np.ndarray  # histograms of nodes that may yet be split
    free: np.ndarray  # a stack of the unused places in the store
    owners: np.ndarray  # the node in each place that is used
    partials: np.ndarray  # histograms of pieces
    unfinished: np.ndarray  # at a tile's first partial, how many of its pieces are still out
    pooled: np.ndarray  # each job's histogram, to be added up over the crew; empty when alone
    n_threads: int
    n_jobs: int = 0
    n_slots: int = 0
    n_free: int = 0
    root_count: int = 0  # over the whole crew


def new_plan(rows: Rows, scan: Scan, settings: TreeSettings, n_threads: int, shard: Shard) -> Plan:
    """All of a crew must plan the same jobs, so the store goes by the mean member's rows."""
    table, n_channels, comm = rows.table, scan.channels.count, shard.comm
    n_bins, tile_bins = table.columns["n_bins"].sum(), table.tiles["n_bins"].max(initial=0)
    size, table_bytes = 4 * n_channels * n_bins + 1024, comm.sum(table.codes.nbytes) // comm.size
    affordable = max(_LEAST_STORED, max(table_bytes // 10, _LEAST_STORE_BYTES) // size)
    most_leaves = settings.max_leaf_nodes or shard.n_rows
    n_stored = min(2 * most_leaves, affordable, _STORE_BYTES // size)
    most_jobs = min(SLOTS, 2 * most_leaves, 2 ** min(settings.max_depth or SLOTS, SLOTS))
    n_partials = 2 * _TASKS_PER_THREAD * n_threads if len(rows.order) > 1 else 0
    return Plan(
        rows=rows,
        scan=scan,
        scratch=new_scratch(rows, n_threads),
        jobs=np.empty(SLOTS, JOB),
        sloted=np.empty(SLOTS, np.int64),
        store=aligned_empty((n_stored, n_channels, n_bins + 16), np.int32),
        free=np.empty(n_stored, np.int64),
        owners=np.empty(n_stored, np.int64),
        partials=aligned_empty((n_partials + n_threads, n_channels, tile_bins + 16), np.int32),
        unfinished=np.empty(n_partials, np.int64),
        pooled=np.zeros((most_jobs if comm.size > 1 else 0, n_channels, n_bins + 16), np.int32),
        n_threads=n_threads,
        eligibility=new_eligibility(settings, len(table.features)),
    )


@subroutine
def plan_search(plan: Plan, growing: GrowingTree) -> int:
    """Seat the new nodes that could be split, and return the number of tasks."""
    plan.n_jobs = plan.n_slots = 0
    nodes = growing.nodes
    if not growing.batch_size:
        plan.n_free = len(plan.free)
        for place in range(plan.n_free):
            plan.free[place] = plan.n_free - 1 - place
        _add_job(plan, growing, 0, _slot(plan, growing, 0, plan.root_count), NONE, NONE)
    for position in range(growing.batch_size):
        parent = nodes[growing.batch[position]]
        small, large = int64(parent.left), int64(parent.left + 1)
        small_slot, large_slot = (
            _slot(plan, growing, small, parent.side_counts[0]),
            _slot(plan, growing, large, parent.side_counts[1]),
        )
        if nodes[small].count > nodes[large].count:
            small, small_slot, large, large_slot = large, large_slot, small, small_slot
        if large_slot != NONE and parent.histogram != NONE:
            nodes[large].histogram, plan.owners[parent.histogram] = parent.histogram, large
            _add_job(plan, growing, small, small_slot, large, large_slot)
        else:
            _release(plan, parent)
            _add_job(plan, growing, small, small_slot, NONE, NONE)
            _add_job(plan, growing, large, large_slot, NONE, NONE)
    return _cut_into_tasks(plan, growing)


@subroutine
def _slot(plan: Plan, growing: GrowingTree, number: int, crew_count: int) -> int:
    """A crew takes a node's count from its parent's histogram, which saves it an exchange.

    That count may be a weight, but only where one row is enough for a leaf.
    """
    node, slot, scan = growing.nodes[number], plan.n_slots, plan.scan
    node.count = crew_count if len(plan.pooled) else count_in_bag(plan.rows, number)
    node.histogram = NONE
    if not node.levels_left or node.count < 2 * scan.min_count:
        return NONE
    plan.sloted[slot], plan.n_slots = number, slot + 1
    scan.keys[slot], scan.counts[slot] = node.key, node.count
    for thread in range(plan.n_threads):
        scan.best[thread, slot].score = 0
    if scan.allowed.shape[1]:
        mark_eligible(plan.eligibility, growing, number, scan.allowed[slot])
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
    """Drop the histogram of the waiting leaf that is least likely to get its turn."""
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
def _cut_into_tasks(plan: Plan, growing: GrowingTree) -> int:
    n_tiles, work = len(plan.rows.table.tiles), 0
    for number in range(plan.n_jobs):
        job = plan.jobs[number]
        job.n_rows = (
            count_in_bag(plan.rows, job.node) if len(plan.pooled) else growing.nodes[job.node].count
        )
        work += job.n_rows * n_tiles
    piece = max(work // (_TASKS_PER_THREAD * plan.n_threads) + 1, _LEAST_PIECE)
    n_tasks = n_partials = 0
    for number in range(plan.n_jobs):
        job = plan.jobs[number]
        job.n_pieces = min(job.n_rows // piece + 1, len(plan.rows.order))
        job.n_pieces = job.n_pieces if plan.n_threads > 1 else 1
        job.first_task, job.first_partial = n_tasks, n_partials
        n_tasks += job.n_pieces * n_tiles
        for _ in range(n_tiles if job.n_pieces > 1 else 0):
            plan.unfinished[n_partials] = job.n_pieces
            n_partials += job.n_pieces
    return n_tasks


@subroutine
def record_best_splits(plan: Plan, growing: GrowingTree) -> None:
    scan = plan.scan
    for slot in range(plan.n_slots):
        number, winner = plan.sloted[slot], 0
        for thread in range(1, plan.n_threads):
            rival = scan.best[thread, slot]
            if beats(rival.score, rival.feature, scan.best[winner, slot]):
                winner = thread
        node, best = growing.nodes[number], scan.best[winner, slot]
        if best.score > 0 and best.gain > scan.min_gain:
            node.gain, node.feature = best.gain, best.feature
            node.last_left_bin, node.missing_left = best.last_left_bin, best.missing_left
            node.side_counts[0], node.side_counts[1] = best.side_counts[0], best.side_counts[1]
            for word in range(growing.category_sets.shape[1]):
                growing.category_sets[number, word] = scan.best_sets[winner, slot, word]
        if node.gain == 0 or node.levels_left == 1:
            _release(plan, node)
