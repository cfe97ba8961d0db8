"""Cox's partial likelihood, with Efron's rule for tied events. See `protocol.RiskSets`.

A row's hazard ratio is exp(score). Each event has a denominator: the weighted hazard ratios of the
rows still at risk. Of d tied events, the k-th (from 0) leaves out k / d of the tied rows' share.
"""

import numpy as np

from stagewise.backends.cpu.pointwise import BLOCK, count_blocks, rows_of, write_pair
from stagewise.formulas.elementary import exp, log
from stagewise.runtime.communicator import LOCAL
from stagewise.runtime.compiling import inlined, kernel
from stagewise.runtime.structs import Struct
from stagewise.runtime.sums import settle, write_sum
from stagewise.runtime.threads import ThreadPool, parallel

_LARGEST_SCORE = 200.0  # in size; sums of hazard ratios, and their reciprocals, stay finite


class _Sweep(Struct):
    """Events are in order of time."""

    order: np.ndarray  # the rows by time; at one time, the events come first
    weights: np.ndarray
    event_weights: np.ndarray  # of each row; 0 if it is censored
    ratios: np.ndarray  # each row's weighted hazard ratio
    at_risk: np.ndarray  # the sum of the ratios from each place in `order` on
    ties: np.ndarray  # event: the places where its tied events start and stop
    staying: np.ndarray  # event: the fraction of its tied events that are still at risk
    mean_weights: np.ndarray  # event: of its tied events
    denominators: np.ndarray
    hazards: np.ndarray  # cumulative; after each number of events, for a survivor and a tied event
    slots: np.ndarray  # each row's entry in `hazards`
    partials: np.ndarray  # block, high or low, the sum over rows or over events
    scratch: np.ndarray  # a block for each thread


class CpuRiskSets:
    def __init__(self, y: np.ndarray, weights: np.ndarray, pool: ThreadPool) -> None:
        times, is_event = np.abs(y), ~np.signbit(y)
        # Times are not negative, so their bits sort as they do.
        keys = times.view(np.uint64) << np.uint64(1) | ~is_event
        order = np.argsort(keys, kind="stable")
        keys, places = keys[order], np.flatnonzero(is_event[order])
        firsts = np.flatnonzero(np.diff(keys[places], prepend=~keys[places[:1]]))
        sizes = np.diff(firsts, append=len(places))
        starts, stops = places[firsts].repeat(sizes), (places[firsts] + sizes).repeat(sizes)
        n_passed = is_event[order].cumsum()
        n_passed[places] = n_passed[stops - 1]
        slots = np.empty(len(y), np.uint32)
        slots[order] = 2 * n_passed + is_event[order]
        tied_weights = np.add.reduceat(weights[order[places]], firsts)
        self._pool, self._n_blocks = pool, count_blocks(y)
        self._times, self._counts = times[order[places[firsts]]], firsts + sizes
        self._sweep = _Sweep(
            order=order.astype(np.uint32),
            weights=weights,
            event_weights=weights * is_event,
            ratios=np.empty(len(y)),
            at_risk=np.zeros(len(y) + 1),
            ties=np.column_stack([starts, stops]).astype(np.uint32),
            staying=(stops - places) / (stops - starts),
            mean_weights=(tied_weights / sizes).repeat(sizes),
            denominators=np.empty(len(places)),
            hazards=np.zeros(2 * len(places) + 2),
            slots=slots,
            partials=np.zeros((self._n_blocks, 2, 2)),
            scratch=np.empty((pool.size, BLOCK)),
        )

    def loss(
        self, scores: np.ndarray, statistics: np.ndarray | None = None, use_hessian: bool = False
    ) -> float:
        sweep, pairs = self._sweep, np.empty(0, np.float32) if statistics is None else statistics
        _write_ratios(self._pool, self._n_blocks, sweep, scores)
        _accumulate(sweep)
        _finish(self._pool, self._n_blocks, sweep, pairs.ravel(), use_hessian)
        own_scores, log_denominators = settle(sweep.partials, LOCAL)
        return float(log_denominators - own_scores)

    def row_hazards(self) -> np.ndarray:
        return self._sweep.hazards[self._sweep.slots]

    def baseline_hazard(self) -> tuple[np.ndarray, np.ndarray]:
        return self._times, self._sweep.hazards[2 * self._counts]


@inlined
def _bounded(score: float) -> float:
    score = score if score < _LARGEST_SCORE else _LARGEST_SCORE
    return score if score > -_LARGEST_SCORE else -_LARGEST_SCORE


@parallel
def _write_ratios(block: int, thread: int, sweep: _Sweep, scores: np.ndarray) -> None:
    rows, terms = rows_of(block), sweep.scratch[thread]
    own, ratios = scores[rows], sweep.ratios[rows]
    weights, event_weights = sweep.weights[rows], sweep.event_weights[rows]
    for row in range(len(own)):
        ratios[row] = weights[row] * exp(_bounded(own[row]))
        terms[row] = event_weights[row] * _bounded(own[row])
    write_sum(sweep.partials[block], 0, terms, len(own))


@kernel
def _accumulate(sweep: _Sweep) -> None:
    """Running sums: of the ratios back from the last time, and of the hazard on from the first."""
    order, ratios, at_risk, total = sweep.order, sweep.ratios, sweep.at_risk, 0.0
    for place in range(len(order) - 1, -1, -1):
        total += ratios[order[np.uint64(place)]]
        at_risk[np.uint64(place)] = total
    ties, fractions, mean_weights = sweep.ties, sweep.staying, sweep.mean_weights
    denominators, hazards, of_survivor, of_tied = sweep.denominators, sweep.hazards[2:], 0.0, 0.0
    for event in range(len(fractions)):
        staying = fractions[event]
        denominator = staying * at_risk[ties[event, 0]] + (1 - staying) * at_risk[ties[event, 1]]
        denominators[event], step = denominator, mean_weights[event] / denominator
        of_tied = (of_survivor if staying == 1 else of_tied) + staying * step
        of_survivor += step
        hazards[np.uint64(2 * event)], hazards[np.uint64(2 * event + 1)] = of_survivor, of_tied


@parallel
def _finish(block: int, thread: int, sweep: _Sweep, pairs: np.ndarray, use_hessian: bool) -> None:
    """Sum a block of events' log denominators, and write a block of rows' statistics, if any."""
    rows, terms = rows_of(block), sweep.scratch[thread]
    denominators, mean_weights = sweep.denominators[rows], sweep.mean_weights[rows]
    for event in range(len(denominators)):
        terms[event] = mean_weights[event] * log(denominators[event])
    write_sum(sweep.partials[block], 1, terms, len(denominators))
    if not len(pairs):
        return
    hazards, slots, ratios = sweep.hazards, sweep.slots[rows], sweep.ratios[rows]
    weights, event_weights = sweep.weights[rows], sweep.event_weights[rows]
    own = pairs[2 * block * BLOCK :]
    for row in range(len(slots)):
        expected = ratios[row] * hazards[slots[row]]
        hessian = expected if use_hessian else weights[row]
        write_pair(own, row, 1.0, event_weights[row] - expected, hessian)
