"""`GradientBoostingSurvival`."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from stagewise.algorithms.losses.survival import AFT, COX
from stagewise.data.lazy import is_dask, unsupported_on_dask
from stagewise.data.target_forms import read_censored_times
from stagewise.data.targets import read_weights
from stagewise.estimators import parameters as allowed
from stagewise.estimators.gradient_base import RULES, SHARED_PARAMETERS, GradientBooster, suits
from stagewise.estimators.metrics import concordance
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import PredictsSurvival
from stagewise.estimators.state import on_one_model, pinned
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.model.survival import DISTRIBUTIONS
from stagewise.training.context import FitContext
from stagewise.training.survival import fit_curves, scale_without_columns


def _suits(model: Model) -> bool:
    return suits(model) and (model.link, model.n_targets) == (Link.IDENTITY, 1)


@loadable(_suits)
@allowed.with_constructor
class GradientBoostingSurvival(PredictsSurvival, GradientBooster):
    __doc__ = f"""Gradient boosting for the time to an event, which some rows have not reached yet.

    `y` holds each row's event and time, as a structured array or as two columns. `predict` gives a
    risk: the higher, the earlier the event. See docs/survival.md.

    Parameters
    ----------
    loss : "cox" or "aft"
        Proportional hazards, or accelerated failure time.
    aft_distribution : "normal", "logistic" or "extreme"
        Of the log of the time, so that the time is log-normal, log-logistic or Weibull.
    aft_scale : positive number or "auto"
        The scale of that distribution.
    method : "newton", "gradient" or "auto"
    leaf_fit : "newton", "exact" or "auto"
        Whether splits use the loss's curvature, and whether leaves take one Newton step.
    {SHARED_PARAMETERS}
    """

    _rules = RULES | {
        "loss": allowed.one_of(COX, AFT),
        "aft_distribution": allowed.one_of(*DISTRIBUTIONS),
        "aft_scale": allowed.between(0.001, 1000) | allowed.AUTO,
    }

    loss: str = COX
    _: KW_ONLY
    aft_distribution: str = "normal"
    aft_scale: float | str = "auto"
    method: str = "auto"
    leaf_fit: str = "auto"

    def _train(self, context: FitContext) -> Model:
        rows, backend, loss, own = context.training, context.backend, self._loss_choice(), self
        if self.loss == AFT and self.aft_scale == "auto":
            loss.check_targets(rows, "y", backend)
            own = pinned(self)
            own.aft_scale = scale_without_columns(rows, self.aft_distribution, backend)
        start = replace(context.start, survival=None)  # more rounds would outdate the curves
        model = GradientBooster._train(own, replace(context, start=start))
        return replace(model, survival=fit_curves(model, rows, loss, backend))

    def _objective(self) -> list[str]:
        return ["loss", "aft_distribution", "aft_scale"] if self.loss == AFT else ["loss"]

    @on_one_model
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Harrell's concordance: how often, of two rows, the one of higher risk fails first."""
        if is_dask(X) or is_dask(y):
            raise unsupported_on_dask("Concordance", "Score a sample in memory")
        risks = self.predict(X, offset)
        weights = read_weights(sample_weight, len(risks), "sample_weight")
        return concordance(read_censored_times(y, len(risks), "y"), risks, weights)

    def suspect_rows(self, X: Any, y: Any, *, offset: Any = None) -> np.ndarray:
        raise ValueError(
            "suspect_rows compares predictions with labels, but a risk is no prediction of a "
            "censored time."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
