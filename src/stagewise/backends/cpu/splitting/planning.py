"""Before a search, which histograms to build and who builds them; after it, who won."""

import numpy as np

from stagewise.backends.cpu.partition import Rows, count_in_bag
from stagewise.backends.cpu.splitting.eligibility import Eligibility, mark_eligible, new_eligibility
from stagewise.backends.cpu.splitting.histograms import Scratch, new_scratch
from stagewise.backends.cpu.splitting.scan import SEATS, Scan, beats
from stagewise.backends.draft import Draft, TreeSettings
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.scalars import int64
from stagewise.runtime.share import Share
from stagewise.runtime.structs import Struct, aligned_empty

NONE = -1
_STORE_BYTES, _LEAST_STORE_BYTES, _LEAST_STORED = 2**28, 2**22, 32
_TASKS_PER_THREAD = 12
_LEAST_PIECE = 6_000  # rows; any fewer, and merging the pieces' histograms would dominate

# A job builds one node's histogram, and may get its sibling's by subtraction from their parent's.
JOB = np.dtype(
    [(name, "i8") for name in ["node", "seat", "sibling", "sibling_seat"]]
    + [(name, "i8") for name in ["n_rows", "first_task", "n_pieces", "first_partial"]]
)


class Plan(Struct):
    """A task is one tile of one job, or a piece of that when its rows are many."""

    rows: Rows
    scan: Scan
    scratch: Scratch
    eligibility: Eligibility
    jobs: np.ndarray  # JOB
    seated: np.ndarray  # the node in each seat
    store: np.ndarray  # histograms of nodes that may yet be split
    free: np.ndarray  # a stack of the unused places in the store
    owners: np.ndarray  # the node in each place that is used
    partials: np.ndarray  # histograms of pieces
    unfinished: np.ndarray  # at a tile's first partial, how many of its pieces are still out
    pooled: np.ndarray  # each job's histogram, to be added up over the crew; empty when alone
    n_threads: int
    n_jobs: int = 0
    n_seats: int = 0
    n_free: int = 0
    root_count: int = 0  # over the whole crew


