"""What the three gradient boosting estimators share."""

import math
from dataclasses import KW_ONLY, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from stagewise.algorithms.losses import LossChoice
from stagewise.data.row_metadata import RowMetadata
from stagewise.estimators import parameters as allowed
from stagewise.estimators.arguments import Rows
from stagewise.estimators.base import Booster
from stagewise.estimators.fitted_base import drop_lone_axis
from stagewise.estimators.peer_names import refusing_peer_arguments
from stagewise.estimators.scorers import SCORING, make_scorer
from stagewise.estimators.state import on_one_model
from stagewise.features.constraints import PATH_LIMITS, read_constraints
from stagewise.features.derivation import DERIVED_KINDS
from stagewise.features.text import named_text
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.training.configuration import Configuration
from stagewise.training.constraint_checks import check_constraints_hold
from stagewise.training.context import FitContext
from stagewise.training.gradient import fit_gradient_boosting
from stagewise.training.leaks import leak_message
from stagewise.training.portfolio import PARAMETERS
from stagewise.training.problem import Problem
from stagewise.training.recalibration import SHIFTS
from stagewise.training.rounds import REFIT_ROUNDS

_COLUMNS = allowed.Allowed(
    "a list of columns",
    lambda v: allowed.COLLECTION.accepts(v) and all(map(allowed.COLUMN.accepts, v)),
)
_MEMBER_RULES = {
    name: allowed.COMMON[name]
    for name in ("n_estimators", "learning_rate", "max_leaf_nodes", "min_samples_leaf")
} | {
    "l2_regularization": allowed.NOT_NEGATIVE,
    "max_features": allowed.FRACTION,
    "rows_per_threshold": allowed.POSITIVE | allowed.NONE,
    "weight": allowed.POSITIVE,
}


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_member(member: Any) -> bool:
    return (
        isinstance(member, dict)
        and {"n_estimators", "weight"} <= member.keys() <= _MEMBER_RULES.keys()
        and all(_MEMBER_RULES[name].accepts(value) for name, value in member.items())
    )


_BLEND = allowed.Allowed(
    f"a list of dicts with n_estimators, weight and any of {', '.join(PARAMETERS)}",
    lambda v: isinstance(v, list | tuple) and all(map(_is_member, v)),
)
_NUMBERS = allowed.Allowed(
    "a list of numbers",
    lambda v: isinstance(v, list | tuple | np.ndarray) and all(map(_is_finite, v)),
)
_CONFIGURATION_RULES = {
    name: allowed.COMMON[name]
    for name in Configuration.__dataclass_fields__
    if name in allowed.COMMON
} | {
    "l2_regularization": allowed.NOT_NEGATIVE,
    "l1_regularization": allowed.NOT_NEGATIVE,
    "min_split_gain": allowed.NOT_NEGATIVE,
    "subsample": allowed.FRACTION,
    "sampling": allowed.one_of("uniform", "gradient"),
    "max_features": allowed.FRACTION,
    "rows_per_threshold": allowed.POSITIVE | allowed.NONE,
    "max_features_per_path": allowed.whole(1) | allowed.NONE,
    "method": allowed.one_of("gradient", "newton", "auto"),
    "leaf_fit": allowed.one_of("exact", "newton", "auto"),
    "n_models": allowed.whole(1, 1000),
    "derived_features": allowed.some_of(*DERIVED_KINDS),
    "text_features": allowed.COLLECTION | allowed.NONE,
    "n_estimators": allowed.whole(1),
    "early_stopping": allowed.FLAG,
    "vector_leaves": allowed.FLAG,
    "clip_targets": allowed.FLAG,
    "undo_oversampling": allowed.FLAG,
    "group_column": allowed.COLUMN | allowed.NONE,
    "group_effects": allowed.FLAG,
    "time_column": allowed.COLUMN | allowed.NONE,
    "trend_column": allowed.COLUMN | allowed.NONE,
    "excluded_features": _COLUMNS | allowed.NONE,
    "blend": _BLEND | allowed.NONE,
    SHIFTS: _NUMBERS | allowed.NONE,
}
_LOSS_SETTINGS = {"huber": "alpha", "quantile": "quantile", "tweedie": "tweedie_power"}
_LIST_OF_GROUPS = allowed.Allowed(
    "a list of lists of columns",
    lambda v: allowed.COLLECTION.accepts(v) and all(map(allowed.COLLECTION.accepts, v)),
)
_DIRECTIONS = allowed.Allowed(
    "a dict from columns to -1, 0 or 1, or a list with one of those for each column",
    lambda v: isinstance(v, dict) or (allowed.COLLECTION.accepts(v) and not isinstance(v, set)),
)
RULES = (
    allowed.COMMON
    | {
        name: rule if rule.accepts("auto") else rule | allowed.AUTO
        for name, rule in _CONFIGURATION_RULES.items()
    }
    | {
        "monotonic_cst": _DIRECTIONS | allowed.NONE,
        "interaction_cst": _LIST_OF_GROUPS | allowed.one_of(*PATH_LIMITS) | allowed.NONE,
        "scoring": SCORING,
    }
)

