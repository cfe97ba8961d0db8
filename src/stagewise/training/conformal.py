"""Split conformal intervals (Lei et al. 2018), in units of each row's expected noise.

A model of several quantiles knows that noise: it is the gap between the outer two. For any other
model, half of the calibration rows teach it to a few small trees. The residuals of rows that
taught nothing are exchangeable with those of new rows, which is what guarantees the coverage.
"""

import math
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting, GradientSettings
from stagewise.algorithms.losses import LossChoice
from stagewise.backends.cpu.dataset import pose_problem
from stagewise.data.training import TrainingSet
from stagewise.inference.derived import extended
from stagewise.inference.predictor import Predictor
from stagewise.model.calibration import Calibration, with_predictions
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest
from stagewise.model.link import Link
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.model.trees import assemble
from stagewise.runtime.threads import ThreadPool
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import deal_folds, hold_out
from stagewise.tree.growing import TreeSettings

_FEWEST_ROWS_TO_LEARN_NOISE = 200
_LEAST_NOISE = 0.05  # as a share of the mean, since residuals are divided by it
_N_FOLDS, _MAX_BINS = 4, 64
_SETTINGS = GradientSettings(TreeSettings(max_depth=3, min_samples_leaf=15), 0.1, method="gradient")
_SCHEDULE = Schedule(n_rounds=300, patience=10)


def calibrate(
    model: Model, table: Table, predicted: np.ndarray, y: np.ndarray, pool: ThreadPool
) -> Calibration:
    """`predicted` and `y` have a row for each row of `table`."""
    centres, gaps = _centres_and_gaps(model, predicted)
    sizes = np.abs(y - centres)
    floors = np.where(sizes.any(axis=0), _LEAST_NOISE * sizes.mean(axis=0), 1.0)
    spread, is_judged = assemble([], np.log(floors), 1), np.ones(len(y), bool)
    if model.link is not Link.SORTED and len(y) >= _FEWEST_ROWS_TO_LEARN_NOISE:
        rows = TrainingSet(model.schema, extended(table, centres.T), sizes + floors, None, None)
        is_judged = hold_out(rows, 0.5, model.seed)
        spread = _learn_noise(model, _take(rows, np.flatnonzero(~is_judged)), pool)
    misses = (y - centres) / (gaps + _noise(spread, model, table, centres, pool))
    return Calibration(spread, np.sort(misses[is_judged], axis=0))


def intervals(
    model: Model, table: Table, predicted: np.ndarray, coverage: float, pool: ThreadPool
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
    noise = gaps + _noise(model.calibration.spread, model, table, centres, pool)
    ends = centres[..., None] + noise[..., None] * misses[[rank - 1, -rank]].T
    return np.maximum(ends, 0) if model.link is Link.LOG else ends


def _centres_and_gaps(model: Model, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    if model.link is not Link.SORTED:
        return predicted, 0.0
    low, high = predicted[:, :1] / 2, predicted[:, -1:] / 2
    return high + low, high - low


def _noise(
    spread: Forest, model: Model, table: Table, centres: np.ndarray, pool: ThreadPool
) -> np.ndarray:
    predictor = Predictor(spread, with_predictions(model.category_counts, model.n_targets))
    return np.exp(predictor.scores(extended(table, centres.T), pool))


def _learn_noise(model: Model, rows: TrainingSet, pool: ThreadPool) -> Forest:
    counts = with_predictions(model.category_counts, model.n_targets)
    folds, members = deal_folds(rows, _N_FOLDS, model.seed), []
    for fold in range(_N_FOLDS):
        problem = pose_problem(rows, None, folds == fold, _MAX_BINS, pool)
        problem = replace(problem, category_counts=counts)
        members.append(GradientBoosting(problem, LossChoice("gamma").make(problem), _SETTINGS))
    return fit_model(FoldEnsemble(members), Model(model.schema, None, model.seed), _SCHEDULE).forest


def _take(rows: TrainingSet, chosen: np.ndarray) -> TrainingSet:
    table = rows.whole_table
    if isinstance(table, SparseTable):
        table = SparseTable(table.matrix[chosen])
    else:
        table = DenseTable([column[chosen] for column in table.columns], len(chosen))
    return replace(rows, table=table, y=rows.y[chosen])