def new_plan(rows: Rows, scan: Scan, settings: TreeSettings, n_threads: int, share: Share) -> Plan:
    """All of a crew must plan the same jobs, so the store goes by the mean member's rows."""
    table, n_channels, crew = rows.table, scan.channels.count, share.crew
    n_bins, tile_bins = table.columns["n_bins"].sum(), table.tiles["n_bins"].max(initial=0)
    size, table_bytes = 4 * n_channels * n_bins + 1024, crew.count(table.codes.nbytes) // crew.size
    affordable = max(_LEAST_STORED, max(table_bytes // 10, _LEAST_STORE_BYTES) // size)
    most_leaves = settings.max_leaf_nodes or share.n_rows
    n_stored = min(2 * most_leaves, affordable, _STORE_BYTES // size)
    most_jobs = min(SEATS, 2 * most_leaves, 2 ** min(settings.max_depth or SEATS, SEATS))
    n_partials = 2 * _TASKS_PER_THREAD * n_threads if len(rows.order) > 1 else 0
    return Plan(
        rows=rows,
        scan=scan,
        scratch=new_scratch(rows, n_threads),
        jobs=np.empty(SEATS, JOB),
        seated=np.empty(SEATS, np.int64),
        store=aligned_empty((n_stored, n_channels, n_bins + 16), np.int32),
        free=np.empty(n_stored, np.int64),
        owners=np.empty(n_stored, np.int64),
        partials=aligned_empty((n_partials + n_threads, n_channels, tile_bins + 16), np.int32),
        unfinished=np.empty(n_partials, np.int64),
        pooled=np.zeros((most_jobs if crew.size > 1 else 0, n_channels, n_bins + 16), np.int32),
        n_threads=n_threads,
        eligibility=new_eligibility(settings, len(table.features)),
    )


@subroutine
def plan_search(plan: Plan, draft: Draft) -> int:
    """Seat the new nodes that could be split, and return the number of tasks."""
    plan.n_jobs = plan.n_seats = 0
    nodes = draft.nodes
    if not draft.batch_size:
        plan.n_free = len(plan.free)
        for place in range(plan.n_free):
            plan.free[place] = plan.n_free - 1 - place
        _add_job(plan, draft, 0, _seat(plan, draft, 0, plan.root_count), NONE, NONE)
    for position in range(draft.batch_size):
        parent = nodes[draft.batch[position]]
        small, large = int64(parent.left), int64(parent.left + 1)
        small_seat, large_seat = (
            _seat(plan, draft, small, parent.side_counts[0]),
            _seat(plan, draft, large, parent.side_counts[1]),
        )
        if nodes[small].count > nodes[large].count:
            small, small_seat, large, large_seat = large, large_seat, small, small_seat
        if large_seat != NONE and parent.histogram != NONE:
            nodes[large].histogram, plan.owners[parent.histogram] = parent.histogram, large
            _add_job(plan, draft, small, small_seat, large, large_seat)
        else:
            _release(plan, parent)
            _add_job(plan, draft, small, small_seat, NONE, NONE)
            _add_job(plan, draft, large, large_seat, NONE, NONE)
    return _cut_into_tasks(plan, draft)


@subroutine
def _seat(plan: Plan, draft: Draft, number: int, crew_count: int) -> int:
    """A crew takes a node's count from its parent's histogram, which saves it an exchange.

    That count may be a weight, but only where one row is enough for a leaf.
    """
    node, seat, scan = draft.nodes[number], plan.n_seats, plan.scan
    node.count = crew_count if len(plan.pooled) else count_in_bag(plan.rows, number)
    node.histogram = NONE
    if not node.levels_left or node.count < 2 * scan.min_count:
        return NONE
    plan.seated[seat], plan.n_seats = number, seat + 1
    scan.keys[seat], scan.counts[seat] = node.key, node.count
    for thread in range(plan.n_threads):
        scan.best[thread, seat].score = 0
    if scan.allowed.shape[1]:
        mark_eligible(plan.eligibility, draft, number, scan.allowed[seat])
    return seat


@subroutine
def _add_job(
    plan: Plan, draft: Draft, node: int, seat: int, sibling: int, sibling_seat: int
) -> None:
    if seat == NONE and sibling_seat == NONE:
        return
    job = plan.jobs[plan.n_jobs]
    job.node, job.seat, job.sibling, job.sibling_seat = node, seat, sibling, sibling_seat
    plan.n_jobs += 1
    if seat == NONE or draft.nodes[node].levels_left <= 1:
        return
    if not plan.n_free:
        _evict(plan, draft)
    if plan.n_free:
        plan.n_free -= 1
        draft.nodes[node].histogram = plan.free[plan.n_free]
        plan.owners[plan.free[plan.n_free]] = node


@subroutine
def _evict(plan: Plan, draft: Draft) -> None:
    """Drop the histogram of the waiting leaf that is least likely to get its turn."""
    victim, least_gain = NONE, np.inf
    for place in range(len(plan.owners)):
        node = draft.nodes[plan.owners[place]]
        if not node.left and 0 < node.gain < least_gain:
            victim, least_gain = plan.owners[place], node.gain
    if victim != NONE:
        _release(plan, draft.nodes[victim])


@subroutine
def _release(plan: Plan, node: np.record) -> None:
    if node.histogram != NONE:
        plan.free[plan.n_free], node.histogram = node.histogram, NONE
        plan.n_free += 1


@subroutine
def _cut_into_tasks(plan: Plan, draft: Draft) -> int:
    n_tiles, work = len(plan.rows.table.tiles), 0
    for number in range(plan.n_jobs):
        job = plan.jobs[number]
        job.n_rows = (
            count_in_bag(plan.rows, job.node) if len(plan.pooled) else draft.nodes[job.node].count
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
def record_best_splits(plan: Plan, draft: Draft) -> None:
    scan = plan.scan
    for seat in range(plan.n_seats):
        number, winner = plan.seated[seat], 0
        for thread in range(1, plan.n_threads):
            rival = scan.best[thread, seat]
            if beats(rival.score, rival.feature, scan.best[winner, seat]):
                winner = thread
        node, best = draft.nodes[number], scan.best[winner, seat]
        if best.score > 0 and best.gain > scan.min_gain:
            node.gain, node.feature = best.gain, best.feature
            node.last_left_bin, node.missing_left = best.last_left_bin, best.missing_left
            node.side_counts[0], node.side_counts[1] = best.side_counts[0], best.side_counts[1]
            for word in range(draft.category_sets.shape[1]):
                draft.category_sets[number, word] = scan.best_sets[winner, seat, word]
        if node.gain == 0 or node.levels_left == 1:
            _release(plan, node)
