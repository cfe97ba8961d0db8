"""What the AdaBoost family asks of a weak learner, and how our own trees answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from stagewise.backends.cpu import least_squares, votes
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.quantiles import ranked
from stagewise.backends.cpu.reweighting import count_blocks
from stagewise.backends.cpu.row_weights import RowWeights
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

    learner: Any
    leaves: np.ndarray
    answers: np.ndarray

    def term(self, rule: Rule) -> Any:
        """The learner as a part of the model."""
        if not isinstance(tree := self.learner, Tree):
            return self.learner.under(rule)
        values, tree.nodes["output"] = rule(self.answers)
        tree.values = np.where(tree.nodes["feature"] == LEAF, values, 0.0)
        return tree


class WeakLearner(Protocol):
    """Each method fits a new learner to the training rows, drawing only on `key` for chance."""

    def vote(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        """Answers are class numbers."""

    def weigh_sides(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        """For labels 0 and 1. An answer is a pair: the share of the weight that each has there."""

    def regress(self, targets: np.ndarray, weights: np.ndarray, key: int) -> Hypothesis:
        """Weighted least squares."""

    def regress_on_draw(self, counts: np.ndarray, key: int) -> Hypothesis:
        """Least squares on the problem's targets, with each row repeated `counts` times."""


def as_they_are(answers: np.ndarray, rate: float, output: int) -> tuple[np.ndarray, np.ndarray]:
    """The rule that only shrinks the answers."""
    return rate * answers, np.full(len(answers), output)


class TreeLearner:
    """A `WeakLearner` on our grower. The criterion must suit the methods that are called."""

    def __init__(self, problem: Problem, settings: TreeSettings) -> None:
        self._pool, self._comm, self._grower = problem.pool, problem.comm, problem.grower(settings)
        self._n_blocks = count_blocks(self._grower.statistics)
        self._pairs = self._grower.statistics.ravel()
        self._in_bag = np.empty(0 if problem.n_classes else problem.n_train, bool)
        if not problem.n_classes:
            self._grower.use_bag(self._in_bag)
            # Centred and scaled, so that float32 statistics suit targets of any size and origin.
            y = problem.y[: problem.n_train]
            (self._centre,) = ranked(y, [problem.shard.n_rows // 2], self._comm)
            reach = self._comm.bounds(np.abs(y - self._centre))[1]
            self._unit = 2.0 ** (np.frexp(reach)[1] - 1.0)
            self._targets = (y - self._centre) / self._unit

    def vote(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        tree, class_weights = self._grow_by_class(labels, weights, key)
        return Hypothesis(tree, self._grower.leaf_of_row, class_weights.argmax(axis=1))

    def weigh_sides(self, labels: np.ndarray, weights: RowWeights, key: int) -> Hypothesis:
        tree, class_weights = self._grow_by_class(labels, weights, key)
        return Hypothesis(tree, self._grower.leaf_of_row, class_weights / weights.total)

    def regress(self, targets: np.ndarray, weights: np.ndarray, key: int) -> Hypothesis:
        least_squares.write_weighted_pairs(
            self._pool, self._n_blocks, targets, weights, self._pairs, self._in_bag
        )
        (tree, _), leaves = self._grower.grow(key), self._grower.leaf_of_row
        sums = least_squares.leaf_sums(
            targets, weights, leaves, len(tree.nodes), self._pool, self._comm
        )
        return Hypothesis(tree, leaves, ratio(*sums))

    def regress_on_draw(self, counts: np.ndarray, key: int) -> Hypothesis:
        h = self.regress(self._targets, counts, key)
        h.answers = self._centre + self._unit * h.answers
        return h

    def _grow_by_class(
        self, labels: np.ndarray, weights: RowWeights, key: int
    ) -> tuple[Tree, np.ndarray]:
        votes.write_class_pairs(self._pool, self._n_blocks, labels, weights.values, self._pairs)
        tree, sums = self._grower.grow(key)
        return tree, sums[:, :-1]


def ratio(amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Zero where there is no weight, as on a tree's splits."""
    return np.divide(amounts, weights, out=np.zeros(len(weights)), where=weights > 0)
