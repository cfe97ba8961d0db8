"""Drawing rows with replacement."""

import numpy as np

from stagewise.backends.cpu.pointwise import BLOCK
from stagewise.formulas.draws import mix, uniform
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

_SLOTS = 4  # of the guide table for each row; with more, fewer draws need a search
_UNITS = 2.0**40  # in the largest weight; a block's whole numbers of them add up exactly
_SEGMENT = np.dtype(
    [(name, "i8") for name in ["start", "n_rows", "block", "n_slots"]]
    + [(name, "i8") for name in ["before", "total", "n_draws"]]  # in its block
)


class Resampler:
    """As many draws as there are rows, with replacement, in proportion to weight.

    The draws are first shared among the blocks, and each block then makes its own. Where a
    partition ends inside a block, each segment makes them all, and keeps those that fall on it.
    """

    def __init__(self, shard: Shard, pool: ThreadPool) -> None:
        self._shard, self._pool = shard, pool
        stops, block_starts = shard.sizes.cumsum(), np.arange(0, shard.n_rows, BLOCK)
        cuts = np.union1d(block_starts, stops)
        self._own = np.flatnonzero(np.isin(stops.searchsorted(cuts[:-1], "right"), shard.own))
        self._n_segments, self._firsts = len(cuts) - 1, cuts.searchsorted(block_starts)
        self._segments = segments = np.zeros(len(self._own), _SEGMENT)
        segments["n_rows"], segments["block"] = np.diff(cuts)[self._own], cuts[self._own] // BLOCK
        segments["start"] = segments["n_rows"].cumsum() - segments["n_rows"]
        segments["n_slots"] = _SLOTS * min(shard.n_rows, BLOCK)
        self._units = np.empty(shard.n_own)
        guides = np.empty((pool.size, _SLOTS * BLOCK + 1), np.uint16)
        self._scratch = np.empty((pool.size, BLOCK)), guides

    def draw(self, weights: np.ndarray, key: int) -> np.ndarray:
        """How often each row comes up. No weight may be above 1."""
        units, segments, n_rows = self._units, self._segments, self._shard.n_rows
        np.rint(np.multiply(weights, _UNITS, out=units), out=units)
        totals = np.zeros(self._n_segments, np.int64)
        totals[self._own] = np.add.reduceat(units, segments["start"])
        totals, blocks = self._shard.comm.sum(totals), segments["block"]
        block_totals, passed = np.add.reduceat(totals, self._firsts), totals.cumsum() - totals
        segments["before"] = passed[self._own] - passed[self._firsts[blocks]]
        segments["total"], segments["n_draws"] = block_totals[blocks], n_rows
        if n_rows > BLOCK:
            chances = block_totals / block_totals.sum(dtype=float)
            n_draws = np.random.default_rng(key % 2**64).multinomial(n_rows, chances)
            segments["n_draws"] = n_draws[blocks]
        counts = np.zeros(len(weights), np.int32)
        _draw_in_segment(self._pool, len(segments), units, segments, key, *self._scratch, counts)
        return counts


@parallel
def _draw_in_segment(
    number: int,
    thread: int,
    units: np.ndarray,
    segments: np.ndarray,
    key: int,
    all_ends: np.ndarray,
    guides: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Invert the cumulative weights. A guide table (Chen and Asau 1974) says where to search."""
    segment = segments[number]
    if not segment.total:
        return
    before, total, n_slots = segment.before, segment.total, segment.n_slots
    own, own_counts = units[segment.start : segment.start + segment.n_rows], counts[segment.start :]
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
    block_key, low, high = mix(key, segment.block), before / total * n_slots, ends[len(own) - 1]
    for draw in range(segment.n_draws):
        point = uniform(block_key, draw) * n_slots
        if not low <= point < high:
            continue
        found = np.uint64(guide[np.uint32(point)])
        found += np.uint64(ends[found] <= point)
        while ends[found] <= point:
            found += np.uint64(1)
        own_counts[found] += 1
