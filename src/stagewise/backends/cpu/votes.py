"""Passes over labelled rows, for the classifiers of the AdaBoost family."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK, write_pair
from stagewise.backends.cpu.reweighting import rows_of
from stagewise.runtime.threads import parallel

_LIGHTEST = 1e-30  # so that no weight is zero as a float32


@parallel
def write_class_pairs(
    block: int, thread: int, labels: np.ndarray, weights: np.ndarray, statistics: np.ndarray
) -> None:
    """`statistics` is flat."""
    own_labels, own = labels[rows_of(block)], weights[rows_of(block)]
    pairs = statistics[2 * block * BLOCK :]
    for row in range(len(own)):
        write_pair(pairs, row, 1.0, own_labels[row], own[row] + _LIGHTEST)


@parallel
def mark_mistakes(
    block: int,
    thread: int,
    labels: np.ndarray,
    leaves: np.ndarray,
    votes: np.ndarray,
    wrong: np.ndarray,
) -> None:
    own_labels, own_leaves, own = (
        labels[rows_of(block)],
        leaves[rows_of(block)],
        wrong[rows_of(block)],
    )
    for row in range(len(own)):
        own[row] = votes[np.uint32(own_leaves[row])] != own_labels[row]


@parallel
def sign_values(
    block: int,
    thread: int,
    labels: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    signed: np.ndarray,
) -> None:
    """Write `y * f(x)`, where the labels 0 and 1 stand for -1 and +1."""
    own_labels, own_leaves, own = (
        labels[rows_of(block)],
        leaves[rows_of(block)],
        signed[rows_of(block)],
    )
    for row in range(len(own)):
        own[row] = (2 * own_labels[row] - 1) * values[np.uint32(own_leaves[row])]


@parallel
def add_votes(
    block: int,
    thread: int,
    leaves: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
    scores: np.ndarray,
) -> None:
    own_leaves, own = leaves[rows_of(block)], scores[rows_of(block)]
    for row in range(len(own)):
        own[row, outputs[own_leaves[row]]] += values[own_leaves[row]]


@parallel
def mark_outvoted(
    block: int,
    thread: int,
    labels: np.ndarray,
    scores: np.ndarray,
    is_signed: bool,
    wrong: np.ndarray,
) -> None:
    """Mark the rows whose label has not the highest score, or not the sign of their one score."""
    own_labels, own_scores, own = (
        labels[rows_of(block)],
        scores[rows_of(block)],
        wrong[rows_of(block)],
    )
    for row in range(len(own)):
        winner = 1 if is_signed and own_scores[row, 0] > 0 else 0
        for output in range(1, scores.shape[1]):
            winner = output if own_scores[row, output] > own_scores[row, winner] else winner
        own[row] = winner != own_labels[row]
