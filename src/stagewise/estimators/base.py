"""What all the estimators share: reading the arguments of `fit`, and the fitted attributes."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from stagewise.backends.cpu.deriving import derive, extended
from stagewise.backends.cpu.prediction import Predictor
from stagewise.boosting.fitting import Schedule
from stagewise.boosting.holdout import hold_out
from stagewise.boosting.problem import Problem, pose_problem
from stagewise.data.tables import read_row, read_table
from stagewise.data.training import TrainingSet, read_labelled_set, read_training_set
from stagewise.estimators import persistence
from stagewise.estimators.explaining import Explaining
from stagewise.estimators.parameters import Allowed, check_parameters
from stagewise.model.fitted import MEDIAN, Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.team import Team, team_of


class Booster(Explaining, BaseEstimator):
    _rules: ClassVar[dict[str, Allowed]]
    # The class's values stand until a fit sets the instance's.
    _fitted: Model | None = None
    _row_shape: tuple[int, int] | None = None  # of an array that can go straight to the trees

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix, or pandas, Polars or Arrow table
            Text, categories, times and gaps need no preparing.
        y : one target or label for each row
        sample_weight : one weight for each row, optional
            Only their ratios matter. Rows of weight zero are left out.
        X_val, y_val, sample_weight_val : optional
            Rows for early stopping to watch, in place of a share of the training rows.
        """
        check_parameters(self, self._rules)
        if X_val is None and not (y_val is None and sample_weight_val is None):
            raise ValueError("y_val and sample_weight_val need X_val.")
        options = {
            "class_weight": getattr(self, "class_weight", None),
            "owner": type(self).__name__,
        }
        if self.warm_start and self._fitted:
            start = self._fitted
            training = read_labelled_set(
                X, y, sample_weight, start.schema, start.classes, "", **options
            )
        else:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            options_for_x = {
                "classify": is_classifier(self),
                "categorical_features": self.categorical_features,
            }
            training = read_training_set(X, y, sample_weight, **options_for_x, **options)
            start = Model(training.schema, training.classes, seed)
        validation = None
        if X_val is not None:
            validation = read_labelled_set(
                X_val, y_val, sample_weight_val, start.schema, start.classes, **options
            )
        metadata = self.metadata_ if start is self._fitted else {}
        self._adopt(self._train(start, training, validation), metadata)
        return self

    def _train(self, start: Model, training: TrainingSet, validation: TrainingSet | None) -> Model:
        raise NotImplementedError

    def _pose(
        self,
        start: Model,
        training: TrainingSet,
        validation: TrainingSet | None,
        stops: bool,
        max_bins: int,
    ) -> tuple[Problem, int | None]:
        """The rows of this fit, and the patience of early stopping if it has rows to watch."""
        held_out = None
        if stops and validation is None:
            held_out = hold_out(training, self.validation_fraction, start.seed)
        problem = pose_problem(training, validation, held_out, max_bins, self._team)
        can_stop = stops and problem.n_rows > problem.n_train
        return problem, self.n_iter_no_change if can_stop else None

    def _schedule(self, start: Model, n_rounds: int, patience: int | None) -> Schedule:
        if n_rounds < start.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators={n_rounds} must be at least the "
                f"{start.n_rounds} rounds that the model already has."
            )
        checkpoint = None if self.checkpoint is None else self._save_checkpoint
        return Schedule(n_rounds, patience, self.verbose, checkpoint, self.checkpoint_seconds)

    def _save_checkpoint(self, model: Model) -> None:
        snapshot = type(self)(**self.get_params(deep=False))
        snapshot._adopt(model, {})
        snapshot.save(self.checkpoint)

    def _adopt(self, model: Model, metadata: dict[str, Any]) -> None:
        schema = model.schema
        self.metadata_: dict[str, Any] = metadata
        self._predictor = self._make_predictor(model)
        self._has_derived = model.derived.n_features > 0
        self._row_shape = (
            (1, schema.n_features) if schema.is_plain and not self._has_derived else None
        )
        self._fitted = model

    def _suits(self, model: Model) -> bool:
        """Whether this kind of estimator could have made a model that comes from a file."""
        return is_classifier(self) == (model.classes is not None) and model.link != MEDIAN

    def _parameters_to_save(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _make_predictor(self, model: Model) -> Any:
        return Predictor(model.forest, model.category_counts, model.link, model.link_scale)

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return self._fitted

    @property
    def _team(self) -> Team:
        return team_of(self.n_jobs)

    def _read(self, X: Any) -> Table:
        """The features that the trees see."""
        model = self._model
        table = read_table(X, model.schema, owner=type(self).__name__)
        return extended(table, self._derive(table)) if self._has_derived else table

    def _derive(self, table: Table) -> np.ndarray:
        return derive(table, self._model.derived, self._model.schema, self._team)

    def _respond(self, X: Any) -> np.ndarray:
        """Predicted values or probabilities, by the quickest road for this input."""
        row = read_row(X, self._model.schema)
        if row is not None:
            if self._has_derived:
                row = np.append(row, self._derive(DenseTable(row[:, None], 1)))
            return self._predictor.row_responses(row[None])
        responses = self._predictor.responses(self._read(X), self._team)
        return (
            responses[:, 0]
            if self._model.link == "identity" and responses.shape[1] == 1
            else responses
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `stagewise.load` opens. See docs/model-file.md."""
        persistence.save(self, path)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return self._model.n_rounds

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Figures for each round that was tried, which early stopping may take past the best."""
        return self._model.history

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        return self._model.feature_importances()

    @property
    def schema_(self) -> Schema:
        """The name and kind of each training column."""
        return self._model.schema

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.schema_.names is None:
            raise AttributeError("The model was fitted on a table without column names.")
        return np.array(self.schema_.names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return persistence.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        persistence.restore_pickled(self, state)
