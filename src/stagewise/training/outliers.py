"""Pulling in the few targets or weights, if any, that would drown all the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting, GradientSettings
from stagewise.algorithms.losses import LOG_LINKED
from stagewise.algorithms.losses.regression import SquaredError
from stagewise.backends.cpu.dataset import pose_problem
from stagewise.backends.cpu.quantiles import ranked
from stagewise.backends.cpu.sums import average
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool
from stagewise.training.configuration import FEWEST_ROWS_TO_VALIDATE
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import deal_folds
from stagewise.tree.growing import TreeSettings

_FAR_OUT = 1_000  # times the range of the other targets
_FAR_HEAVIER = 30  # times the heaviest of the other rows
_PROBE = GradientSettings(TreeSettings(max_leaf_nodes=8, l2_regularization=1.0), 0.5)
_PROBE_FOLDS, _PROBE_ROUNDS = 5, 6
_LEAST_CHANCE = 0.1  # of being far out; at most one row in 1,000 is


def with_near_targets(rows: TrainingSet, loss: Any, pool: ThreadPool) -> tuple[TrainingSet, int]:
    """The rows with their stray targets pulled in, and how many far ones the columns explain."""
    y, near, comm = rows.target_columns, _near_targets(rows, loss), rows.shard.comm
    n_explained = 0
    for targets, nears in zip(y.T, near.T, strict=True):
        for excesses in targets - nears, nears - targets:
            is_explained = _are_explained(rows, excesses, pool)
            nears[is_explained] = targets[is_explained]
            if count := comm.sum(int(is_explained.sum())):
                n_explained = min(n_explained or count, count)
    return _with_targets(rows, near), n_explained


def with_targets_near(validation: TrainingSet, training: TrainingSet, loss: Any) -> TrainingSet:
    """A validation target is no stray if the training targets go about as far."""
    y, comm = validation.target_columns, training.shard.comm
    low, high = np.transpose([comm.bounds(column) for column in training.target_columns.T])
    is_familiar = (y >= low - (high - low)) & (y <= high + (high - low))
    return _with_targets(validation, np.where(is_familiar, y, _near_targets(validation, loss)))


def _with_targets(rows: TrainingSet, targets: np.ndarray) -> TrainingSet:
    is_same = np.array_equal(targets, rows.target_columns)
    return rows if is_same else replace(rows, y=targets.reshape(rows.y.shape))


def _are_explained(rows: TrainingSet, excesses: np.ndarray, pool: ThreadPool) -> np.ndarray:
    """Flag the rows of positive excess that a classifier foresees from the other such rows."""
    is_far, shard = excesses > 0, rows.shard
    far_excesses = np.concatenate(shard.comm.all_gather(excesses[is_far]))
    is_explained = np.zeros(len(is_far), bool)
    if len(far_excesses) < 2:
        return is_explained
    flags = TrainingSet(rows.schema, rows.table, is_far.astype(np.int32), None, np.arange(2))
    n_folds = min(len(far_excesses), _PROBE_FOLDS)
    folds = deal_folds(flags, n_folds, 0)
    for fold in range(n_folds):
        problem = pose_problem(flags, None, folds == fold, 255, pool)
        booster = GradientBoosting(problem, SquaredError(problem), _PROBE)
        fit_model(booster, Model(rows.schema, None, 0), Schedule(_PROBE_ROUNDS, None))
        chances = booster.scores[0, problem.n_train :]
        is_explained[folds == fold] = chances > _LEAST_CHANCE
    # A typo can fall among them too.
    typical = np.sort(far_excesses)[(len(far_excesses) - 1) // 2]
    return is_far & is_explained & (excesses / _FAR_OUT <= typical)


def _near_targets(rows: TrainingSet, loss: Any) -> np.ndarray:
    y, shard = rows.target_columns, rows.shard
    offsets = np.zeros(1) if rows.offsets is None else rows.offsets
    if offsets.shape[-1] > y.shape[1]:  # one for each quantile
        offsets = np.ascontiguousarray(offsets).mean(axis=1, keepdims=True)
    if loss in LOG_LINKED:
        # A large count is no outlier in a large exposure, nor is a large rate in a tiny one.
        exposures = np.exp(offsets - average(offsets, None, shard.comm))
        rates = y / exposures
        near_rates = _clip_columns(rates, shard)
        return np.where(
            near_rates < rates, np.maximum(near_rates * exposures, _clip_columns(y, shard)), y
        )
    excesses = _clip_columns(y - offsets, shard)
    return np.where(excesses == y - offsets, y, excesses + offsets)


def with_near_weights(rows: TrainingSet) -> TrainingSet:
    weights, n_rows, comm = rows.weights, rows.shard.n_rows, rows.shard.comm
    if weights is None or n_rows < FEWEST_ROWS_TO_VALIDATE:
        return rows
    (heavy,) = ranked(weights, [n_rows - 1 - _few(n_rows)], comm)
    heaviest = comm.bounds(weights[weights / _FAR_HEAVIER <= heavy])[1]
    return replace(rows, weights=np.minimum(weights, heaviest))


def _few(n_rows: int) -> int:
    return min(max(n_rows // 1000, 1), 10)


def _clip_columns(y: np.ndarray, shard: Shard) -> np.ndarray:
    return np.column_stack([_clip_far_out(column, shard) for column in y.T])


def _clip_far_out(y: np.ndarray, shard: Shard) -> np.ndarray:
    if (n_rows := shard.n_rows) < FEWEST_ROWS_TO_VALIDATE:
        return y
    ranks = [rank for end in (_few(n_rows), n_rows // 10) for rank in (end, n_rows - 1 - end)]
    low, high, first_decile, last_decile = ranked(y, ranks, shard.comm)
    if first_decile == last_decile:
        return y  # where nearly all are equal, the exceptions are what there is to learn
    reach = _FAR_OUT * (high - low)
    return y.clip(*shard.comm.bounds(y[(y >= low - reach) & (y <= high + reach)]))
