"""`protocol.RowWeights`: AdaBoost's row weights, kept as `log prior - margin`."""

import math

import numpy as np

from stagewise.backends.cpu.pointwise import BLOCK, count_blocks, rows_of
from stagewise.formulas.elementary import exp
from stagewise.runtime import simd
from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.compiling import inlined
from stagewise.runtime.structs import Struct
from stagewise.runtime.sums import add_up, settle, write_sum
from stagewise.runtime.threads import ThreadPool, parallel

_LARGEST_EXPONENT = 700.0
_LANES = 16


class CpuRowWeights:
    """Weights in proportion to `prior * exp(-margin)`.

    Only the margins are carried from round to round. So nothing overflows, and a row whose weight
    has become too small for a float can still regain it.
    """

    def __init__(
        self, priors: np.ndarray, margins: np.ndarray, pool: ThreadPool, comm: Communicator = LOCAL
    ) -> None:
        """Empty `priors` are all 1. `margins` is changed in place from now on."""
        self._buffers = _Buffers(
            log_priors=np.log(priors),
            zeros=np.zeros(min(len(margins), BLOCK)),
            margins=margins,
            weights=np.empty(len(margins)),
            tops=np.empty(count_blocks(margins)),
            partials=np.empty((count_blocks(margins), 2, 1)),
            scratch=np.empty((pool.size, BLOCK)),
        )
        self._run, self._comm = (pool, len(self._buffers.tops), self._buffers), comm
        self._prior_total = add_up(priors, comm) or comm.sum(len(margins))
        self.values = self._buffers.weights  # the largest is 1
        self.multiply(np.zeros(len(margins)), 0.0)

    def mean(self, losses: np.ndarray) -> float:
        _sum_weighted(*self._run, losses)
        return settle(self._buffers.partials, self._comm).item() / self.total

    def multiply(self, losses: np.ndarray, step: float, credit: float = 0.0) -> None:
        """Multiply each weight by `exp(step * loss - credit)`, and normalise."""
        _move_margins(*self._run, losses, step, credit)
        self._top = float(self._comm.max(max(self._buffers.tops.tolist(), default=-math.inf)))
        if not math.isfinite(self._top):
            raise ValueError("The fit diverged: its steps are not finite. Lower learning_rate.")
        _exponentiate(*self._run, self._top)
        self.total = settle(self._buffers.partials, self._comm).item()

    def exponential_loss(self, offset: float = 0.0) -> float:
        """The mean of `exp(offset - margin)` under the priors."""
        log_loss = offset + self._top + math.log(self.total / self._prior_total)
        return math.exp(min(log_loss, _LARGEST_EXPONENT))


class _Buffers(Struct):
    log_priors: np.ndarray  # empty if all are 0
    zeros: np.ndarray
    margins: np.ndarray
    weights: np.ndarray
    tops: np.ndarray  # each block's highest log weight
    partials: np.ndarray  # of the last sum, by block
    scratch: np.ndarray  # a block for each thread


@inlined
def _log_weight_parts(buffers: _Buffers, block: int) -> tuple[np.ndarray, np.ndarray]:
    log_priors = buffers.log_priors[rows_of(block)] if len(buffers.log_priors) else buffers.zeros
    return log_priors, buffers.margins[rows_of(block)]


@parallel
def _move_margins(
    block: int, thread: int, buffers: _Buffers, losses: np.ndarray, step: float, credit: float
) -> None:
    """Add `credit - step * loss` to each margin, and find the highest log weight."""
    (log_priors, margins), own = _log_weight_parts(buffers, block), losses[rows_of(block)]
    for row in range(len(margins)):
        margins[row] += credit - step * own[row]
    whole = len(margins) // _LANES * _LANES
    tops = simd.splat(-np.inf, _LANES)
    for row in range(0, whole, _LANES):
        tops = max(tops, simd.load(log_priors, row, _LANES) - simd.load(margins, row, _LANES))
    top = simd.lane_max(tops)
    for row in range(whole, len(margins)):
        top = max(top, log_priors[row] - margins[row])
    buffers.tops[block] = top


@parallel
def _exponentiate(block: int, thread: int, buffers: _Buffers, top: float) -> None:
    """Write the weights, divided by `exp(top)`, and find their sum."""
    log_priors, margins = _log_weight_parts(buffers, block)
    weights = buffers.weights[rows_of(block)]
    for row in range(len(margins)):
        weights[row] = exp(log_priors[row] - margins[row] - top)
    write_sum(buffers.partials[block], 0, weights, len(weights))


@parallel
def _sum_weighted(block: int, thread: int, buffers: _Buffers, losses: np.ndarray) -> None:
    """Find the sum of weight times loss."""
    weights, own = buffers.weights[rows_of(block)], losses[rows_of(block)]
    terms = buffers.scratch[thread]
    for row in range(len(weights)):
        terms[row] = weights[row] * own[row]
    write_sum(buffers.partials[block], 0, terms, len(weights))
