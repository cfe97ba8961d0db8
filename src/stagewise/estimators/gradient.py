"""`GradientBoostingRegressor` and `GradientBoostingClassifier`."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.data.row_metadata import RowMetadata
from stagewise.estimators import parameters as allowed
from stagewise.estimators.arguments import Rows
from stagewise.estimators.base import Booster
from stagewise.estimators.gradient_base import (
    LOSS_PARAMETERS,
    RULES,
    SHARED_PARAMETERS,
    GradientBooster,
)
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import BoostedClassifier, BoostedRegressor

_RISING_SHARES = allowed.Allowed(
    "a rising list of them",
    lambda v: (
        allowed.COLLECTION.accepts(v)
        and not isinstance(v, set | frozenset)
        and len(v) > 0
        and all(map(allowed.PROPER_SHARE.accepts, v))
        and bool((np.diff(v) > 0).all())
    ),
)


class _LossBooster(GradientBooster):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        return self._fit(
            Rows(X, y, sample_weight, RowMetadata(offset, groups, time)),
            Rows(X_val, y_val, sample_weight_val, RowMetadata(offset_val)),
        )

    fit.__doc__ = (
        (Booster.fit.__doc__ or "").rstrip(" ")
        + """\
        offset, offset_val : one number for each row, or for each row and score, optional
            Added to the score, as the log of an exposure is. Predicting then needs one too.
        groups : one label for each row, optional
            Rows of one group are never divided between training and validation.
        time : one number or date for each row, optional
            Validation then uses the latest rows.
        """
    )


@loadable
class GradientBoostingRegressor(BoostedRegressor, _LossBooster):
    __doc__ = f"""Gradient boosting for one or more numeric targets.

    Parameters
    ----------
    loss : a name, or an object with `value`, `gradient` and perhaps `hessian`
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
    alpha : number between 0 and 1
        The share of the residuals that Huber's loss squares.
    quantile : number between 0 and 1, or a rising list of them
        What the quantile loss predicts. A list gives a column for each, and they never cross.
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
        "alpha": allowed.PROPER_SHARE,
        "quantile": allowed.PROPER_SHARE | _RISING_SHARES,
        "tweedie_power": allowed.between(1, 2),
    }

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        alpha: float = 0.9,
        quantile: Any = 0.5,
        tweedie_power: float = 1.5,
        clip_targets: bool | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        subsample: float = 1.0,
        max_features: float | str = "auto",
        rows_per_threshold: float | str | None = "auto",
        n_models: int | str = "auto",
        derived_features: Any = "auto",
        method: str = "auto",
        leaf_fit: str = "auto",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        checkpoint: Any = None,
        checkpoint_seconds: float = 60.0,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in LOG_LINKED
        return tags


@loadable
class GradientBoostingClassifier(BoostedClassifier, _LossBooster):
    __doc__ = f"""Gradient boosting for two or more classes.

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

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        class_weight: Any = None,
        vector_leaves: bool | str = "auto",
        undo_oversampling: bool | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        subsample: float = 1.0,
        max_features: float | str = "auto",
        rows_per_threshold: float | str | None = "auto",
        n_models: int | str = "auto",
        derived_features: Any = "auto",
        method: str = "auto",
        leaf_fit: str = "auto",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        checkpoint: Any = None,
        checkpoint_seconds: float = 60.0,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())