LOSS_PARAMETERS = """scoring : "loss", a scikit-learn scorer or its name, or a list or dict of them
        What `history_` records for the validation rows. Early stopping uses the first.
    method : "newton", "gradient" or "auto"
        Whether splits use the loss's curvature.
    leaf_fit : "newton", "exact" or "auto"
        One Newton step in each leaf, or a line search."""

SHARED_PARAMETERS = """n_estimators : whole number or "auto"
        The rounds. "auto" parameters are chosen by validation, unless both this and
        `learning_rate` are set: that gives the plain algorithm, with the values in brackets.
    learning_rate : positive number or "auto"
    max_leaf_nodes : whole number, None or "auto" [31]
        With a `max_depth`, "auto" sets no limit.
    max_depth : whole number or None
    min_samples_leaf : whole number or "auto" [20, or a twentieth of the rows if that is less]
    l2_regularization : number or "auto" [0]
    l1_regularization : number
        Penalties on each leaf's step: on half its square, and on its size.
    min_split_gain : number
        The least gain that a split must bring.
    monotonic_cst : dict or list, optional
        1 where the score may only rise with a column, and -1 where it may only fall.
    interaction_cst : list of lists of columns, "pairwise" or "no_interactions", optional
        Which columns one branch may combine. Those not listed form one more group.
    subsample : number up to 1 or "auto" [1]
        The fraction of the rows that each round learns from.
    sampling : "uniform", "gradient" or "auto" ["uniform"]
        How those are drawn. With "gradient", rows with large gradients are likelier, and the
        sample only chooses the splits: all rows give the leaves their values.
    max_features : number up to 1 or "auto" [1]
        The fraction of the features that each node may choose from.
    max_features_per_path : whole number, None or "auto" [None]
        How many different features one branch may split on, derived ones included.
    rows_per_threshold : positive number, None or "auto" [None]
        A node tries one random threshold for so many rows. None tries them all.
    n_models : whole number or "auto" [1]
        How many models are averaged, each of which leaves out one fold of the rows.
    derived_features : list, None or "auto" [None]
        Any of "calendar", "category_statistics", "components", "pairs", "arithmetic",
        "group_statistics" and "crosses".
    text_features : names, positions, None or "auto" [None]
        Columns of strings whose words and character n-grams are read. See docs/text.md.
    group_column : a column, None or "auto" [None]
        Stands for `groups=`. "auto" takes an id whose rows lie together.
    group_effects : bool or "auto" [False]
        Whether the last round is a random effect for each known value of `group_column`.
    time_column : a column, None or "auto" [None]
        Stands for `time=`. "auto" takes a date that the rows are in the order of.
    excluded_features : list of columns, None or "auto" [None]
        Trees do not split on these, though a date keeps its calendar parts. "auto" excludes the
        id or the time, unless validation shows that it helps.
    trend_column : a column, None or "auto" [None]
        The first round is a straight line in this column, which goes on past its last value.
    time_limit : seconds, optional
        An automatic fit spends them on a blend of several configurations. Any other stops there.
    blend : list of dicts, optional
        The members of such a blend, as `chosen_parameters_` gives them.
    max_bins : whole number
        How many ranges a numeric column is divided into.
    categorical_features : names, positions, a mask, None or "from_dtype"
        Columns of numbers that stand for categories. Text always does.
    early_stopping : True, False or "auto"
        With `n_estimators` set, "auto" stops early only given `X_val` or `n_iter_no_change`.
    validation_fraction : number below 1 or "auto" [0.1]
        The fraction of the rows that early stopping uses, unless `fit` has `X_val`.
    n_iter_no_change : whole number or "auto" [20]
        How many rounds early stopping waits for a new best.
    warm_start : bool
        Whether `fit` adds rounds to the model that is there.
    checkpoint : path, optional
    checkpoint_seconds : number
        Where, and how often, a long fit saves the model so far.
    n_jobs : whole number, optional
        Threads; by default one for each core. The model does not depend on it.
    device : "cpu"
    random_state : whole number, RandomState or None
    verbose : whole number, bool or None
        Whether to show a progress bar. None shows one for long fits at a terminal."""


