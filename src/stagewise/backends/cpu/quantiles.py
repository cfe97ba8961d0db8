"""Weighted quantiles by selection, in time proportional to the rows."""

from collections.abc import Sequence

import numpy as np

from stagewise.backends.cpu.distributed_quantiles import TIE, narrow_to_quantiles
from stagewise.formulas.draws import mix
from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.scalars import int64, uint64
from stagewise.runtime.threads import ThreadPool, parallel, thread_pool


def group_quantiles(
    values: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    level: float | np.ndarray,
    pool: ThreadPool,
    comm: Communicator = LOCAL,
) -> np.ndarray:
    """The quantile of each group, 0 for an empty one. Both arrays are overwritten.

    Where a whole interval minimises the pinball loss, the result is its middle.
    """
    quantiles = np.zeros(len(starts) - 1)
    levels = np.full(len(quantiles), level, np.float64)
    if comm.size > 1:
        return narrow_to_quantiles(values, weights, starts, levels, pool, comm)
    _select_in_group(pool, len(quantiles), values, weights, starts, levels, quantiles)
    return quantiles + 0.0  # turns -0.0 into 0.0, so the order of the rows has no effect


def order_statistics(values: np.ndarray, ranks: Sequence[int], comm: Communicator) -> list[float]:
    """The values at these ranks, in the sorted values of all workers."""
    if comm.size == 1:
        ordered = np.sort(values) if ranks[1:] else np.partition(values, ranks[0])
        return ordered[list(ranks)].tolist()
    starts, size = np.array([0, len(values)]), comm.sum(len(values))
    return [
        group_quantiles(
            values, np.ones(len(values)), starts, (rank + 0.5) / size, thread_pool(1), comm
        )[0]
        for rank in ranks
    ]


@parallel
def _select_in_group(
    group: int,
    thread: int,
    all_values: np.ndarray,
    all_weights: np.ndarray,
    starts: np.ndarray,
    levels: np.ndarray,
    quantiles: np.ndarray,
) -> None:
    values, weights = all_values[starts[group] :], all_weights[starts[group] :]
    size, total = starts[group + 1] - starts[group], 0.0
    for row in range(size):
        total = add_in_any_order(total, weights[row])
    wanted, slack, next_above = levels[group] * total, TIE * total, np.inf
    while size:
        pivot = quantiles[group] = _pivot(values, size)
        below, up_to = _weights_around(values, weights, size, pivot)
        if below > 0 and wanted <= below + slack:
            size, next_above = _keep_side(values, weights, size, pivot, -1.0), pivot
        elif wanted > up_to + slack:
            size, wanted = _keep_side(values, weights, size, pivot, 1.0), wanted - up_to
        else:
            if wanted >= up_to - slack:
                for row in range(_keep_side(values, weights, size, pivot, 1.0)):
                    next_above = min(next_above, values[row])
                quantiles[group] = pivot / 2 + next_above / 2 if next_above < np.inf else pivot
            return


@inlined
def _pivot(values: np.ndarray, size: int) -> float:
    """The median of three scattered values."""
    a, b, c = values[mix(size, 0) % size], values[mix(size, 1) % size], values[mix(size, 2) % size]
    return max(min(a, b), min(max(a, b), c))


@inlined
def _weights_around(
    values: np.ndarray, weights: np.ndarray, size: int, pivot: float
) -> tuple[float, float]:
    below, up_to = 0.0, 0.0
    for row in range(size):
        weight = weights[row]
        below = add_in_any_order(below, weight if values[row] < pivot else 0.0)
        up_to = add_in_any_order(up_to, weight if values[row] <= pivot else 0.0)
    return below, up_to


@subroutine
def _keep_side(
    values: np.ndarray, weights: np.ndarray, size: int, pivot: float, sign: float
) -> int:
    kept = uint64(0)
    for row in range(size):
        value = values[row]
        values[kept], weights[kept] = value, weights[row]
        kept += uint64(value * sign > pivot * sign)
    return int64(kept)
