"""What all the estimators share."""

import inspect
import math
import os
import time
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.utils import Tags

from stagewise.data.lazy import is_dask
from stagewise.data.tables import read_table
from stagewise.estimators import lazy, persistence
from stagewise.estimators.arguments import Rows, read_arguments
from stagewise.estimators.callbacks import WithCallbacks, checked, with_functions
from stagewise.estimators.cluster import fit_on_dask, has_dask, unsupported_on_dask
from stagewise.estimators.fitted_base import Predicts
from stagewise.estimators.parameters import (
    Allowed,
    check_parameters,
    check_unchanged,
    with_constructor,
)
from stagewise.estimators.peer_names import (
    SEE_DOCS,
    advice_on,
    has_peer_names,
    refusing_peer_arguments,
)
from stagewise.estimators.predicting import (
    PredictsClasses,
    PredictsNumbers,
    check_coverage,
    has_several_quantiles,
)
from stagewise.estimators.state import on_one_model
from stagewise.export.nodes import centred
from stagewise.export.requirements import (
    require_package,
    require_plain_columns,
    require_sum_of_trees,
    require_trees,
)
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.runtime.user_warnings import warn_user
from stagewise.training.context import FitContext
from stagewise.training.rounds import Observer, Schedule


@with_constructor
class Booster(Predicts, WithCallbacks, BaseEstimator):
    _rules: ClassVar[dict[str, Allowed]]

    _: KW_ONLY
    time_limit: float | None = None
    warm_start: bool = False
    checkpoint: Any = None
    checkpoint_seconds: float = 60.0
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: Any = None
    verbose: int | None = None

    def __new__(cls, *arguments: Any, **parameters: Any) -> Self:
        if has_peer_names(parameters):
            cls._refuse_peer_names(parameters, TypeError)
        return super().__new__(cls)

    def set_params(self, **parameters: Any) -> Self:
        """Change some parameters."""
        self._refuse_peer_names(parameters, ValueError)
        return super().set_params(**parameters)

    @classmethod
    def _refuse_peer_names(cls, given: dict[str, Any], error: type[Exception]) -> None:
        if advice := advice_on(given, inspect.signature(cls.__init__).parameters, cls.__name__):
            raise error(f"{advice} {SEE_DOCS}")

    @refusing_peer_arguments
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix, or pandas, Polars or Arrow table
            Text, categories, times and gaps need no preparing. A Dask DataFrame or Array is
            fitted on the cluster of the current client; see docs/dask.md.
        y : one target or label for each row
        sample_weight : one weight for each row, optional
            Only their ratios matter. Rows of weight zero are left out.
        X_val, y_val, sample_weight_val : optional
            Rows for early stopping to use, in place of a fraction of the training rows.
        callbacks : list of functions, optional
            Each is called as `callback(round, metrics)` after every round, and ends the rounds
            by returning True. See docs/control.md.
        """
        return self._fit(
            Rows(X, y, sample_weight), Rows(X_val, y_val, sample_weight_val), callbacks
        )

    def _fit(self, given: Rows, given_val: Rows, callbacks: Any = None) -> Self:
        check_parameters(self, self._rules)
        functions = self._functions + checked(callbacks)
        deadline = time.monotonic() + (self.time_limit or math.inf)
        fitted = self._fitted if self.warm_start else None
        previous, metadata = (fitted.model, self.metadata_) if fitted else (None, {})
        if fitted:
            fitted.require_own_fit("warm_start")
            check_unchanged(fitted.binding, self._binding())
        if has_dask(given, given_val):
            if self._has_external_learner():
                raise unsupported_on_dask("A learner given as estimator=", "Use the built-in trees")
            if functions or self._has_task_callbacks():
                raise unsupported_on_dask("A callback", "Use verbose= and checkpoint=")
            save = None if self.checkpoint is None else self._save_checkpoint
            model = fit_on_dask(self, given, given_val, previous, self._train_on_worker, save)
            self._adopt(model, metadata)
            return self
        rows = read_arguments(self, given, given_val, previous)

        def train(observer: Observer) -> None:
            observer = with_functions(observer, functions)
            schedule_for = partial(self._schedule, observer, deadline=deadline)
            context = FitContext(
                *rows, self._backend(rows[1]), schedule_for, warn_user, given.input_form, deadline
            )
            self._adopt(self._train(context), metadata)

        self._run_as_task(train, given)
        return self

    @classmethod
    def _train_on_worker(
        cls,
        parameters: dict[str, Any],
        given: Rows,
        given_val: Rows,
        previous: Model | None,
        recorder: Any,
    ) -> Model:
        own = cls(**parameters)

        def schedule_for(start: Model, n_rounds: int, patience: int | None) -> Schedule:
            return recorder.attach(own._schedule(recorder, start, n_rounds, patience), start)

        rows, warn = read_arguments(own, given, given_val, previous), recorder.warnings.append
        return own._train(
            FitContext(*rows, own._backend(rows[1]), schedule_for, warn, given.input_form)
        )

    def _train(self, context: FitContext) -> Model:
        raise NotImplementedError

    def _schedule(
        self,
        observer: Observer,
        start: Model,
        n_rounds: int,
        patience: int | None,
        deadline: float = math.inf,
    ) -> Schedule:
        if n_rounds < start.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators={n_rounds} must be at least the "
                f"{start.n_rounds} rounds that the model already has."
            )
        checkpoint = None if self.checkpoint is None else self._save_checkpoint
        schedule = Schedule(n_rounds, patience, self.verbose, checkpoint, self.checkpoint_seconds)
        return replace(schedule, observer=observer, deadline=deadline)

    def _save_checkpoint(self, model: Model) -> None:
        self._snapshot(model).save(self.checkpoint)

    def _snapshot(self, model: Model) -> Self:
        snapshot = type(self)(**self.get_params(deep=False))
        snapshot.model_ = model
        return snapshot

    def _binding(self) -> dict[str, Any]:
        """The parameters that say what the whole model is, and not just its next rounds."""
        names = ["categorical_features", *self._objective()]
        return {name: persistence.plain_parameter(getattr(self, name)) for name in names}

    def _objective(self) -> list[str]:
        """The names of the parameters that settle what the rounds minimise."""
        return []

    def _has_external_learner(self) -> bool:
        return False

    def _parameters_to_save(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    @on_one_model
    def predict_contributions(self, X: Any) -> np.ndarray:
        """Each column's exact TreeSHAP value for each row, then the base value.

        They add up to the raw score before any offset. The shape is (rows, columns + 1), or with
        several scores (rows, scores, columns + 1). See docs/explaining.md.
        """
        from stagewise.explain.contributions import contributions

        model = require_sum_of_trees(self.model_, "predict_contributions")
        if is_dask(X):
            return self._lazily(Booster.predict_contributions, X, lazy.contributions)
        return self._as_scored(contributions(model, self._read_row_or_table(X), self._pool), axis=1)

    @on_one_model
    def explain(self, X: Any, *, background: Any = None) -> Any:
        """A `shap.Explanation` of each row's raw score, in X's own columns and values.

        Its values are those of `predict_contributions`. A model that has none is explained by
        sampling, against `background` rows, by default those of X. See docs/explaining.md.
        """
        from stagewise.estimators.explaining import explain

        return explain(self, X, background)

    @on_one_model
    def apply(self, X: Any) -> np.ndarray:
        """Rows by trees: the leaf that each row reaches, as its `node` in `trees_to_frame`."""
        require_trees(self.model_, "apply")
        if is_dask(X):
            return self._lazily(Booster.apply, X, lazy.leaves).astype(np.int32)
        return self._predictor.leaves(self._read(X), self._pool)

    @on_one_model
    def partial_dependence(
        self, X: Any, column: Any, grid: Any = None, *, max_rows: int | None = 2000
    ) -> tuple[Any, np.ndarray]:
        """The mean raw score of the rows of X, with a column set to each value of a grid.

        Parameters
        ----------
        X : the rows to average over
        column : a name or position, or a pair of them
        grid : the values to try, or a pair of such lists, optional
            By default up to 50 quantiles, or the 50 commonest categories; 20 each for a pair.
        max_rows : whole number or None
            A larger X is sampled down to this many rows, always the same ones.

        Returns
        -------
        grid : array, or a pair of arrays
        values : array with an axis for each column, and a last one if there are several scores
        """
        from stagewise.explain.dependence import partial_dependence

        table = read_table(self._flat(X), self.model_.schema, owner=type(self).__name__)
        grid, values = partial_dependence(
            self.model_, self._predictor, self._pool, X, table, column, grid, max_rows
        )
        return grid, self._as_scored(values, axis=-1)

    @on_one_model
    def suspect_rows(self, X: Any, y: Any, *, offset: Any = None) -> np.ndarray:
        """The positions of all the rows, from the likeliest to have a wrong label to the least."""
        from stagewise.explain.suspects import suspect_rows

        if not (is_classifier(self) or is_regressor(self)):
            raise ValueError(
                "suspect_rows compares predictions with labels, but a ranker's scores only order "
                "the rows of a query."
            )
        model = self.model_
        if has_several_quantiles(self):  # even if unsorted, they are judged by the middle one
            model = replace(model, link=Link.SORTED)
        rows = self._read_labelled(X, y, multi_output=model.n_targets > 1)
        offsets = self._read_offset(offset, rows.whole_table)
        return suspect_rows(model, self._predictor, self._pool, rows.whole_table, rows.y, offsets)

    def trees_to_frame(self) -> dict[str, np.ndarray]:
        """A table with a row for each node, as a dict of columns. See docs/export.md."""
        from stagewise.export.dump import node_table

        return node_table(require_trees(self.model_, "trees_to_frame"))

    def to_json(self) -> str:
        """The columns, the link and every tree, for reading. `save` writes what `load` opens."""
        from stagewise.export.dump import to_json

        return to_json(require_trees(self.model_, "to_json"))

    def to_onnx(self, *, coverage: float | None = None) -> Any:
        """An `onnx.ModelProto` that predicts from the user's own columns. See docs/export.md.

        With `coverage`, it also gives the ends of `predict_interval`, as `lower` and `upper`.
        """
        model = require_trees(self.model_, "to_onnx")
        if coverage is not None:
            check_coverage(model, coverage)
        require_package("onnx")
        from stagewise.export.onnx.model import to_onnx

        return to_onnx(self._with_our_scores(model), coverage)

    def to_treelite(self, *, encoded: bool = False) -> Any:
        """A `treelite.Model`. With `encoded`, it takes `encode(X)` in place of X."""
        model = self._bare_trees("to_treelite", "Treelite", encoded)
        require_package("treelite")
        from stagewise.export.treelite import to_treelite

        return to_treelite(model)

    def to_shap(self, *, encoded: bool = False) -> dict[str, Any]:
        """A dict for `shap.TreeExplainer`. With `encoded`, it takes `encode(X)` in place of X."""
        from stagewise.export.shap import to_shap

        return to_shap(self._with_our_scores(self._bare_trees("to_shap", "shap", encoded)))

    def shap_explainer(self, background: Any, *, encoded: bool = False, **options: Any) -> Any:
        """A `shap.TreeExplainer` on background rows, whatever the size of their values.

        With `encoded`, it takes `encode(X)` in place of X, here too. `options` go to shap.
        """
        from stagewise.export.shap_explainer import ExactTreeExplainer

        model = self._with_our_scores(self._bare_trees("shap_explainer", "shap", encoded))
        return ExactTreeExplainer(model, background, **options)

    @on_one_model
    def encode(self, X: Any) -> np.ndarray:
        """The float64 matrix that the trees see: the columns as numbers, then derived features."""
        from stagewise.export.matrix import feature_matrix

        if is_dask(X):
            return self._lazily(Booster.encode, X, lazy.features)
        return feature_matrix(self.model_, self._read(X))

    def _bare_trees(self, method: str, target: str, encoded: bool) -> Model:
        model = require_sum_of_trees(self.model_, method)
        if not encoded:
            require_plain_columns(model, target)
        return model

    def _with_our_scores(self, model: Model) -> Model:
        return replace(model, forest=centred(model.forest)) if self._is_centred(model) else model

    @on_one_model
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `stagewise.load` opens. See docs/model-file.md."""
        persistence.save(path, type(self), self._state, self._parameters_to_save(), self.metadata_)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return self.model_.n_rounds

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Figures for each round that was tried, which early stopping may take past the best."""
        return self.model_.history

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the gain of all splits."""
        return self.model_.feature_importances()

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.schema_.names) is None:
            raise AttributeError("The model was fitted on a table without column names.")
        return np.array(names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        fitted = state.pop("_fitted", None)
        return state | persistence.packed(fitted) if fitted else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that are newer than the pickle keep the defaults that the class has.
        state = persistence.unpacked(state)
        model, binding = state.pop("fit", (None, None))
        self.__dict__.update(state)
        if model is not None:
            self._adopt(model, self.metadata_, binding)


class BoostedRegressor(PredictsNumbers, RegressorMixin, Booster):
    pass


class BoostedClassifier(PredictsClasses, ClassifierMixin, Booster):
    pass
