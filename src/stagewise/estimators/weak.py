"""What the estimators that boost any weak learner share: choosing it, and showing its fits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from stagewise.algorithms.external import ExternalLearner, InputFormat
from stagewise.algorithms.weak_learners import TreeLearner, WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.data.training import TrainingSet, read_labelled_set
from stagewise.estimators import parameters as allowed
from stagewise.estimators.base import Booster
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak_trees import REGRESSION_TREE, TREE_SIZE, WeakTree, honoured_size
from stagewise.model.fitted import Model
from stagewise.model.trees import take_apart
from stagewise.training.duplicates import with_copies_grouped
from stagewise.training.rounds import ScheduleFor, fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import Criterion, TreeSettings

HELD_OUT = "held_out_fraction"  # among the model's chosen values

RULES = allowed.COMMON | {
    "estimator": allowed.NONE
    | allowed.Allowed(
        "an object with the methods fit, predict and get_params",
        lambda v: (
            not isinstance(v, type)
            and all(callable(getattr(v, name, None)) for name in ("fit", "predict", "get_params"))
        ),
    ),
    "max_depth": allowed.COMMON["max_depth"] | allowed.AUTO,
    "max_bins": allowed.COMMON["max_bins"] | allowed.AUTO,
    "n_iter_no_change": allowed.COMMON["n_iter_no_change"] | allowed.AUTO,
}

_UNSET_SIZE = {
    "max_depth": "auto",
    "max_leaf_nodes": None,
    "min_samples_leaf": 1,
    "min_weight_fraction_leaf": 0.0,
}
_PATIENCE = 20
_MOST_EXACT_ROWS, _MOST_EXACT_SUMS, _COARSE_BINS = 5000, 2**23, 255


class WeakLearnerBooster(Booster):
    _default_depth = 1

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> Any:
        raise NotImplementedError

    def _tree_kinds(self) -> tuple[str, ...]:
        """The scikit-learn trees that our grower stands in for."""
        return (REGRESSION_TREE,)

    def _tree_criterion(self, n_classes: int) -> tuple[Criterion, int]:
        return Criterion.NEWTON, 0

    def _check_ending(self, algorithm: Any, model: Model) -> None:
        """Say so if the fit was cut short."""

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
        row_shape = X.shape[1:] if self._has_deep_rows(X) else (-1,)
        self._input_form = row_shape, isinstance(X, scipy.sparse.spmatrix)
        validation = {"y_val": one_type(y_val), "sample_weight_val": sample_weight_val}
        return super().fit(
            self._flat(X), one_type(y), sample_weight, X_val=self._flat(X_val), **validation
        )

    fit.__doc__ = Booster.fit.__doc__

    def _train(
        self,
        start: Model,
        training: TrainingSet,
        validation: TrainingSet | None,
        schedule_for: ScheduleFor,
    ) -> Model:
        size, max_bins = self._tree_size(), self._bin_count(training)
        if start.n_rounds and bool(start.external) != (size is None):
            raise ValueError("warm_start cannot mix Stagewise's trees with other weak learners.")
        if size is None and self.checkpoint is not None:
            raise ValueError("A checkpoint is a model file, which holds only Stagewise's trees.")
        data, patience = self._pose(start, training, validation, max_bins)
        learner: WeakLearner
        if size is None:
            present = InputFormat(start.category_counts, *self._input_form)
            learner = ExternalLearner(data, self.estimator, start.classes, present)
        else:
            settings = TreeSettings(*self._tree_criterion(data.n_classes), **size)
            learner = TreeLearner(data, settings)
        held_out = float(self.validation_fraction) if data.validation and not validation else 0.0
        start = replace(start, chosen={"max_bins": int(max_bins), HELD_OUT: held_out})
        algorithm = self._algorithm(data, learner)
        model = fit_model(algorithm, start, schedule_for(start, self.n_estimators, patience))
        self._check_ending(algorithm, model)
        return model

    def _pose(
        self, start: Model, training: TrainingSet, validation: TrainingSet | None, max_bins: int
    ) -> tuple[Dataset, int | None]:
        """The rows of this fit, and the patience of early stopping if it has rows to watch."""
        stops, held_out = self.early_stopping, None
        if stops == "auto":
            stops = validation is not None or self.n_iter_no_change != "auto"
        if stops and validation is None:
            held_out = self._held_out(training, self.validation_fraction, start.seed)
        data = self._backend(training).dataset(training, validation, held_out, max_bins=max_bins)
        patience = _PATIENCE if self.n_iter_no_change == "auto" else self.n_iter_no_change
        return data, patience if stops and data.validation else None

    def _held_out(self, training: TrainingSet, fraction: float, seed: int) -> np.ndarray:
        if not fraction:
            return np.zeros(len(training.y), bool)
        backend = self._backend(training)
        return Splitter.of(with_copies_grouped(training, backend), backend).hold_out(fraction, seed)

    def _tree_size(self) -> dict[str, Any] | None:
        """The limits of our own trees, or None if the learner is foreign."""
        size = {name: getattr(self, name) for name in TREE_SIZE}
        if self.estimator is None:
            if size["max_depth"] == "auto":
                size["max_depth"] = None if size["max_leaf_nodes"] else self._default_depth
            return size
        if clashes := [name for name in TREE_SIZE if size[name] != _UNSET_SIZE[name]]:
            raise ValueError(
                f"{clashes[0]} is for the built-in trees. With estimator=, set it on the estimator."
            )
        asked = honoured_size(self.estimator, self._tree_kinds())
        is_honoured = asked and all(allowed.COMMON[n].accepts(v) for n, v in asked.items())
        return asked if is_honoured else None

    def _bin_count(self, training: TrainingSet) -> int:
        """By default, a bin for every value if that is cheap."""
        if self.max_bins != "auto":
            return int(self.max_bins)
        n_rows, n_classes = (
            training.shard.n_rows,
            0 if training.classes is None else len(training.classes),
        )
        n_sums = n_rows * training.schema.n_features * max(self._tree_criterion(n_classes)[1], 2)
        is_cheap = n_rows <= _MOST_EXACT_ROWS and n_sums <= _MOST_EXACT_SUMS
        return max(n_rows, _COARSE_BINS) if is_cheap else _COARSE_BINS

    def _has_deep_rows(self, X: Any) -> bool:
        """A foreign learner may take rows that are arrays themselves, such as images."""
        is_deep = isinstance(X, np.ndarray) and X.ndim > 2
        return is_deep and self.estimator is not None and self._tree_size() is None

    def _flat(self, X: Any) -> Any:
        return X.reshape(len(X), -1) if self._has_deep_rows(X) else X

    def _read_labelled(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        model, class_weight = self.model_, getattr(self, "class_weight", None)
        rows = self._flat(X), one_type(y), sample_weight, model.schema, model.classes
        return read_labelled_set(*rows, "", class_weight=class_weight, owner=type(self).__name__)

    def _parameters_to_save(self) -> dict[str, Any]:
        """A request for a scikit-learn tree is saved as the tree size that it came to."""
        parameters = super()._parameters_to_save()
        if self.estimator is not None and (size := self._tree_size()):
            parameters |= size | {"estimator": None}
        return parameters

    def _has_voting_trees(self) -> bool:
        return False

    @property
    def estimators_(self) -> list[Any]:
        """The fitted learner of each round, or a list of them where a round fits one per class."""
        fitted = self._state
        model, cache = fitted.model, fitted.cache
        if "learners" not in cache:
            votes, per_round = self._has_voting_trees(), model.forest.trees_per_round
            learners = [term.learner for term in model.external] or [
                WeakTree(tree, model, number, votes)
                for number, tree in enumerate(take_apart(model.forest))
            ]
            rounds = [learners[at : at + per_round] for at in range(0, len(learners), per_round)]
            cache["learners"] = learners if per_round == 1 else rounds
        return cache["learners"]

    @property
    def estimator_(self) -> Any:
        """The unfitted weak learner: `estimator`, or the scikit-learn tree that is like ours."""
        import sklearn.tree

        if self.model_ and self.estimator is not None:
            return self.estimator
        return getattr(sklearn.tree, self._tree_kinds()[0])(**self._tree_size() or {})

    @property
    @on_one_model
    def feature_importances_(self) -> np.ndarray:
        """The learners' own importances, averaged in proportion to their say."""
        model, per_round = self.model_, self.model_.forest.trees_per_round
        if not (model.external or len(model.estimator_weights)):
            return model.feature_importances()
        estimator_weights = (
            np.abs(model.estimator_weights)
            if len(model.estimator_weights)
            else np.ones(model.n_rounds)
        )
        total = np.zeros(model.schema.n_features)
        for say, fitted in zip(estimator_weights, self.estimators_, strict=True):
            for learner in fitted if per_round > 1 else [fitted]:
                total += say * learner.feature_importances_
        return total / (total.sum() or 1.0)

    def __len__(self) -> int:
        return self.n_estimators_

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            own = self.estimator.__sklearn_tags__().input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = own.allow_nan, own.sparse
        return tags


def for_every_row(values: np.ndarray, rows: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Put `values` at `rows`, and zero at the rows that were left out."""
    if rows is None:
        return values
    spread = np.zeros((n_rows, *values.shape[1:]), values.dtype)
    spread[rows] = values
    return spread


def one_type(labels: Any) -> Any:
    """A list that mixes text with whole numbers is text, as scikit-learn reads it."""
    is_mixed = isinstance(labels, list) and set(map(type, labels)) == {str, int}
    return np.array(labels) if is_mixed else labels
