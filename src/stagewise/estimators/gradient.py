"""`GradientBoostingRegressor` and `GradientBoostingClassifier`."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.utils import Tags

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.estimators import parameters as allowed
from stagewise.estimators.base import BoostedClassifier, BoostedRegressor
from stagewise.estimators.gradient_base import (
    LOSS_PARAMETERS,
    RULES,
    SHARED_PARAMETERS,
    GradientBooster,
    suits,
)
from stagewise.estimators.persistence import loadable

_RISING_FRACTIONS = allowed.Allowed(
    "a rising list of them",
    lambda v: (
        allowed.COLLECTION.accepts(v)
        and not isinstance(v, set | frozenset)
        and len(v) > 0
        and all(map(allowed.PROPER_FRACTION.accepts, v))
        and bool((np.diff(v) > 0).all())
    ),
)


@loadable(suits)
@allowed.with_constructor
class GradientBoostingRegressor(BoostedRegressor, GradientBooster):
    __doc__ = f"""Gradient boosting for one or more numeric targets.

    Parameters
    ----------
    loss : a name, or an object with `value`, `gradient` and perhaps `hessian`
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
    alpha : number between 0 and 1
        The fraction of the residuals that Huber's loss squares.
    quantile : number between 0 and 1, or a rising list of them
        What the quantile loss predicts. A list gives a column for each, and they never cross.
    quantile_shifts : list of numbers, None or "auto" [None]
        Added to the quantiles. "auto" makes each cover its fraction of the held-out rows.
    tweedie_power : number between 1 and 2
        The Tweedie loss takes the variance to grow as this power of the mean.
    clip_targets : bool or "auto"
        Whether to pull in the few targets that are a thousand ranges away from all the others,
        unless the columns explain them.
    {LOSS_PARAMETERS}
    {SHARED_PARAMETERS}
    """

    _rules = RULES | {
        "loss": allowed.one_of("squared_error", "absolute_error", "huber", "quantile", *LOG_LINKED)
        | allowed.CUSTOM_LOSS,
        "alpha": allowed.PROPER_FRACTION,
        "quantile": allowed.PROPER_FRACTION | _RISING_FRACTIONS,
        "tweedie_power": allowed.between(1, 2),
    }

    loss: Any = "squared_error"
    _: KW_ONLY
    alpha: float = 0.9
    quantile: Any = 0.5
    quantile_shifts: Any = "auto"
    tweedie_power: float = 1.5
    clip_targets: bool | str = "auto"
    method: str = "auto"
    leaf_fit: str = "auto"
    scoring: Any = "loss"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in LOG_LINKED
        return tags


@loadable(suits)
@allowed.with_constructor
class GradientBoostingClassifier(BoostedClassifier, GradientBooster):
    __doc__ = f"""Gradient boosting for two or more classes, or for several labels as a 0/1 matrix.

    Parameters
    ----------
    loss : "log_loss", "exponential", or an object with `value`, `gradient` and perhaps `hessian`
    class_weight : dict, "balanced" or None
        What the weights of each class's rows are multiplied by.
    vector_leaves : bool or "auto"
        With more than two classes: one tree a round for all of them, and not one for each.
    undo_oversampling : bool or "auto" [False]
        Whether rows that were copied to enlarge a small class count only once.
    {LOSS_PARAMETERS}
    {SHARED_PARAMETERS}
    """

    _rules = RULES | {"loss": allowed.one_of("log_loss", "exponential") | allowed.CUSTOM_LOSS}

    loss: Any = "log_loss"
    _: KW_ONLY
    class_weight: Any = None
    vector_leaves: bool | str = "auto"
    undo_oversampling: bool | str = "auto"
    method: str = "auto"
    leaf_fit: str = "auto"
    scoring: Any = "loss"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
