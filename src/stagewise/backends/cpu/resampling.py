"""Drawing rows with replacement, and the row losses of AdaBoost.R2."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK
from stagewise.backends.cpu.reweighting import rows_of
from stagewise.formulas.draws import mix, uniform
from stagewise.formulas.elementary import exp
from stagewise.runtime.team import Team, parallel

LINEAR, SQUARE, EXPONENTIAL = range(3)
_SLOTS = 4  # of the guide table for each row; with more, fewer draws need a search


def draw_counts(weights: np.ndarray, key: int, team: Team) -> np.ndarray:
    """How often each row comes up in as many draws as there are rows, in proportion to weight.

    The draws are first shared among the blocks, and each block then makes its own.
    """
    shares = np.array([len(weights)])
    if len(weights) > BLOCK:
        totals = np.add.reduceat(weights, np.arange(0, len(weights), BLOCK))
        generator = np.random.default_rng(key % 2**64)
        shares = generator.multinomial(len(weights), totals / totals.sum())
    counts = np.empty(len(weights), np.int32)
    scratch = np.empty((team.size, BLOCK)), np.empty((team.size, _SLOTS * BLOCK + 1), np.uint16)
    _draw_in_block(team, len(shares), weights, shares, key, *scratch, counts)
    return counts


@parallel
def _draw_in_block(
    block: int,
    thread: int,
    weights: np.ndarray,
    shares: np.ndarray,
    key: int,
    all_ends: np.ndarray,
    guides: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Lay the rows end to end, and drop points on them. A guide table says where to look."""
    own, own_counts = weights[rows_of(block)], counts[rows_of(block)]
    ends, guide, n_slots, total = all_ends[thread], guides[thread], _SLOTS * len(own), 0.0
    for row in range(len(own)):
        total += own[row]
        ends[row], own_counts[row] = total, 0
    for slot in range(n_slots + 1):
        guide[slot] = 0
    for row in range(len(own)):
        ends[row] = ends[row] / total * n_slots
    for row in range(len(own)):
        guide[np.uint32(ends[row])] = row + 1
    passed = np.uint16(0)
    for slot in range(n_slots):
        guide[slot], passed = passed, max(passed, guide[slot])
    block_key = mix(key, block)
    for draw in range(shares[block]):
        point = uniform(block_key, draw) * n_slots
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
