"""Holding a fitted model and predicting from it, which estimators and opened files share.

`stagewise predict` starts quickly because neither scikit-learn nor the code that fits is imported
along with this file.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stagewise.data.lazy import is_dask
from stagewise.data.row_metadata import check_offset_width
from stagewise.data.tables import read_row, read_table, row_table
from stagewise.data.target_forms import TargetForm
from stagewise.data.targets import read_matrix
from stagewise.data.training import TrainingSet, read_labelled_set
from stagewise.estimators import lazy
from stagewise.estimators.state import Fitted, on_one_model, pinned
from stagewise.inference.derived import derive, extended
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, thread_pool

if TYPE_CHECKING:
    from stagewise.backends.protocol import Backend

_ndarray = np.ndarray  # one lookup fewer in `predict`


class Predicts:
    n_jobs: int | None
    _centres_scores = False  # whether `decision_function` makes several scores add up to 0
    _fitted: Fitted | None = None  # the class's value stands until a fit sets the instance's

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
        return {}

    def _snapshot(self, model: Model) -> Self:
        """A copy to send to Dask's workers."""
        raise NotImplementedError

    @property
    def schema_(self) -> Schema:
        """The name and kind of each training column."""
        return self.model_.schema

    @property
    def model_(self) -> Model:
        """The fitted model, which never changes. Its attributes are internal."""
        return self._state.model

    @model_.setter
    def model_(self, model: Model) -> None:
        self._adopt(model, {})

    @property
    def _predictor(self) -> Any:
        return self._state.predictor

    @property
    def _state(self) -> Fitted:
        if (fitted := self._fitted) is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return fitted

    @property
    def _pool(self) -> ThreadPool:
        return thread_pool(self.n_jobs)

    def _backend(self, rows: TrainingSet | Table) -> "Backend":
        from stagewise.backends.choice import open_backend

        shard = rows.shard if isinstance(rows, TrainingSet) else Shard.whole(rows.n_rows)
        return open_backend(self.n_jobs, shard)

    def _read(self, X: Any, fitted: Fitted | None = None) -> Table:
        """The features that the trees see."""
        fitted = fitted or self._state
        model, owner = fitted.model, type(self).__name__
        used = model.recurring_columns
        table = read_table(self._flat(X), model.schema, owner=owner, used=used, pool=self._pool)
        return extended(table, self._derive(table, model)) if fitted.has_derived else table

    def _read_row(self, X: Any, fitted: Fitted) -> np.ndarray | None:
        """Those features as a vector, if X is one row. External learners get X's own form."""
        model = fitted.model
        row = None if model.external else read_row(X, model.schema)
        if row is None or not fitted.has_derived:
            return row
        return np.concatenate((row, self._derive(row_table(X, row, model.schema), model)[:, 0]))

    def _read_row_or_table(self, X: Any) -> Table:
        row = self._read_row(X, self._state)
        return self._read(X) if row is None else DenseTable(row[:, None], 1)

    def _read_labelled(
        self, X: Any, y: Any, sample_weight: Any = None, **options: Any
    ) -> TrainingSet:
        model = self.model_
        rows = self._flat(X), y, sample_weight, model.schema, model.classes
        form = TargetForm.LABELS if model.is_multilabel else TargetForm.PLAIN
        return read_labelled_set(*rows, "", form=form, owner=type(self).__name__, **options)

    def _flat(self, X: Any) -> Any:
        return X

    def _derive(self, table: Table, model: Model) -> np.ndarray:
        return derive(table, model.derived, model.schema, self._pool)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The predicted value of each row. If `fit` had `offset=`, so must this."""
        fitted = self._fitted
        if (
            type(X) is _ndarray
            and fitted is not None
            and X.shape == fitted.row_shape
            and X.dtype.char in "fd"
            and offset is None
        ):
            return fitted.predictor.row_responses(X)
        return self._respond(X, offset)

    @on_one_model
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Yield `predict(X)` as it stood after each round."""
        for scores in self._staged_scores(X, offset):
            yield drop_lone_axis(self._predictor.apply_link(scores))

    def _respond(self, X: Any, offset: Any = None) -> np.ndarray:
        """Predicted values or probabilities, by the quickest path for this input."""
        fitted = self._state
        model = fitted.model
        has_offset = model.has_offset or offset is not None
        if not has_offset and (row := self._read_row(X, fitted)) is not None:
            return fitted.predictor.row_responses(row[None])
        if is_dask(X):
            return pinned(self)._lazily(Predicts._respond, X, lazy.responses, offset)
        if has_offset:
            own = pinned(self)
            model, responses = own.model_, own._predictor.apply_link(own._scores(X, offset))
        else:
            responses = fitted.predictor.responses(self._read(X, fitted), self._pool)
        return drop_lone_axis(responses) if model.classes is None else responses

    def _lazily(self, method: Any, X: Any, axes_of: Any, *offset: Any) -> Any:
        """`method(self, X)` as a Dask collection. If `axes_of` is None, it gives labels."""
        from stagewise.dask.predicting import Prediction

        model, options = self.model_, self._offset_option(*offset) if offset else {}
        axes, classes = ([], model.classes) if axes_of is None else (axes_of(model), None)
        if axes_of is None and model.is_multilabel:
            axes, classes = lazy.scores(model), np.zeros((1, model.n_targets), np.int64)
        prediction = Prediction(self._snapshot(model), method, axes, classes)
        return prediction.lazily(X, options.get("offset"))

    def _scores(self, X: Any, offset: Any) -> np.ndarray:
        table = self._read_row_or_table(X)
        offsets = self._read_offset(offset, table)
        scores = self._predictor.scores(table, self._pool)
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

    def _is_centred(self, model: Model) -> bool:
        return self._centres_scores and len(model.forest.baseline) > 1

    def _as_scored(self, values: np.ndarray, axis: int) -> np.ndarray:
        is_centred = self._is_centred(self.model_)
        return values - values.mean(axis, keepdims=True) if is_centred else values


def drop_lone_axis(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores
