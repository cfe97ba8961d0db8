"""Drawing rows with replacement, and the row losses of AdaBoost.R2."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK
from stagewise.backends.cpu.reweighting import rows_of
from stagewise.formulas.draws import mix, uniform
from stagewise.formulas.elementary import exp
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

LINEAR, SQUARE, EXPONENTIAL = range(3)
_SLOTS = 4  # of the guide table for each row; with more, fewer draws need a search
_UNITS = 2.0**40  # in the largest weight; a block's whole numbers of them add up exactly
_PIECE = np.dtype(
    [(name, "i8") for name in ["start", "n_rows", "block", "n_slots"]]
    + [(name, "i8") for name in ["before", "total", "n_draws"]]  # in its block
)


class Resampler:
    """As many draws as there are rows, with replacement, in proportion to weight.

    The draws are first shared among the blocks, and each block then makes its own. Where a
    partition ends inside a block, each piece makes them all, and keeps those that fall on it.
    """

    def __init__(self, shard: Shard, pool: ThreadPool) -> None:
        self._shard, self._pool = shard, pool
        stops, block_starts = shard.sizes.cumsum(), np.arange(0, shard.n_rows, BLOCK)
        cuts = np.union1d(block_starts, stops)
        self._own = np.flatnonzero(np.isin(stops.searchsorted(cuts[:-1], "right"), shard.own))
        self._n_pieces, self._firsts = len(cuts) - 1, cuts.searchsorted(block_starts)
        self._pieces = pieces = np.zeros(len(self._own), _PIECE)
        pieces["n_rows"], pieces["block"] = np.diff(cuts)[self._own], cuts[self._own] // BLOCK
        pieces["start"] = pieces["n_rows"].cumsum() - pieces["n_rows"]
        pieces["n_slots"] = _SLOTS * min(shard.n_rows, BLOCK)
        self._units = np.empty(shard.n_own)
        guides = np.empty((pool.size, _SLOTS * BLOCK + 1), np.uint16)
        self._scratch = np.empty((pool.size, BLOCK)), guides

    def draw(self, weights: np.ndarray, key: int) -> np.ndarray:
        """How often each row comes up. No weight may be above 1."""
        units, pieces, n_rows = self._units, self._pieces, self._shard.n_rows
        np.rint(np.multiply(weights, _UNITS, out=units), out=units)
        totals = np.zeros(self._n_pieces, np.int64)
        totals[self._own] = np.add.reduceat(units, pieces["start"])
        totals, blocks = self._shard.comm.sum(totals), pieces["block"]
        block_totals, passed = np.add.reduceat(totals, self._firsts), totals.cumsum() - totals
        pieces["before"] = passed[self._own] - passed[self._firsts[blocks]]
        pieces["total"], pieces["n_draws"] = block_totals[blocks], n_rows
        if n_rows > BLOCK:
            chances = block_totals / block_totals.sum(dtype=float)
            pieces["n_draws"] = np.random.default_rng(key % 2**64).multinomial(n_rows, chances)[
                blocks
            ]
        counts = np.zeros(len(weights), np.int32)
        _draw_in_piece(self._pool, len(pieces), units, pieces, key, *self._scratch, counts)
        return counts


def draw_counts(weights: np.ndarray, key: int, pool: ThreadPool) -> np.ndarray:
    return Resampler(Shard.whole(len(weights)), pool).draw(weights / weights.max(), key)


@parallel
def _draw_in_piece(
    number: int,
    thread: int,
    units: np.ndarray,
    pieces: np.ndarray,
    key: int,
    all_ends: np.ndarray,
    guides: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Lay the rows end to end, and drop points on them. A guide table says where to look."""
    piece = pieces[number]
    if not piece.total:
        return
    before, total, n_slots = piece.before, piece.total, piece.n_slots
    own, own_counts = units[piece.start : piece.start + piece.n_rows], counts[piece.start :]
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
    block_key, low, high = mix(key, piece.block), before / total * n_slots, ends[len(own) - 1]
    for draw in range(piece.n_draws):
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
        ratio = own[row] / largest if own[row] < largest else 1.0
        own[row] = ratio * ratio if kind == SQUARE else ratio
    for row in range(len(own) if kind == EXPONENTIAL else 0):
        own[row] = 1 - exp(-own[row])
