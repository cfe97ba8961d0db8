"""Split conformal intervals (Lei et al. 2018), in units of each row's expected noise.

A model of several quantiles knows that noise: it is the gap between the outer two. For any other
model, a few small trees learn it from half of the calibration rows. The residuals of the other
half are exchangeable with those of new rows, which is what guarantees the coverage.
"""

import math
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.leaf_steps import GradientSettings
from stagewise.algorithms.losses import LossChoice
from stagewise.backends.protocol import Backend
from stagewise.data.training import TrainingSet
from stagewise.inference.derived import extended
from stagewise.inference.predictor import Predictor
from stagewise.model.calibration import Calibration, with_predictions
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest
from stagewise.model.link import Link
from stagewise.model.table import Table, take_rows
from stagewise.model.trees import assemble
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import TreeSettings

_FEWEST_ROWS_TO_LEARN_NOISE = 200
_LEAST_NOISE = 0.05  # as a fraction of the mean, since residuals are divided by it
_N_FOLDS, _MAX_BINS = 4, 64
_SETTINGS = GradientSettings(
    TreeSettings(max_depth=3, min_samples_leaf=15), 0.1, method="gradient", n_models=_N_FOLDS
)
_SCHEDULE = Schedule(n_rounds=300, patience=10)


def calibrate(
    model: Model, table: Table, predicted: np.ndarray, y: np.ndarray, backend: Backend
) -> Calibration:
    """`predicted` and `y` have a row for each row of `table`."""
    centres, gaps = _centres_and_gaps(model, predicted)
    sizes = np.abs(y - centres)
    floors = np.where(sizes.any(axis=0), _LEAST_NOISE * sizes.mean(axis=0), 1.0)
    spread, is_held_out = assemble([], np.log(floors), 1), np.ones(len(y), bool)
    if model.link is not Link.SORTED and len(y) >= _FEWEST_ROWS_TO_LEARN_NOISE:
        rows = TrainingSet(model.schema, extended(table, centres.T), sizes + floors, None, None)
        is_held_out = Splitter.of(rows, backend).hold_out(0.5, model.seed)
        half = np.flatnonzero(~is_held_out)
        rows = replace(rows, table=take_rows(rows.whole_table, half), y=rows.y[half])
        spread = _learn_noise(model, rows, backend.for_rows(rows))
    misses = (y - centres) / (gaps + _noise(spread, model, table, centres, backend))
    return Calibration(spread, np.sort(misses[is_held_out], axis=0))


def intervals(
    model: Model, table: Table, predicted: np.ndarray, coverage: float, backend: Backend
) -> np.ndarray:
    """Row, target, and the two ends. Each end is missed equally often."""
    assert model.calibration
    misses, (centres, gaps) = model.calibration.misses, _centres_and_gaps(model, predicted)
    rank = math.floor((len(misses) + 1) * (1 - coverage) / 2 + 1e-9)
    if rank < 1:
        raise ValueError(
            f"The calibration supports a coverage of at most {1 - 2 / (len(misses) + 1):.4f}, "
            f"not {coverage}. Call 'calibrate' with more rows."
        )
    noise = gaps + _noise(model.calibration.spread, model, table, centres, backend)
    ends = centres[..., None] + noise[..., None] * misses[[rank - 1, -rank]].T
    return np.maximum(ends, 0) if model.link is Link.LOG else ends


def _centres_and_gaps(model: Model, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    if model.link is not Link.SORTED:
        return predicted, 0.0
    low, high = predicted[:, :1] / 2, predicted[:, -1:] / 2
    return high + low, high - low


def _noise(
    spread: Forest, model: Model, table: Table, centres: np.ndarray, backend: Backend
) -> np.ndarray:
    predictor = Predictor(spread, with_predictions(model.category_counts, model.n_targets))
    return np.exp(backend.predict(predictor, extended(table, centres.T)))


def _learn_noise(model: Model, rows: TrainingSet, backend: Backend) -> Forest:
    n_derived = model.derived.n_features + model.n_targets
    folds, boosters = Splitter.of(rows, backend).folds(_N_FOLDS, model.seed), []
    for fold in range(_N_FOLDS):
        data = backend.dataset(rows, None, folds == fold, max_bins=_MAX_BINS, n_derived=n_derived)
        boosters.append(GradientBoosting(data, LossChoice("gamma").make(data), _SETTINGS))
    blank = Model(model.schema, None, model.seed)
    return fit_model(FoldEnsemble(boosters), blank, _SCHEDULE).forest
