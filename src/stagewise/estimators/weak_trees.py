"""Our trees in scikit-learn's terms: the requests that they can honour, and `estimators_`."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.external import seed_from
from stagewise.data.tables import read_table
from stagewise.data.targets import accuracy
from stagewise.estimators import old_pickles
from stagewise.export.dump import tree_to_text
from stagewise.formulas.draws import derive_key
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF
from stagewise.model.trees import Tree, assemble
from stagewise.runtime.threads import thread_pool

old_pickles.register_modules()

TREE_SIZE = ("max_depth", "max_leaf_nodes", "min_samples_leaf", "min_weight_fraction_leaf")
CLASSIFICATION_TREE, REGRESSION_TREE = "DecisionTreeClassifier", "DecisionTreeRegressor"


def honoured_size(estimator: Any, kinds: tuple[str, ...]) -> dict[str, Any] | None:
    """The size of a scikit-learn tree of these kinds, if all else about it is the default."""
    trees = sys.modules.get("sklearn.tree")
    if not any(type(estimator) is getattr(trees, kind, None) for kind in kinds):
        return None
    given, defaults = estimator.get_params(), type(estimator)().get_params()
    size = {name: given[name] for name in TREE_SIZE}
    others = given.keys() - {*TREE_SIZE, "random_state"}
    is_default = all(np.isscalar(given[n]) or given[n] is None for n in others) and all(
        given[name] == defaults[name] for name in others
    )
    return size if is_default else None


@dataclass(frozen=True, eq=False, repr=False)
class WeakTree:
    """One fitted tree of an ensemble."""

    _tree: Tree
    _model: Model
    _number: int
    _votes: bool  # for a class, as in discrete AdaBoost

    def predict(self, X: Any) -> np.ndarray:
        """The label it votes for. If it does not vote: its prediction, or its part of the score."""
        model = self._model
        table = read_table(X, model.schema, owner=type(self).__name__)
        leaves = Predictor.of_tree(self._tree, model).leaves(table, thread_pool(1))[:, 0]
        return self._answers()[leaves]

    def _answers(self) -> np.ndarray:
        """One for each node."""
        if not self._votes:
            return self._tree.values
        if len(self.classes_) == 2:
            sign = np.sign(self._model.estimator_weights[self._number])
            return self.classes_[(self._tree.values * sign > 0).astype(int)]
        return self.classes_[self._tree.nodes["output"]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy if it votes, and otherwise R²."""
        from sklearn.metrics import r2_score

        metric = accuracy if self._votes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def get_n_leaves(self) -> int:
        return (len(self.nodes_) + 1) // 2

    def get_depth(self) -> int:
        depths = [0] * len(self.nodes_)
        for number in np.flatnonzero(self.nodes_["feature"] != LEAF):
            left = self.nodes_["left"][number]
            depths[left] = depths[left + 1] = depths[number] + 1
        return max(depths)

    @property
    def nodes_(self) -> np.ndarray:
        """A record for each node, with its `feature` (-1 on a leaf), `threshold` and `left`."""
        return self._tree.nodes

    @property
    def feature_importances_(self) -> np.ndarray:
        splits = self.nodes_[self.nodes_["feature"] != LEAF]
        gains = np.bincount(splits["feature"], splits["gain"], self.n_features_in_)
        return gains / (gains.sum() or 1.0)

    @property
    def classes_(self) -> np.ndarray:
        if self._model.classes is None:
            raise AttributeError("A tree for regression has no classes_.")
        return self._model.classes

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.n_features

    @property
    def random_state(self) -> int:
        """A number that the model's seed and this tree's place in the model decide."""
        return seed_from(derive_key(self._model.seed, self._number))

    def __repr__(self) -> str:
        return f"WeakTree(depth={self.get_depth()}, leaves={self.get_n_leaves()})"

    def __str__(self) -> str:
        forest = assemble([self._tree], self._model.forest.baseline, 1)
        return tree_to_text(replace(self._model, forest=forest), self._answers())
