"""What the estimators that boost any weak learner share: choosing it, and showing its fits."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.estimators import parameters as allowed
from stagewise.estimators.arguments import Rows
from stagewise.estimators.base import Booster
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak_trees import REGRESSION_TREE, TREE_SIZE, WeakTree, honoured_size
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.trees import take_apart
from stagewise.training.context import FitContext
from stagewise.training.weak import fit_weak_learners
from stagewise.tree.growing import Criterion, TreeSettings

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


def has_history(model: Model, *names: str) -> bool:
    """Whether a model from a file has the records that AdaBoost keeps, and these."""
    return not model.n_rounds or model.history.keys() >= {ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, *names}


@allowed.with_constructor
class WeakLearnerBooster(Booster):
    _default_depth = 1

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 1.0
    max_depth: int | str | None = "auto"
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    max_bins: int | str = "auto"
    categorical_features: Any = "from_dtype"
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int | str = "auto"

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> Any:
        raise NotImplementedError

    def _tree_kinds(self) -> tuple[str, ...]:
        """The scikit-learn trees that our grower stands in for."""
        return (REGRESSION_TREE,)

    def _tree_criterion(self, n_classes: int) -> tuple[Criterion, int]:
        return Criterion.NEWTON, 0

    def _check_ending(self, algorithm: Any, model: Model) -> str | None:
        """A warning, if the fit was cut short."""
        return None

    def _fit(self, given: Rows, given_val: Rows, callbacks: Any = None) -> Self:
        X = given.X
        form = (
            X.shape[1:] if self._has_deep_rows(X) else (-1,),
            isinstance(X, scipy.sparse.spmatrix),
        )
        return super()._fit(
            given._replace(X=self._flat(X), y=one_type(given.y), input_form=form),
            given_val._replace(X=self._flat(given_val.X), y=one_type(given_val.y)),
            callbacks,
        )

    def _train(self, context: FitContext) -> Model:
        size, classes = self._tree_size(), context.start.classes
        criterion, n_tree_classes = self._tree_criterion(0 if classes is None else len(classes))
        tree = None if size is None else TreeSettings(criterion, n_tree_classes, **size)
        parameters = {name: getattr(self, name) for name in RULES}
        model, algorithm = fit_weak_learners(
            context, parameters, tree, n_tree_classes, self._algorithm
        )
        if message := self._check_ending(algorithm, model):
            context.warn(ConvergenceWarning(message))
        return model

    def _has_external_learner(self) -> bool:
        return self.estimator is not None and self._tree_size() is None

    def _tree_size(self) -> dict[str, Any] | None:
        """The limits of our own trees, or None if the learner is external."""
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

    def _has_deep_rows(self, X: Any) -> bool:
        """An external learner may take rows that are arrays themselves, such as images."""
        return isinstance(X, np.ndarray) and X.ndim > 2 and self._has_external_learner()

    def _flat(self, X: Any) -> Any:
        return X.reshape(len(X), -1) if self._has_deep_rows(X) else X

    def _parameters_to_save(self) -> dict[str, Any]:
        """A request for a scikit-learn tree is saved as the tree size that it came to."""
        parameters = super()._parameters_to_save()
        if self.estimator is not None and (size := self._tree_size()):
            parameters |= size | {"estimator": None}
        return parameters

    def _has_voting_trees(self) -> bool:
        return False

    @on_one_model
    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[np.ndarray]:
        """Yield the weights that each round was fitted with, which add up to 1.

        They are worked out again from the model, so the rows need not be the training rows. Where
        a round fits a learner for each class, there is a column for each.
        """
        self._state.require_own_fit("staged_sample_weights")
        model, class_weight = self.model_, self.class_weight
        rows = self._read_labelled(X, one_type(y), sample_weight, class_weight=class_weight)
        log_priors = 0.0 if rows.weights is None else np.log(rows.weights)
        scores = np.tile(model.forest.baseline, (len(rows.y), 1))
        for next_scores in self._predictor.staged_scores(rows.table, self._pool):
            weights = softmax(log_priors + self._log_weights(scores, rows.y), axis=1)
            yield for_every_row(weights[0] if len(weights) == 1 else weights.T, rows.kept, len(y))
            scores = next_scores

    def _log_weights(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each learner of a classifier's round, the logarithms of its row weights."""
        raise NotImplementedError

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
        """The learners' own importances, averaged in proportion to their weights."""
        model, per_round = self.model_, self.model_.forest.trees_per_round
        if not (model.external or len(model.estimator_weights)):
            return model.feature_importances()
        weights = (
            np.abs(model.estimator_weights)
            if len(model.estimator_weights)
            else np.ones(model.n_rounds)
        )
        total = np.zeros(model.schema.n_features)
        for weight, fitted in zip(weights, self.estimators_, strict=True):
            for learner in fitted if per_round > 1 else [fitted]:
                total += weight * learner.feature_importances_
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


def estimator_weights(estimator: Booster) -> np.ndarray:
    """Each round's weight. For two classes that is alpha: twice the step in the score."""
    return estimator.model_.estimator_weights


def estimator_errors(estimator: Booster) -> np.ndarray:
    """Each round's weighted error."""
    model = estimator.model_
    return model.history.get(ESTIMATOR_ERROR, np.empty(0))[: model.n_rounds]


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
