"""What all the estimators share: reading the arguments of `fit`, and the fitted attributes."""

import inspect
import os
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from stagewise.backends.choice import open_backend
from stagewise.backends.protocol import Backend
from stagewise.data.lazy import is_dask
from stagewise.data.row_metadata import check_offset_width
from stagewise.data.tables import read_row, read_table
from stagewise.data.targets import read_matrix
from stagewise.data.training import TrainingSet
from stagewise.estimators import lazy, persistence
from stagewise.estimators.arguments import Rows, checksums_of, read_training, read_validation
from stagewise.estimators.callbacks import CallbackObserver
from stagewise.estimators.cluster import fit_on_dask, has_dask
from stagewise.estimators.explaining import Explaining
from stagewise.estimators.parameters import Allowed, check_parameters, check_unchanged
from stagewise.estimators.peer_names import OUR_NAMES, advice_on
from stagewise.estimators.scorers import drop_lone_axis
from stagewise.estimators.state import Fitted, on_one_model, pinned
from stagewise.inference.derived import derive, extended
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, thread_pool
from stagewise.training.rounds import Observer, Schedule, ScheduleFor
from stagewise.training.warm_start import moved_to_rows


class Booster(Explaining, CallbackSupportMixin, BaseEstimator):
    _rules: ClassVar[dict[str, Allowed]]
    metadata_: dict[str, Any]
    _fitted: Fitted | None = None  # the class's value stands until a fit sets the instance's

    def __new__(cls, *arguments: Any, **parameters: Any) -> Self:
        if parameters.keys() & OUR_NAMES.keys():
            cls._refuse_peer_names(parameters, TypeError)
        return super().__new__(cls)

    def set_params(self, **parameters: Any) -> Self:
        """Change some parameters."""
        self._refuse_peer_names(parameters, ValueError)
        return super().set_params(**parameters)

    @classmethod
    def _refuse_peer_names(cls, given: dict[str, Any], error: type[Exception]) -> None:
        if advice := advice_on(given, inspect.signature(cls.__init__).parameters, cls.__name__):
            raise error(f"{advice} See docs/from-other-libraries.md.")

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the `locals()` of a constructor."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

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
            Text, categories, times and gaps need no preparing. A Dask DataFrame or Array is
            fitted on the cluster of the current client; see docs/dask.md.
        y : one target or label for each row
        sample_weight : one weight for each row, optional
            Only their ratios matter. Rows of weight zero are left out.
        X_val, y_val, sample_weight_val : optional
            Rows for early stopping to watch, in place of a share of the training rows.
        """
        return self._fit(Rows(X, y, sample_weight), Rows(X_val, y_val, sample_weight_val))

    @with_callbacks
    def _fit(self, given: Rows, watched: Rows) -> Self:
        check_parameters(self, self._rules)
        fitted = self._fitted if self.warm_start else None
        previous, kept = (fitted.model, self.metadata_) if fitted else (None, {})
        if fitted:
            check_unchanged(fitted.binding, self._binding())
        if has_dask(given, watched):
            self._adopt(fit_on_dask(self, given, watched, previous), kept)
            return self
        start, training = read_training(self, given, previous)
        validation = read_validation(self, watched, start, training)
        start = moved_to_rows(start, *checksums_of(self, training, validation))
        context = self._init_callback_context(
            max_subtasks=None if self.n_estimators == "auto" else self.n_estimators
        )
        metadata = {} if given.sample_weight is None else {"sample_weight": given.sample_weight}
        callbacks = CallbackObserver(self, context, X=given.X, y=given.y, metadata=metadata)
        callbacks.before_fit()
        schedule_for = partial(self._schedule, callbacks.of_rounds())
        model = self._train(start, training, validation, schedule_for)
        self._adopt(model, kept)
        callbacks.after_fit()
        return self

    def _train(
        self,
        start: Model,
        training: TrainingSet,
        validation: TrainingSet | None,
        schedule_for: ScheduleFor,
    ) -> Model:
        raise NotImplementedError

    def _warn(self, message: str, category: type[Warning] = ConvergenceWarning) -> None:
        warnings.warn(message, category, stacklevel=8)

    def _schedule(
        self, observer: Observer, start: Model, n_rounds: int, patience: int | None
    ) -> Schedule:
        if n_rounds < start.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators={n_rounds} must be at least the "
                f"{start.n_rounds} rounds that the model already has."
            )
        checkpoint = None if self.checkpoint is None else self._save_checkpoint
        return Schedule(
            n_rounds, patience, self.verbose, checkpoint, self.checkpoint_seconds, observer=observer
        )

    def _save_checkpoint(self, model: Model) -> None:
        self._snapshot(model).save(self.checkpoint)

    def _snapshot(self, model: Model) -> Self:
        snapshot = type(self)(**self.get_params(deep=False))
        snapshot._adopt(model, {})
        return snapshot

    def _adopt(
        self, model: Model, metadata: dict[str, Any], binding: dict[str, Any] | None = None
    ) -> None:
        """Without `binding`, the model is taken to come from the present parameters."""
        has_derived = model.derived.n_features > 0
        is_direct = model.schema.is_plain and not (has_derived or model.has_offset)
        fitted = Fitted(
            model,
            Predictor.of(model),
            self._binding() if binding is None else binding,
            has_derived,
            (1, model.schema.n_features) if is_direct else None,
        )
        self.__dict__.update(_fitted=fitted, metadata_=metadata)

    def _binding(self) -> dict[str, Any]:
        """The parameters that say what the whole model is, and not just its next rounds."""
        names = ["categorical_features", *self._objective()]
        return {name: persistence.plain_parameter(getattr(self, name)) for name in names}

    def _objective(self) -> list[str]:
        """The names of the parameters that settle what the rounds minimise."""
        return []

    def _suits(self, model: Model) -> bool:
        """Whether this kind of estimator could have made a model that comes from a file."""
        return is_classifier(self) == (model.classes is not None) and not model.is_median

    def _parameters_to_save(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    @property
    def model_(self) -> Model:
        """The fitted model, which never changes. Its attributes are internal."""
        return self._state.model

    @property
    def _predictor(self) -> Any:
        return self._state.predictor

    @property
    def _state(self) -> Fitted:
        if (fitted := self._fitted) is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return fitted

    @property
    def _pool(self) -> ThreadPool:
        return thread_pool(self.n_jobs)

    def _backend(self, rows: TrainingSet | Table) -> Backend:
        shard = rows.shard if isinstance(rows, TrainingSet) else Shard.whole(rows.n_rows)
        return open_backend(self.n_jobs, shard)

    def _read(self, X: Any, fitted: Fitted | None = None) -> Table:
        """The features that the trees see."""
        fitted = fitted or self._state
        model, owner = fitted.model, type(self).__name__
        table = read_table(self._flat(X), model.schema, owner=owner, used=model.used_columns)
        return extended(table, self._derive(table, model)) if fitted.has_derived else table

    def _derive(self, table: Table, model: Model) -> np.ndarray:
        return derive(table, model.derived, model.schema, self._pool)

    def _respond(self, X: Any, offset: Any = None) -> np.ndarray:
        """Predicted values or probabilities, by the quickest road for this input."""
        fitted = self._state
        model = fitted.model
        has_offset = model.has_offset or offset is not None
        row = None if has_offset else read_row(X, model.schema)
        if row is not None:
            if fitted.has_derived:
                row = np.append(row, self._derive(DenseTable(row[:, None], 1), model))
            return fitted.predictor.row_responses(row[None])
        if is_dask(X):
            return pinned(self)._lazily(Booster._respond, X, lazy.responses, offset)
        if has_offset:
            own = pinned(self)
            model, responses = own.model_, own._predictor.apply_link(own._scores(X, offset))
        else:
            responses = fitted.predictor.responses(self._read(X, fitted), self._pool)
        return drop_lone_axis(responses) if model.classes is None else responses

    def _lazily(self, method: Any, X: Any, axes_of: Any, offset: Any) -> Any:
        return lazy.mapped(self, method, X, axes_of, **self._offset_option(offset))

    def _scores(self, X: Any, offset: Any) -> np.ndarray:
        table = self._read(X)
        offsets, scores = (
            self._read_offset(offset, table),
            self._predictor.scores(table, self._pool),
        )
        return scores if offsets is None else scores + offsets

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        table = self._read(X)
        offsets = self._read_offset(offset, table)
        for scores in self._predictor.staged_scores(table, self._pool):
            yield scores if offsets is None else scores + offsets

    def _read_offset(self, offset: Any, table: Table) -> np.ndarray | None:
        if not self._offset_option(offset):
            return None
        model, offsets = self.model_, read_matrix(offset, table.n_rows, "offset")
        check_offset_width(offsets, len(model.forest.baseline), model.classes is not None)
        return offsets

    def _offset_option(self, offset: Any) -> dict[str, Any]:
        """The keyword to pass on, once it is known to suit the model."""
        if self.model_.has_offset and offset is None:
            raise ValueError(
                "The model was fitted with an offset, so it needs offset= to predict. "
                "Zeros give the prediction for one unit of exposure."
            )
        if offset is not None and not self.model_.has_offset:
            raise ValueError("The model was fitted without an offset, so it cannot take one.")
        return {} if offset is None else {"offset": offset}

    @on_one_model
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `stagewise.load` opens. See docs/model-file.md."""
        persistence.save(self, path)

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
        """Each column's share of the gain of all splits."""
        return self.model_.feature_importances()

    @property
    def schema_(self) -> Schema:
        """The name and kind of each training column."""
        return self.model_.schema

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

    @on_one_model
    def __getstate__(self) -> dict[str, Any]:
        return persistence.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        persistence.restore_pickled(self, state)
