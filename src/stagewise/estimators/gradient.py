"""`GradientBoostingRegressor` and `GradientBoostingClassifier`."""

from typing import Any

from stagewise.backends.draft import TreeSettings
from stagewise.boosting.fitting import fit_model
from stagewise.boosting.gradient import GradientBoosting, GradientSettings
from stagewise.boosting.losses import make_loss
from stagewise.data.training import TrainingSet
from stagewise.estimators import parameters as allowed
from stagewise.estimators.base import Booster
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import BoostedClassifier, BoostedRegressor
from stagewise.model.fitted import Model

_RULES = allowed.COMMON | {
    "n_estimators": allowed.whole(1) | allowed.AUTO,
    "method": allowed.one_of("auto", "gradient", "newton"),
    "leaf_fit": allowed.one_of("auto", "exact", "newton"),
    "subsample": allowed.SHARE,
    "max_features": allowed.SHARE,
    "l2_regularization": allowed.NOT_NEGATIVE,
}


class _GradientBooster(Booster):
    def _train(self, start: Model, training: TrainingSet, validation: TrainingSet | None) -> Model:
        is_auto = self.n_estimators == "auto"
        stops = is_auto if self.early_stopping == "auto" else self.early_stopping
        problem, patience = self._pose(start, training, validation, stops, self.max_bins)
        tree = TreeSettings(
            max_leaf_nodes=self.max_leaf_nodes,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            l2_regularization=self.l2_regularization,
            max_features=self.max_features,
        )
        settings = GradientSettings(
            tree, self.learning_rate, float(self.subsample), self.method, self.leaf_fit
        )
        loss = make_loss(
            self.loss, problem, getattr(self, "alpha", 0.9), getattr(self, "quantile", 0.5)
        )
        n_rounds = (5000 if patience else 100) if is_auto else self.n_estimators
        schedule = self._schedule(start, n_rounds, patience)
        return fit_model(GradientBoosting(problem, loss, settings), start, schedule)


@loadable
class GradientBoostingRegressor(BoostedRegressor, _GradientBooster):
    """Gradient boosting for a numeric target."""

    _rules = _RULES | {
        "loss": allowed.one_of("squared_error", "absolute_error", "huber", "quantile")
        | allowed.CUSTOM_LOSS,
        "alpha": allowed.PROPER_SHARE,
        "quantile": allowed.PROPER_SHARE,
    }

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        alpha: float = 0.9,
        quantile: float = 0.5,
        n_estimators: int | str = "auto",
        learning_rate: float = 0.1,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        method: str = "auto",
        leaf_fit: str = "auto",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        checkpoint: Any = None,
        checkpoint_seconds: float = 60.0,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.quantile = quantile
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.method = method
        self.leaf_fit = leaf_fit
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.checkpoint_seconds = checkpoint_seconds
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose


@loadable
class GradientBoostingClassifier(BoostedClassifier, _GradientBooster):
    """Gradient boosting for two or more classes."""

    _rules = _RULES | {"loss": allowed.one_of("log_loss", "exponential") | allowed.CUSTOM_LOSS}

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        class_weight: Any = None,
        n_estimators: int | str = "auto",
        learning_rate: float = 0.1,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        method: str = "auto",
        leaf_fit: str = "auto",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        checkpoint: Any = None,
        checkpoint_seconds: float = 60.0,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self.loss = loss
        self.class_weight = class_weight
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.method = method
        self.leaf_fit = leaf_fit
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.checkpoint_seconds = checkpoint_seconds
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
