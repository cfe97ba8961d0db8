"""What a survival fit needs before and after its rounds: the errors' scale, and the curves."""

from dataclasses import replace

import numpy as np

from stagewise.algorithms.losses import LossChoice
from stagewise.algorithms.losses.survival import COX, fit_error_distribution
from stagewise.backends.protocol import Array, Backend
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.model.survival import BaselineHazard, SurvivalCurves, TimeDistribution

_FINEST_STEP = 1e-3  # of the log hazard, so that the model does not grow with the rows
_NEAR_THE_BEST = 0.01  # of the validation loss


def scale_without_columns(rows: TrainingSet, distribution: str, backend: Backend) -> float:
    """The scale that suits the times before any tree explains them."""
    offsets = np.zeros_like(rows.y) if rows.offsets is None else rows.offsets[:, 0]
    return fit_error_distribution(backend.dataset(rows), distribution, offsets)[1]


def fit_curves(
    model: Model, rows: TrainingSet, loss: LossChoice, backend: Backend
) -> SurvivalCurves:
    if loss.loss != COX and loss.aft_scale != "auto":
        return TimeDistribution(loss.aft_distribution, 0.0, float(loss.aft_scale))
    data, risks = backend.dataset(rows), _risks(model, rows, backend)
    if loss.loss != COX:
        shift, scale = fit_error_distribution(data, loss.aft_distribution, risks)
        return TimeDistribution(loss.aft_distribution, shift, scale)
    sets = backend.risk_sets(data.y, np.ones_like(risks) if data.weights is None else data.weights)
    sets.loss(risks)
    times, hazards = sets.baseline_hazard()
    logs = np.log(hazards)
    is_kept = np.diff(logs // _FINEST_STEP, prepend=-np.inf) > 0
    return BaselineHazard(times[is_kept], logs[is_kept])


def _risks(model: Model, rows: TrainingSet, backend: Backend) -> Array:
    """Out of fold where there are folds, as a row's own outcome makes its risk too sure.

    Well past the best round, one booster's risks are too much noisier than the average's.
    """
    table = backend.with_derived(rows.table, model.derived, model.schema)
    data = backend.dataset(replace(rows, table=table), n_derived=model.derived.n_features)
    risks, held_out = data.scores(model.forest)[0], model.held_out
    if held_out and held_out.is_of_training_rows and model.chosen["n_models"] > 1:
        losses = model.history.get("validation_loss", np.full(model.n_rounds, np.nan))
        if not (losses[model.n_rounds - 1] > losses + _NEAR_THE_BEST * np.abs(losses)).any():
            risks[held_out.rows] = held_out.scores[0, :, 0]
    return risks
