"""Exact weighted quantiles of groups whose values are spread over several workers.

Each step cuts a group's range into buckets, all-reduces their weights, and keeps the one in which
the quantile lies. Values become 64-bit keys in the same order, so it takes at most eight steps.
"""

import operator

import numpy as np

from stagewise.model.integer_scale import flip_negatives
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool, parallel

TIE = 1e-12  # cumulative weights that are closer than this fraction of the total count as equal
_BUCKET_BITS = 8
_LEAST, _MOST = -(2**63), 2**63 - 1
# The two least keys are stored as their complements, so that one all-reduce by max finds all three.
_LOWEST, _HIGHEST, _NEXT_ABOVE = range(3)


class _Candidates(Struct):
    """A group's first `size` rows are those among which its quantile may still lie."""

    keys: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


def narrow_to_quantiles(
    values: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    levels: np.ndarray,
    pool: ThreadPool,
    comm: Communicator,
) -> np.ndarray:
    n_groups, groups = len(levels), np.arange(len(levels))
    keys = flip_negatives((values + 0.0).view(np.int64))
    rows = _Candidates(keys=keys, weights=weights, starts=starts, sizes=np.diff(starts))
    limits, found = np.tile([_LEAST, _MOST], (n_groups, 1)), np.full((n_groups, 3), _LEAST)
    below, up_to, totals = np.zeros(n_groups), np.zeros(n_groups), np.zeros(n_groups)
    while True:
        _keep_within(pool, n_groups, rows, limits, found)
        found = comm.max(found)
        lows, highs = ~found[:, _LOWEST], found[:, _HIGHEST]
        if not (lows < highs).any():
            break
        spans = (highs - lows).view(np.uint64)
        shifts = np.maximum(np.frexp(spans.astype(float))[1] - _BUCKET_BITS, 0).astype(np.uint64)
        buckets = np.zeros((n_groups, 2**_BUCKET_BITS))
        _weigh_buckets(pool, n_groups, rows, lows, shifts, buckets)
        buckets = comm.all_reduce(buckets, operator.add)

        reached = below[:, None] + buckets.cumsum(axis=1)
        totals = totals if totals.any() else reached[:, -1]
        needed = np.minimum((levels - TIE) * totals, reached[:, -1])
        chosen = ((buckets > 0) & (reached >= needed[:, None])).argmax(axis=1)
        up_to = reached[groups, chosen]
        below = up_to - buckets[groups, chosen]
        firsts = chosen.astype(np.uint64) << shifts
        lasts = np.minimum(firsts + (1 << shifts) - 1, spans)
        limits = lows[:, None] + np.column_stack([firsts, lasts]).view(np.int64)

    is_tied = (found[:, _NEXT_ABOVE] != _LEAST) & ((levels + TIE) * totals >= up_to)
    quantiles = np.where(lows == highs, _as_values(lows), 0.0)
    quantiles[is_tied] = quantiles[is_tied] / 2 + _as_values(~found[is_tied, _NEXT_ABOVE]) / 2
    return quantiles


def _as_values(keys: np.ndarray) -> np.ndarray:
    return flip_negatives(keys).view(np.float64)


@parallel
def _keep_within(
    group: int, thread: int, rows: _Candidates, limits: np.ndarray, found: np.ndarray
) -> None:
    keys, weights = rows.keys[rows.starts[group] :], rows.weights[rows.starts[group] :]
    low, high, next_above, kept = limits[group, 0], limits[group, 1], _MOST, np.uint64(0)
    for row in range(rows.sizes[group]):
        next_above = min(next_above, keys[row] if keys[row] > high else _MOST)
    for row in range(rows.sizes[group]):
        key = keys[row]
        keys[kept], weights[kept] = key, weights[row]
        kept += np.uint64((low <= key) & (key <= high))
    rows.sizes[group], lowest, highest = kept, _MOST, _LEAST
    for row in range(rows.sizes[group]):
        lowest, highest = min(lowest, keys[row]), max(highest, keys[row])
    found[group, _LOWEST], found[group, _HIGHEST] = ~lowest, highest
    found[group, _NEXT_ABOVE] = max(found[group, _NEXT_ABOVE], ~next_above)


@parallel
def _weigh_buckets(
    group: int,
    thread: int,
    rows: _Candidates,
    lows: np.ndarray,
    shifts: np.ndarray,
    buckets: np.ndarray,
) -> None:
    keys, weights = rows.keys[rows.starts[group] :], rows.weights[rows.starts[group] :]
    low, shift, own = np.uint64(lows[group]), shifts[group], buckets[group]
    for row in range(rows.sizes[group]):
        own[(np.uint64(keys[row]) - low) >> shift] += weights[row]
