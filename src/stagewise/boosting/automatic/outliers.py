"""Pulling in the few targets or weights, if any, that would drown all the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.backends.cpu.quantiles import ranked
from stagewise.backends.cpu.sums import average
from stagewise.boosting.automatic.recipe import FEWEST_ROWS_TO_VALIDATE
from stagewise.boosting.losses import LOG_LINKED
from stagewise.data.training import TrainingSet
from stagewise.runtime.share import Share

_FAR_OUT = 1_000  # times the range of the other targets
_FAR_HEAVIER = 30  # times the heaviest of the other rows


def with_near_targets(rows: TrainingSet, loss: Any) -> TrainingSet:
    y, share = rows.target_columns, rows.share
    offsets = np.zeros(1) if rows.offsets is None else rows.offsets
    if offsets.shape[-1] > y.shape[1]:  # one for each quantile
        offsets = np.ascontiguousarray(offsets).mean(axis=1, keepdims=True)
    if loss in LOG_LINKED:
        # A large count is no outlier in a large exposure, nor is a large rate in a tiny one.
        exposures = np.exp(offsets - average(offsets, None, share.crew))
        rates = y / exposures
        near_rates = _clip_columns(rates, share)
        near = np.where(
            near_rates < rates, np.maximum(near_rates * exposures, _clip_columns(y, share)), y
        )
    else:
        excesses = _clip_columns(y - offsets, share)
        near = np.where(excesses == y - offsets, y, excesses + offsets)
    return rows if np.array_equal(near, y) else replace(rows, y=near.reshape(rows.y.shape))


def with_near_weights(rows: TrainingSet) -> TrainingSet:
    weights, n_rows, crew = rows.weights, rows.share.n_rows, rows.share.crew
    if weights is None or n_rows < FEWEST_ROWS_TO_VALIDATE:
        return rows
    (heavy,) = ranked(weights, [n_rows - 1 - _few(n_rows)], crew)
    heaviest = crew.bounds(weights[weights / _FAR_HEAVIER <= heavy])[1]
    return replace(rows, weights=np.minimum(weights, heaviest))


def _few(n_rows: int) -> int:
    return min(max(n_rows // 1000, 1), 10)


def _clip_columns(y: np.ndarray, share: Share) -> np.ndarray:
    return np.column_stack([_clip_far_out(column, share) for column in y.T])


def _clip_far_out(y: np.ndarray, share: Share) -> np.ndarray:
    if (n_rows := share.n_rows) < FEWEST_ROWS_TO_VALIDATE:
        return y
    ranks = [rank for end in (_few(n_rows), n_rows // 10) for rank in (end, n_rows - 1 - end)]
    low, high, first_decile, last_decile = ranked(y, ranks, share.crew)
    if first_decile == last_decile:
        return y  # where nearly all are equal, the exceptions are what there is to learn
    reach = _FAR_OUT * (high - low)
    return y.clip(*share.crew.bounds(y[(y >= low - reach) & (y <= high + reach)]))
