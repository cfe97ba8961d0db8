"""Intervals around a calibrated regressor's predictions."""

import math

import numpy as np

from stagewise.inference.derived import extended
from stagewise.inference.predictor import Predictor
from stagewise.model.calibration import with_predictions
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool


def intervals(
    model: Model, table: Table, predicted: np.ndarray, coverage: float, pool: ThreadPool
) -> np.ndarray:
    """Row, target, and the two ends. `predicted` is rows by outputs."""
    assert model.calibration
    centres, gaps = centres_and_gaps(model, predicted)
    counts = with_predictions(model.category_counts, model.n_targets)
    log_noise = Predictor(model.calibration.spread, counts).scores(extended(table, centres.T), pool)
    ends = centres[..., None] + (gaps + np.exp(log_noise))[..., None] * end_misses(model, coverage)
    return np.maximum(ends, lower_limits(model)[:, None])


def end_misses(model: Model, coverage: float) -> np.ndarray:
    """Target, end: its distance from the centre in units of noise. Each is passed as often."""
    assert model.calibration
    misses = model.calibration.misses
    rank = math.floor((len(misses) + 1) * (1 - coverage) / 2 + 1e-9)
    if rank < 1:
        raise ValueError(
            f"The calibration supports a coverage of at most {1 - 2 / (len(misses) + 1):.4f}, "
            f"not {coverage}. Call 'calibrate' with more rows."
        )
    return misses[[rank - 1, -rank]].T


def lower_limits(model: Model) -> np.ndarray:
    """For each target, 0 or minus infinity."""
    assert model.calibration
    return np.where(model.calibration.is_not_negative | (model.link is Link.LOG), 0.0, -np.inf)


def centres_and_gaps(model: Model, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Several quantiles give the middle of the outer two, and half the distance between them."""
    if model.link is not Link.SORTED:
        return predicted, 0.0
    low, high = predicted[:, :1] / 2, predicted[:, -1:] / 2
    return high + low, high - low
