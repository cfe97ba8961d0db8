"""A user's own weak learner: anything with `fit`, `predict` and `get_params`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from stagewise.algorithms.weak_learners import Hypothesis, Rule
from stagewise.backends.protocol import Dataset, RowWeights
from stagewise.formulas.draws import derive_key
from stagewise.model.table import SparseTable, Table

Reading = Callable[[Any, Any], np.ndarray]  # from a fitted learner and a matrix to its answers
_SIGNS = np.array([-1, 1])


@dataclass(frozen=True, eq=False)
class InputFormat:
    """How a table is passed to an estimator: as numbers, in the kind of array that `fit` had."""

    category_counts: np.ndarray
    row_shape: tuple[int, ...] = (-1,)
    as_sparse_matrix: bool = False

    def __call__(self, table: Table) -> Any:
        if isinstance(table, SparseTable):
            older = getattr(scipy.sparse, f"{table.matrix.format}_matrix")
            return older(table.matrix) if self.as_sparse_matrix else table.matrix
        matrix = np.asarray(table.columns).T
        if (is_category := self.category_counts > 0).any():
            matrix = np.where(is_category & (matrix < 0), np.nan, matrix)
        return matrix.reshape(table.n_rows, *self.row_shape)


@dataclass(frozen=True)
class ExternalTerm:
    """A fitted learner, and all it takes to turn its predictions into a part of the scores."""

    learner: Any
    to_matrix: InputFormat
    read: Reading
    rule: Rule | None = None

    def values(self, matrix: Any) -> tuple[np.ndarray, np.ndarray]:
        assert self.rule is not None
        return self.rule(self.read(self.learner, matrix))


class ExternalLearner:
    """A `WeakLearner` that fits clones of `template`. One that takes no weights gets a resample."""

    def __init__(
        self, data: Dataset, template: Any, classes: np.ndarray | None, to_matrix: InputFormat
    ) -> None:
        self._data, self._template = data, template
        self._classes, self._to_matrix = classes, to_matrix
        table = data.training_table()
        self._training = to_matrix(table)
        self._matrices = {id(table): (table, self._training)}
        self._every_row = np.arange(len(data.y), dtype=np.int32)

    def vote(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        assert self._classes is not None
        learner = self._fit_weighted(self._classes[labels], weights.values / weights.total, key)
        return self._hypothesis(learner, partial(_read_classes, classes=self._classes))

    def class_weights(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        learner = self._fit_weighted(_SIGNS[labels], weights.values / weights.total, key)
        return self._hypothesis(learner, _read_probabilities)

    def regress(self, targets: np.ndarray, weights: np.ndarray, key: int) -> Hypothesis:
        learner = self._fit_weighted(targets.copy(), weights.copy(), key)  # it may keep them
        return self._hypothesis(learner, _read_numbers)

    def regress_on_resample(self, counts: np.ndarray, key: int) -> Hypothesis:
        rows, learner = self._drawn_rows(counts, key), self._seeded_clone(key)
        learner.fit(self._training[rows], self._data.y[rows])
        return self._hypothesis(learner, _read_numbers)

    def _fit_weighted(self, y: np.ndarray, weights: np.ndarray, key: int) -> Any:
        learner = self._seeded_clone(key)
        if has_fit_parameter(learner, "sample_weight"):
            learner.fit(self._training, y, sample_weight=weights)
            return learner
        counts = self._data.resample(weights / weights.max(), key)
        rows = self._drawn_rows(counts, key)
        if (y[rows] == y[rows[0]]).all():  # many learners refuse a draw that has only one class
            return _Constant(y[rows[:1]])
        learner.fit(self._training[rows], y[rows])
        return learner

    def _drawn_rows(self, counts: np.ndarray, key: int) -> np.ndarray:
        rows = np.repeat(self._every_row[: len(counts)], counts)
        return np.random.default_rng(seed_from(key)).permutation(rows)

    def _seeded_clone(self, key: int) -> Any:
        learner = clone(self._template)
        names = sorted(n for n in learner.get_params() if n.split("__")[-1] == "random_state")
        seeds = {name: seed_from(derive_key(key, number)) for number, name in enumerate(names)}
        if hasattr(learner, "set_params"):
            learner.set_params(**seeds)
        else:
            vars(learner).update(seeds)
        return learner

    def _hypothesis(self, learner: Any, read: Reading) -> Hypothesis:
        answers = self._data.map_rows(lambda table: read(learner, self._matrix_of(table)))
        return Hypothesis(ExternalTerm(learner, self._to_matrix, read), self._every_row, answers)

    def _matrix_of(self, table: Table) -> Any:
        if id(table) not in self._matrices:  # the table is kept too, so that its id stays taken
            self._matrices[id(table)] = table, self._to_matrix(table)
        return self._matrices[id(table)][1]


def seed_from(key: int) -> int:
    return key % (2**31 - 1)


@dataclass(frozen=True, eq=False)
class _Constant:
    answer: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        return self.answer.repeat(X.shape[0])


def _predictions(learner: Any, matrix: Any) -> np.ndarray:
    predictions = np.ravel(learner.predict(matrix))
    if len(predictions) != matrix.shape[0]:
        raise ValueError(
            f"The estimator {type(learner).__name__} made {len(predictions):,} predictions "
            f"for {matrix.shape[0]:,} rows."
        )
    return predictions


def _read_classes(learner: Any, matrix: Any, classes: np.ndarray) -> np.ndarray:
    labels = _predictions(learner, matrix)
    numbers = classes[:-1].searchsorted(labels)
    if (is_stray := classes[numbers] != labels).any():
        raise ValueError(
            f"The estimator {type(learner).__name__} predicted {labels[is_stray].tolist()[0]!r}, "
            "which is not one of the classes. Discrete AdaBoost needs a classifier."
        )
    return numbers


def _read_numbers(learner: Any, matrix: Any) -> np.ndarray:
    return _finite(_predictions(learner, matrix), learner)


def _read_probabilities(learner: Any, matrix: Any) -> np.ndarray:
    """From a classifier's probabilities, or else from a regressor's mean of -1 and +1."""
    if hasattr(learner, "predict_proba"):
        is_positive = getattr(learner, "classes_", _SIGNS) == np.int64(1)
        positive = _finite(learner.predict_proba(matrix), learner) @ is_positive
    else:
        positive = (1 + _read_numbers(learner, matrix)) / 2
    return np.column_stack([1 - positive, positive]).clip(0, 1)


def _finite(predictions: Any, learner: Any) -> np.ndarray:
    numbers = np.array(predictions, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError(f"The estimator {type(learner).__name__} predicted NaN or infinity.")
    return numbers
