"""Drawing rows with replacement, and the row losses of AdaBoost.R2."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK
from stagewise.backends.cpu.reweighting import rows_of
from stagewise.formulas.draws import mix, uniform
from stagewise.formulas.elementary import exp
from stagewise.runtime.share import Share
from stagewise.runtime.team import Team, parallel

LINEAR, SQUARE, EXPONENTIAL = range(3)
_SLOTS = 4  # of the guide table for each row; with more, fewer draws need a search
_UNITS = 2.0**40  # in the largest weight; a block's whole numbers of them add up exactly


def draw_counts(
    weights: np.ndarray, key: int, team: Team, share: Share | None = None
) -> np.ndarray:
    """How often each row comes up in as many draws as there are rows, in proportion to weight.

    The draws are first shared among the blocks, and each block then makes its own. Where a
    partition ends inside a block, each piece makes them all, and keeps those that fall on it.
    """
    share = share or Share.whole(len(weights))
    units = np.rint(weights / share.crew.largest(weights.max(initial=0.0)) * _UNITS)
    pieces = _cut_into_pieces(units, key, share)
    counts = np.zeros(len(weights), np.int32)
    scratch = np.empty((team.size, BLOCK)), np.empty((team.size, _SLOTS * BLOCK + 1), np.uint16)
    _draw_in_piece(team, len(pieces), units, pieces, key, *scratch, counts)
    return counts


def _cut_into_pieces(units: np.ndarray, key: int, share: Share) -> np.ndarray:
    """A row for each own piece that has draws, with the fields that `_draw_in_piece` unpacks."""
    n_rows, stops = share.n_rows, share.sizes.cumsum()
    block_starts = np.arange(0, n_rows, BLOCK)
    cuts = np.union1d(block_starts, stops)
    is_held = np.zeros(len(stops), bool)
    is_held[share.own] = True
    own = np.flatnonzero(is_held[stops.searchsorted(cuts[:-1], "right")])
    sizes, totals = np.diff(cuts)[own], np.zeros(len(cuts) - 1, np.int64)
    starts = sizes.cumsum() - sizes
    totals[own] = np.add.reduceat(units, starts)
    totals = share.crew.count(totals)

    firsts, blocks = cuts.searchsorted(block_starts), cuts[own] // BLOCK
    block_totals, passed = np.add.reduceat(totals, firsts), totals.cumsum() - totals
    n_draws = np.array([n_rows])
    if n_rows > BLOCK:
        chances = block_totals / block_totals.sum(dtype=float)
        n_draws = np.random.default_rng(key % 2**64).multinomial(n_rows, chances)
    before, n_slots = passed[own] - passed[firsts[blocks]], _SLOTS * min(n_rows, BLOCK)
    fields = starts, sizes, blocks, before, block_totals[blocks], n_draws[blocks]
    return np.column_stack([*fields, np.full(len(own), n_slots)])[n_draws[blocks] > 0]


@parallel
def _draw_in_piece(
    piece: int,
    thread: int,
    units: np.ndarray,
    pieces: np.ndarray,
    key: int,
    all_ends: np.ndarray,
    guides: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Lay the rows end to end, and drop points on them. A guide table says where to look."""
    start, size, block, before, total, n_draws, n_slots = pieces[piece]
    own, own_counts = units[start : start + size], counts[start:]
    ends, guide, reached = all_ends[thread], guides[thread], np.float64(before)
    for row in range(len(own)):
        reached += own[row]
        ends[row] = reached
    for slot in range(n_slots + 1):
        guide[slot] = 0
    for row in range(len(own)):
        ends[row] = ends[row] / total * n_slots
    for row in range(len(own)):
        guide[np.uint32(ends[row])] = row + 1
    passed = np.uint16(0)
    for slot in range(n_slots):
        guide[slot], passed = passed, max(passed, guide[slot])
    block_key, low, high = mix(key, block), before / total * n_slots, ends[size - 1]
    for draw in range(n_draws):
        point = uniform(block_key, draw) * n_slots
        if not low <= point < high:
            continue
        found = np.uint64(guide[np.uint32(point)])
        found += np.uint64(ends[found] <= point)
        while ends[found] <= point:
            found += np.uint64(1)
        own_counts[found] += 1


@parallel
def measure_misses(
    block: int,
    thread: int,
    y: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    misses: np.ndarray,
) -> None:
    own_y, own_leaves, own = y[rows_of(block)], leaves[rows_of(block)], misses[rows_of(block)]
    for row in range(len(own)):
        own[row] = abs(own_y[row] - values[np.uint32(own_leaves[row])])


@parallel
def misses_to_losses(
    block: int, thread: int, misses: np.ndarray, largest: float, kind: int
) -> None:
    own = misses[rows_of(block)]
    for row in range(len(own)):
        share = own[row] / largest if own[row] < largest else 1.0
        own[row] = share * share if kind == SQUARE else share
    for row in range(len(own) if kind == EXPONENTIAL else 0):
        own[row] = 1 - exp(-own[row])