def suits(model: Model) -> bool:
    """Whether gradient boosting could have fitted a model that comes from a file."""
    rules = _CONFIGURATION_RULES | {REFIT_ROUNDS: allowed.whole(1)}
    return not model.is_median and all(
        name in rules and rules[name].accepts(value) for name, value in model.chosen.items()
    )


@allowed.with_constructor
class GradientBooster(Booster):
    _: KW_ONLY
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_leaf_nodes: int | str | None = "auto"
    max_depth: int | None = None
    min_samples_leaf: int | str = "auto"
    l2_regularization: float | str = "auto"
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    monotonic_cst: Any = None
    interaction_cst: Any = None
    subsample: float | str = "auto"
    sampling: str = "auto"
    max_features: float | str = "auto"
    max_features_per_path: int | str | None = "auto"
    rows_per_threshold: float | str | None = "auto"
    n_models: int | str = "auto"
    derived_features: Any = "auto"
    text_features: Any = "auto"
    group_column: Any = "auto"
    group_effects: bool | str = "auto"
    time_column: Any = "auto"
    excluded_features: Any = "auto"
    trend_column: Any = "auto"
    blend: Any = None
    max_bins: int = 255
    categorical_features: Any = "from_dtype"
    early_stopping: bool | str = "auto"
    validation_fraction: float | str = "auto"
    n_iter_no_change: int | str = "auto"

    @refusing_peer_arguments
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
        callbacks: Any = None,
    ) -> Self:
        return self._fit(
            Rows(X, y, sample_weight, RowMetadata(offset, groups, time)),
            Rows(X_val, y_val, sample_weight_val, RowMetadata(offset_val)),
            callbacks,
        )

    fit.__doc__ = (
        (Booster.fit.__doc__ or "").rstrip(" ")
        + """\
        offset, offset_val : one number for each row, or for each row and score, optional
            Added to the score, as the log of an exposure is. Predicting then needs one too.
        groups : one label for each row, optional
            Rows of one group are never divided between training and validation.
        time : one number or date for each row, optional
            Validation then holds out whole periods. With `groups`, it orders the groups.
        """
    )

    def _train(self, context: FitContext) -> Model:
        start, training, validation = context.start, context.training, context.validation
        loss, backend = self._loss_choice(), context.backend
        n_classes = 0 if start.classes is None else len(start.classes)
        loss.check_targets(training, "y", backend)
        if validation is not None:
            loss.check_targets(validation, "y_val", backend)
        constraints = read_constraints(
            self.monotonic_cst, self.interaction_cst, start.schema, n_classes
        )
        check_constraints_hold(start, constraints)
        scorer = make_scorer(getattr(self, "scoring", None), start.classes)
        problem = Problem(
            training,
            validation,
            loss,
            start.seed,
            backend,
            constraints,
            scorer,
            deadline=context.deadline,
        )
        model = fit_gradient_boosting(
            problem, start, self._given(start.schema), context.schedule_for, self.verbose
        )
        if model.chosen["undo_oversampling"] and self.undo_oversampling == "auto":
            message = (
                "Rows of the smaller classes have been copied. Each was counted once, to keep the "
                "probabilities true. To favour a class, set class_weight or "
                "undo_oversampling=False."
            )
            context.warn(UserWarning(message))
        if model.leaks and model.leaks != start.leaks:
            context.warn(UserWarning(leak_message(model)))
        return model

    def _loss_choice(self) -> LossChoice:
        names = [part.name for part in fields(LossChoice) if hasattr(self, part.name)]
        return LossChoice(**{name: getattr(self, name) for name in names})

    def _objective(self) -> list[str]:
        if not hasattr(self, "loss"):
            return ["ndcg_at"]
        return ["loss", *(name for loss, name in _LOSS_SETTINGS.items() if self.loss == loss)]

    def _given(self, schema: Schema) -> dict[str, Any]:
        """The parts of the configuration that the user has settled."""
        given = {name: getattr(self, name, "auto") for name in _CONFIGURATION_RULES}
        given = {name: value for name, value in given.items() if not allowed.AUTO.accepts(value)}
        if "text_features" in given:
            given["text_features"] = named_text(given["text_features"], schema)
        for name in given.keys() & {"derived_features", "excluded_features", "blend"}:
            given[name] = () if given[name] is None else tuple(given[name])
        if SHIFTS in given:
            given[SHIFTS] = () if given[SHIFTS] is None else tuple(map(float, given[SHIFTS]))
        if given.get("vector_leaves") and self.leaf_fit == "exact":
            raise ValueError(
                "vector_leaves=True takes Newton steps, so leaf_fit cannot be 'exact'."
            )
        is_custom = allowed.CUSTOM_LOSS.accepts(getattr(self, "loss", None))
        if is_custom and given.setdefault("vector_leaves", False):
            raise ValueError("vector_leaves=True needs loss='log_loss', not a loss of your own.")
        return given

    @property
    @on_one_model
    def oof_predictions_(self) -> np.ndarray:
        """Each training row's prediction, or probabilities, by the booster that held it out.

        A row that none held out has NaN. They are not saved. See docs/uncertainty.md.
        """
        model, cache = self.model_, self._state.cache
        if not ((held_out := model.held_out) and held_out.is_of_training_rows):
            raise AttributeError(
                "oof_predictions_ needs a fit that holds training rows out, as the defaults and "
                "n_models=5 do without X_val. It is not saved or pickled, and a warm start on "
                "other rows has none."
            )
        if "oof_predictions" not in cache:
            found = self._predictor.apply_link(held_out.scores[0] + model.chosen.get(SHIFTS, 0.0))
            predictions = np.full((held_out.n_given, found.shape[1]), np.nan)
            predictions[held_out.given_rows] = found
            is_flat = model.classes is None
            cache["oof_predictions"] = drop_lone_axis(predictions) if is_flat else predictions
        return cache["oof_predictions"]

    @property
    @on_one_model
    def chosen_parameters_(self) -> dict[str, Any]:
        """What the parameters came to, "auto" ones included. Passing them back skips the search."""
        own = self.get_params(deep=False)
        chosen = {name: value for name, value in self.model_.chosen.items() if name in own}
        return {"n_estimators": self.n_estimators_, "early_stopping": False} | chosen
