"""Pulling in the few targets or weights, if any, that would drown all the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.boosting.automatic.recipe import FEWEST_ROWS_TO_VALIDATE
from stagewise.boosting.losses import LOG_LINKED
from stagewise.data.training import TrainingSet

_FAR_OUT = 1_000  # times the range of the other targets
_FAR_HEAVIER = 30  # times the heaviest of the other rows


def with_near_targets(rows: TrainingSet, loss: Any) -> TrainingSet:
    y = rows.y.reshape(len(rows.y), -1)
    offsets = np.zeros(1) if rows.offsets is None else rows.offsets
    if offsets.shape[-1] > y.shape[1]:  # one for each quantile
        offsets = offsets.mean(axis=1, keepdims=True)
    if loss in LOG_LINKED:
        # A large count is no outlier in a large exposure, nor is a large rate in a tiny one.
        exposures = np.exp(offsets - offsets.mean())
        rates = y / exposures
        near_rates = _clip_columns(rates)
        near = np.where(near_rates < rates, np.maximum(near_rates * exposures, _clip_columns(y)), y)
    else:
        excesses = _clip_columns(y - offsets)
        near = np.where(excesses == y - offsets, y, excesses + offsets)
    return replace(rows, y=near.reshape(rows.y.shape))


def with_near_weights(rows: TrainingSet) -> TrainingSet:
    if rows.weights is None or len(rows.weights) < FEWEST_ROWS_TO_VALIDATE:
        return rows
    ordered = np.sort(rows.weights)
    near = ordered[ordered / _FAR_HEAVIER <= ordered[-1 - _few(ordered)]]
    return replace(rows, weights=np.minimum(rows.weights, near[-1]))


def _few(values: np.ndarray) -> int:
    return min(max(len(values) // 1000, 1), 10)


def _clip_columns(y: np.ndarray) -> np.ndarray:
    return np.apply_along_axis(_clip_far_out, 0, y)


def _clip_far_out(y: np.ndarray) -> np.ndarray:
    ordered, few = np.sort(y), _few(y)
    if len(y) < FEWEST_ROWS_TO_VALIDATE or ordered[len(y) // 10] == ordered[-1 - len(y) // 10]:
        return y  # where nearly all are equal, the exceptions are what there is to learn
    with np.errstate(over="ignore"):
        reach = _FAR_OUT * (ordered[-1 - few] - ordered[few])
        near = ordered[(ordered >= ordered[few] - reach) & (ordered <= ordered[-1 - few] + reach)]
    return y.clip(near[0], near[-1])
