"""Passes over the rows' weights, which are kept as `log prior - margin`."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK
from stagewise.backends.cpu.sums import write_sum
from stagewise.formulas.elementary import exp
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool, parallel

_LANES = 16
_NO_PRIORS = np.zeros(BLOCK)


class Ledger(Struct):
    log_priors: np.ndarray  # empty if all are 0
    zeros: np.ndarray
    margins: np.ndarray
    weights: np.ndarray
    tops: np.ndarray  # each block's highest log weight
    partials: np.ndarray  # of the last sum, by block
    scratch: np.ndarray  # a block for each thread


def new_ledger(log_priors: np.ndarray, margins: np.ndarray, pool: ThreadPool) -> Ledger:
    return Ledger(
        log_priors=log_priors,
        zeros=_NO_PRIORS,
        margins=margins,
        weights=np.empty(len(margins)),
        tops=np.empty(count_blocks(margins)),
        partials=np.empty((count_blocks(margins), 2, 1)),
        scratch=np.empty((pool.size, BLOCK)),
    )


def count_blocks(rows: np.ndarray) -> int:
    return -(-len(rows) // BLOCK)


@inlined
def rows_of(block: int) -> slice:
    return slice(block * BLOCK, block * BLOCK + BLOCK)


@inlined
def _log_weight_parts(ledger: Ledger, block: int) -> tuple[np.ndarray, np.ndarray]:
    log_priors = ledger.log_priors[rows_of(block)] if len(ledger.log_priors) else ledger.zeros
    return log_priors, ledger.margins[rows_of(block)]


@parallel
def charge(
    block: int, thread: int, ledger: Ledger, losses: np.ndarray, step: float, credit: float
) -> None:
    """Add `credit - step * loss` to each margin, and find the highest log weight."""
    (log_priors, margins), own = _log_weight_parts(ledger, block), losses[rows_of(block)]
    for row in range(len(margins)):
        margins[row] += credit - step * own[row]
    whole = len(margins) // _LANES * _LANES
    tops = simd.splat(-np.inf, _LANES)
    for row in range(0, whole, _LANES):
        tops = max(tops, simd.load(log_priors, row, _LANES) - simd.load(margins, row, _LANES))
    top = simd.lane_max(tops)
    for row in range(whole, len(margins)):
        top = max(top, log_priors[row] - margins[row])
    ledger.tops[block] = top


@parallel
def exponentiate(block: int, thread: int, ledger: Ledger, top: float) -> None:
    """Write the weights, divided by `exp(top)`, and find their sum."""
    log_priors, margins = _log_weight_parts(ledger, block)
    weights = ledger.weights[rows_of(block)]
    for row in range(len(margins)):
        weights[row] = exp(log_priors[row] - margins[row] - top)
    write_sum(ledger.partials[block], 0, weights, len(weights))


@parallel
def weigh(block: int, thread: int, ledger: Ledger, losses: np.ndarray) -> None:
    """Find the sum of weight times loss."""
    weights, own, terms = (
        ledger.weights[rows_of(block)],
        losses[rows_of(block)],
        ledger.scratch[thread],
    )
    for row in range(len(weights)):
        terms[row] = weights[row] * own[row]
    write_sum(ledger.partials[block], 0, terms, len(weights))
