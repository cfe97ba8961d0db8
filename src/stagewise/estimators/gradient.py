"""`GradientBoostingRegressor` and `GradientBoostingClassifier`."""

from functools import partial
from typing import Any

from stagewise.boosting.automatic.recipe import DERIVED_KINDS, Recipe
from stagewise.boosting.automatic.staging import Staging
from stagewise.boosting.automatic.training import train
from stagewise.boosting.losses import make_loss
from stagewise.data.training import TrainingSet
from stagewise.estimators import parameters as allowed
from stagewise.estimators.base import Booster
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import BoostedClassifier, BoostedRegressor
from stagewise.model.fitted import Model

_RECIPE_RULES = {
    name: allowed.COMMON[name] for name in Recipe.__dataclass_fields__ if name in allowed.COMMON
} | {
    "l2_regularization": allowed.NOT_NEGATIVE,
    "subsample": allowed.SHARE,
    "max_features": allowed.SHARE,
    "rows_per_threshold": allowed.POSITIVE | allowed.NONE,
    "method": allowed.one_of("gradient", "newton"),
    "leaf_fit": allowed.one_of("exact", "newton"),
    "n_models": allowed.whole(1, 1000),
    "derived_features": allowed.some_of(*DERIVED_KINDS),
    "n_estimators": allowed.whole(1),
    "early_stopping": allowed.FLAG,
}
_RULES = allowed.COMMON | {name: rule | allowed.AUTO for name, rule in _RECIPE_RULES.items()}


class _GradientBooster(Booster):
    def _train(self, start: Model, training: TrainingSet, validation: TrainingSet | None) -> Model:
        names = [*_RECIPE_RULES, "vector_leaves", "clip_targets"]
        given = {name: getattr(self, name, "auto") for name in names}
        given = {name: value for name, value in given.items() if not allowed.AUTO.accepts(value)}
        if "derived_features" in given:
            given["derived_features"] = tuple(given["derived_features"] or ())
        if given.get("vector_leaves") and self.leaf_fit == "exact":
            raise ValueError(
                "vector_leaves=True takes Newton steps, so leaf_fit cannot be 'exact'."
            )
        options = {
            name: getattr(self, name) for name in ("alpha", "quantile") if hasattr(self, name)
        }
        staging = Staging(
            training, validation, partial(make_loss, self.loss, **options), start.seed, self._team
        )
        return train(staging, start, self.loss, given, self._schedule, self.verbose)

    def _suits(self, model: Model) -> bool:
        rules = _RECIPE_RULES | dict.fromkeys(["vector_leaves", "clip_targets"], allowed.FLAG)
        rules |= {
            "method": _RULES["method"],
            "leaf_fit": _RULES["leaf_fit"],
            "refit_rounds": allowed.whole(1),
        }
        is_sound = all(
            name in rules and rules[name].accepts(value) for name, value in model.chosen.items()
        )
        return is_sound and super()._suits(model)

    @property
    def chosen_parameters_(self) -> dict[str, Any]:
        """What the parameters came to, "auto" ones included. Passing them back skips the search."""
        chosen = {name: value for name, value in self._model.chosen.items() if name in self._rules}
        return {"n_estimators": self.n_estimators_} | chosen


@loadable
class GradientBoostingRegressor(BoostedRegressor, _GradientBooster):
    """Gradient boosting for a numeric target."""

    _rules = _RULES | {
        "loss": allowed.one_of("squared_error", "absolute_error", "huber", "quantile")
        | allowed.CUSTOM_LOSS,
        "alpha": allowed.PROPER_SHARE,
        "quantile": allowed.PROPER_SHARE,
        "clip_targets": allowed.FLAG | allowed.AUTO,
    }

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        alpha: float = 0.9,
        quantile: float = 0.5,
        clip_targets: bool | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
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
        self.loss = loss
        self.alpha = alpha
        self.quantile = quantile
        self.clip_targets = clip_targets
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.rows_per_threshold = rows_per_threshold
        self.n_models = n_models
        self.derived_features = derived_features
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

    _rules = _RULES | {
        "loss": allowed.one_of("log_loss", "exponential") | allowed.CUSTOM_LOSS,
        "vector_leaves": allowed.FLAG | allowed.AUTO,
    }

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        class_weight: Any = None,
        vector_leaves: bool | str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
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
        self.loss = loss
        self.class_weight = class_weight
        self.vector_leaves = vector_leaves
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.rows_per_threshold = rows_per_threshold
        self.n_models = n_models
        self.derived_features = derived_features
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
