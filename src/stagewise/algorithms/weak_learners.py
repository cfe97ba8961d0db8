"""What the AdaBoost family asks of a weak learner, and how the built-in trees provide it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from stagewise.backends.protocol import Array, Dataset, RowWeights
from stagewise.model.forest import LEAF
from stagewise.model.trees import Tree
from stagewise.tree.growing import TreeSettings

# From a learner's answers to what each adds to the model: a value, and the score it is added to.
Rule = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(slots=True)
class Hypothesis:
    """A fitted learner, as seen from the rows: `h(x) = answers[leaves[row]]`.

    `leaves` covers the validation rows too, and holds until the next learner is fitted.
    """

    learner: Any  # a `Tree` or an `ExternalTerm`
    leaves: Array
    answers: np.ndarray

    def term(self, rule: Rule) -> Any:
        """The learner as a part of the model."""
        if not isinstance(tree := self.learner, Tree):
            return replace(self.learner, rule=rule)
        values, tree.nodes["output"] = rule(self.answers)
        tree.values = np.where(tree.nodes["feature"] == LEAF, values, 0.0)
        return tree


class WeakLearner(Protocol):
    """Each method fits a new learner to the training rows, with `key` as its seed."""

    def vote(self, labels: Array, weights: RowWeights, key: int) -> Hypothesis:
        """Answers are class numbers."""

    def class_weights(self, labels: Array, weights: RowWeights, key: int) -> Hypothesis:
        """For labels 0 and 1. An answer is the fraction of all weight that each has in the leaf."""

    def regress(self, targets: Array, weights: Array, key: int) -> Hypothesis:
        """Weighted least squares."""

    def regress_on_resample(self, counts: Array, key: int) -> Hypothesis:
        """Least squares on the dataset's targets, with each row repeated `counts` times."""


def shrink(answers: np.ndarray, rate: float, output: int) -> tuple[np.ndarray, np.ndarray]:
    """The rule that only multiplies the answers by the learning rate."""
    return rate * answers, np.full(len(answers), output)


class TreeLearner:
    """A `WeakLearner` on the built-in grower. The criterion must suit the methods that are used."""

    def __init__(self, data: Dataset, settings: TreeSettings) -> None:
        self._grower = data.grower(settings)
        if not data.n_classes:
            # Centred and scaled, so that float32 statistics suit targets of any size and origin.
            y = data.y[data.training.rows]
            (self._centre,) = data.backend.order_statistics(y, [data.n_training_rows // 2])
            largest = data.backend.bounds(np.abs(y - self._centre))[1]
            self._unit = 2.0 ** (np.frexp(largest)[1] - 1.0)
            self._targets = (y - self._centre) / self._unit

    def vote(self, labels: Array, weights: RowWeights, key: int) -> Hypothesis:
        tree, by_class = self._grower.grow_on_classes(labels, weights.values, key)
        return Hypothesis(tree, self._grower.leaf_of_row, by_class.argmax(axis=1))

    def class_weights(self, labels: Array, weights: RowWeights, key: int) -> Hypothesis:
        tree, by_class = self._grower.grow_on_classes(labels, weights.values, key)
        return Hypothesis(tree, self._grower.leaf_of_row, by_class / weights.total)

    def regress(self, targets: Array, weights: Array, key: int) -> Hypothesis:
        tree, sums = self._grower.grow_on_targets(targets, weights, key)
        return Hypothesis(tree, self._grower.leaf_of_row, ratio(*sums.T))

    def regress_on_resample(self, counts: Array, key: int) -> Hypothesis:
        h = self.regress(self._targets, counts, key)
        h.answers = self._centre + self._unit * h.answers
        return h


def ratio(amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Zero where there is no weight, as on a tree's splits."""
    return np.divide(amounts, weights, out=np.zeros(len(weights)), where=weights > 0)
