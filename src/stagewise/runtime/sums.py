"""Floating-point sums that come out the same however their terms are ordered or divided up.

A running sum is two floats: the usual one, and its rounding error (Knuth's two-sum). They are
rounded to one at the very end, where the order could show only in a near tie at 100 bits.

`partials` are running sums indexed by task, then sum (high) or error (low), then cell.
"""

from typing import Any

import numpy as np

from stagewise.runtime import simd
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.compiling import brief_kernel, inlined, kernel, subroutine

Running = tuple[Any, Any]  # of numbers or of vectors
_LANES = 8


@inlined
def plus(running: Running, term: Any) -> Running:
    high, low = running
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@inlined
def add_to(sums: np.ndarray, cell: int, term: float) -> None:
    at = np.uint64(cell)
    sums[0, at], sums[1, at] = plus((sums[0, at], sums[1, at]), term)


@inlined
def load_pair(sums: np.ndarray, cell: int) -> Running:
    """Two neighbouring cells, to be added to together."""
    return simd.load(sums, (0, cell), 2), simd.load(sums, (1, cell), 2)


@inlined
def store_pair(sums: np.ndarray, cell: int, running: Running) -> None:
    simd.store(sums, (0, cell), running[0])
    simd.store(sums, (1, cell), running[1])


@inlined
def add_to_pair(sums: np.ndarray, cell: int, first: float, second: float) -> None:
    terms = simd.where(simd.lane_numbers(2) == 0, first, simd.splat(second, 2))
    store_pair(sums, cell, plus(load_pair(sums, cell), terms))


@subroutine
def write_sum(sums: np.ndarray, cell: int, terms: np.ndarray, size: int) -> None:
    """Set a cell to the sum of the first `size` terms."""
    whole, running = size // _LANES * _LANES, (simd.splat(0.0, _LANES), simd.splat(0.0, _LANES))
    for start in range(0, whole, _LANES):
        running = plus(running, simd.load(terms, start, _LANES))
    highs, lows = _halved(_halved(_halved(running)))
    total = simd.lane_sum(highs), simd.lane_sum(lows)
    for position in range(whole, size):
        total = plus(total, terms[position])
    sums[0, cell], sums[1, cell] = total


@inlined
def _halved(running: Running) -> Running:
    highs, lows = running
    low = simd.every(lows, 0, 2) + simd.every(lows, 1, 2)
    return plus((simd.every(highs, 0, 2), low), simd.every(highs, 1, 2))


def settle(partials: np.ndarray, comm: Communicator) -> np.ndarray:
    """Each cell's sum over all tasks on all workers."""
    return comm.all_reduce(_folded(partials), _joined)[0]


def add_up(terms: np.ndarray, comm: Communicator) -> float:
    return float(add_up_runs(terms.ravel(), np.array([0, terms.size]), comm)[0])


def average(values: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
    if weights is None:
        return add_up(values, comm) / max(comm.sum(values.size), 1)
    return add_up(values * weights, comm) / add_up(weights, comm)


def add_up_runs(terms: np.ndarray, starts: np.ndarray, comm: Communicator) -> np.ndarray:
    """The sums of the terms from each start to the next."""
    partials = np.empty((1, 2, len(starts) - 1))
    _write_sums(_as_terms(terms), starts, partials[0])
    return settle(partials, comm)


def add_up_by(cells: np.ndarray, terms: np.ndarray, n_cells: int, comm: Communicator) -> np.ndarray:
    """What `np.bincount` would give."""
    partials = np.zeros((1, 2, n_cells))
    _add_to_cells(np.require(cells, np.int32, ["C", "W"]), _as_terms(terms), partials[0])
    return settle(partials, comm)


def class_totals(
    labels: np.ndarray, weights: np.ndarray | None, n_classes: int, comm: Communicator
) -> np.ndarray:
    if weights is None:
        return comm.sum(np.bincount(labels, minlength=n_classes))
    return add_up_by(labels, weights, n_classes, comm)


def _as_terms(terms: np.ndarray) -> np.ndarray:
    return np.require(terms, np.float64, ["C", "W"])  # so that one compilation serves


def _folded(partials: np.ndarray) -> np.ndarray:
    sums = np.empty(partials.shape[1:])
    _fold(partials, sums)
    return sums


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _folded(np.array([first, second]))


@brief_kernel
def _fold(partials: np.ndarray, sums: np.ndarray) -> None:
    """Leave the rounded sum in the high part."""
    for cell in range(sums.shape[1]):
        high = low = 0.0
        for task in range(len(partials)):
            high, low = plus((high, low + partials[task, 1, cell]), partials[task, 0, cell])
        sums[0, cell], sums[1, cell] = plus((high, 0.0), low) if low == low else (high, 0.0)


@kernel
def _write_sums(terms: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> None:
    for run in range(len(starts) - 1):
        write_sum(sums, run, terms[starts[run] :], starts[run + 1] - starts[run])


@kernel
def _add_to_cells(cells: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    for position in range(len(cells)):
        add_to(sums, cells[position], terms[position])
