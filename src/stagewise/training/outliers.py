"""Clipping the few targets or weights, if any, that would dominate all the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.leaf_steps import GradientSettings
from stagewise.algorithms.losses import LOG_LINKED
from stagewise.algorithms.losses.regression import SquaredError
from stagewise.backends.protocol import Array, Backend
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import TreeSettings

_FEWEST_ROWS = 20
_FAR_OUT = 1_000  # times the range of the other targets
_FAR_HEAVIER = 30  # times the heaviest of the other rows
_PROBE = GradientSettings(TreeSettings(max_leaf_nodes=8, l2_regularization=1.0), 0.5)
_PROBE_FOLDS, _PROBE_ROUNDS = 5, 6
_LEAST_CHANCE = 0.1  # of being far out; at most one row in 1,000 is


def clip_targets(rows: TrainingSet, loss: Any, backend: Backend) -> tuple[TrainingSet, int]:
    """The rows with their outliers clipped, and how many were kept as the columns explain them."""
    y, clipped = rows.target_columns, _clipped_targets(rows, loss, backend)
    n_explained = 0
    for targets, own in zip(y.T, clipped.T, strict=True):
        for excesses in targets - own, own - targets:
            is_explained = _are_explained(rows, excesses, backend)
            own[is_explained] = targets[is_explained]
            if count := backend.count(is_explained):
                n_explained = min(n_explained or count, count)
    return _with_targets(rows, clipped), n_explained


def clip_validation_targets(
    validation: TrainingSet, training: TrainingSet, loss: Any, backend: Backend
) -> TrainingSet:
    """A validation target is no outlier if the training targets go about as far."""
    y = validation.target_columns
    low, high = np.transpose([backend.bounds(column) for column in training.target_columns.T])
    is_familiar = (y >= low - (high - low)) & (y <= high + (high - low))
    clipped = _clipped_targets(validation, loss, backend)
    return _with_targets(validation, np.where(is_familiar, y, clipped))


def clip_weights(rows: TrainingSet, backend: Backend) -> TrainingSet:
    weights, n_rows = rows.weights, rows.n_rows
    if weights is None or n_rows < _FEWEST_ROWS:
        return rows
    (heavy,) = backend.order_statistics(weights, [n_rows - 1 - _most_outliers(n_rows)])
    heaviest = backend.bounds(weights[weights / _FAR_HEAVIER <= heavy])[1]
    return replace(rows, weights=np.minimum(weights, heaviest))


def _with_targets(rows: TrainingSet, targets: Array) -> TrainingSet:
    is_same = np.array_equal(targets, rows.target_columns)
    return rows if is_same else replace(rows, y=targets.reshape(rows.y.shape))


def _are_explained(rows: TrainingSet, excesses: Array, backend: Backend) -> Array:
    """Flag the rows of positive excess that a cross-validated model predicts to be such."""
    is_far, is_predicted = excesses > 0, np.zeros(len(excesses), bool)
    if (n_far := backend.count(is_far)) < 2:
        return is_predicted
    flags = TrainingSet(rows.schema, rows.table, is_far.astype(np.int32), None, np.arange(2))
    n_folds = min(n_far, _PROBE_FOLDS)
    folds = Splitter.of(flags, backend).folds(n_folds, 0)
    for fold in range(n_folds):
        data = backend.dataset(flags, None, folds == fold)
        booster = GradientBoosting(data, SquaredError(data), _PROBE)
        fit_model(booster, Model(rows.schema, None, 0), Schedule(_PROBE_ROUNDS, None))
        is_predicted[folds == fold] = booster.scores[0, data.training.rows.stop :] > _LEAST_CHANCE
    # A typo can fall among them too.
    (typical,) = backend.order_statistics(excesses[is_far], [(n_far - 1) // 2])
    return is_far & is_predicted & (excesses / _FAR_OUT <= typical)


def _clipped_targets(rows: TrainingSet, loss: Any, backend: Backend) -> Array:
    def clip(columns: Array) -> Array:
        return np.column_stack([_clip(column, rows.n_rows, backend) for column in columns.T])

    y, offsets = rows.target_columns, np.zeros(1) if rows.offsets is None else rows.offsets
    if offsets.shape[-1] > y.shape[1]:  # one for each quantile
        offsets = np.ascontiguousarray(offsets).mean(axis=1, keepdims=True)
    if loss in LOG_LINKED:
        # A large count is no outlier in a large exposure, nor is a large rate in a tiny one.
        exposures = np.exp(offsets - backend.mean(offsets))
        rates = clip(y / exposures)
        return np.where(rates < y / exposures, np.maximum(rates * exposures, clip(y)), y)
    excesses = clip(y - offsets)
    return np.where(excesses == y - offsets, y, excesses + offsets)


def _most_outliers(n_rows: int) -> int:
    return min(max(n_rows // 1000, 1), 10)


def _clip(y: Array, n_rows: int, backend: Backend) -> Array:
    if n_rows < _FEWEST_ROWS:
        return y
    ends = _most_outliers(n_rows), n_rows // 10
    ranks = [rank for end in ends for rank in (end, n_rows - 1 - end)]
    low, high, first_decile, last_decile = backend.order_statistics(y, ranks)
    if first_decile == last_decile:
        return y  # where nearly all are equal, the exceptions are what there is to learn
    limit = _FAR_OUT * (high - low)
    return y.clip(*backend.bounds(y[(y >= low - limit) & (y <= high + limit)]))
