"""Gradient boosting (Friedman 2001, 2002): steepest descent in the space of functions."""

from dataclasses import dataclass, replace

import numpy as np

from stagewise.algorithms.loop import Stage
from stagewise.algorithms.losses import Loss
from stagewise.algorithms.losses.base import Leaves
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.leaves import BLOCK, add_leaf_values
from stagewise.backends.cpu.sampling import draw_bag
from stagewise.formulas.draws import derive_key
from stagewise.model.forest import Forest
from stagewise.model.trees import Tree
from stagewise.runtime.compiling import brief_kernel
from stagewise.tree.growing import Criterion, TreeSettings
from stagewise.tree.monotone import keep_monotone


@dataclass(frozen=True)
class GradientSettings:
    tree: TreeSettings
    learning_rate: float
    subsample: float = 1.0
    method: str = "auto"
    leaf_fit: str = "auto"


class GradientBoosting:
    def __init__(self, problem: Problem, loss: Loss, settings: GradientSettings) -> None:
        self.problem, self.loss, self.settings = problem, loss, settings
        self.trees_per_round, self.link, self.link_scale = (
            loss.n_outputs,
            loss.link,
            loss.link_scale,
        )
        self.baseline = loss.baseline()
        self.n_shares = 1  # in a committee, its trees count for one share of so many
        self.newton_splits = _is_newton(settings.method, loss) and not loss.is_quadratic
        self.newton_leaves = _is_newton(settings.leaf_fit, loss) or loss.is_quadratic
        has_hessians = self.newton_splits or problem.is_weighted
        criterion = Criterion.NEWTON if has_hessians else Criterion.LEAST_SQUARES
        tree, unit = settings.tree, loss.of_output(0).unit
        l1, least_gain = tree.l1_regularization * unit, tree.min_split_gain * unit * unit
        self.grower = problem.grower(
            replace(tree, criterion=criterion, l1_regularization=l1, min_split_gain=least_gain)
        )
        self.directions = np.array(tree.monotonic, np.int8)
        self.in_bag = np.empty(problem.n_train if settings.subsample < 1 else 0, bool)
        self.grower.use_bag(self.in_bag)
        self._grouped = np.empty((3, problem.n_train))  # takes no memory unless a line search runs

    def start(self, forest: Forest) -> None:
        self.scores = self.problem.scores_under(forest)
        self.loss.attach(self.scores, self.grower.statistics, self.newton_splits)
        self.loss.evaluate()

    def next_stage(self, key: int) -> Stage:
        if len(self.in_bag):
            pool, share = self.problem.pool, self.problem.shard
            draw_bag(self.in_bag, self.settings.subsample, derive_key(key, -1), pool, share)
        trees = [self._add_tree(output, key) for output in range(self.trees_per_round)]
        return Stage(trees, self.loss.evaluate())

    def _add_tree(self, output: int, key: int) -> Tree:
        self.loss.write_pseudo_residuals(output)
        tree, sums = self.grower.grow(derive_key(key, output))
        steps = self._leaf_steps(output, sums)
        if len(self.directions):
            keep_monotone(tree.nodes, steps, sums[:, 1].copy(), self.directions)
        tree.values = self._shrunk(steps)
        scores, values = self.scores[output], tree.values * self.n_shares
        n_blocks = -(-len(scores) // BLOCK)
        add_leaf_values(self.problem.pool, n_blocks, scores, self.grower.leaf_of_row, values)
        if output:
            tree.nodes["output"] = output
        return tree

    def _shrunk(self, steps: np.ndarray) -> np.ndarray:
        return steps * (self.settings.learning_rate / self.n_shares)

    def _leaf_steps(self, output: int, sums: np.ndarray) -> np.ndarray:
        """The step of each leaf: one Newton step, or the whole line search."""
        loss, tree = self.loss.of_output(output), self.settings.tree
        if not self.newton_leaves:
            penalties = float(tree.l2_regularization), float(tree.l1_regularization)
            return loss.exact_steps(self._rows_by_leaf(output), *penalties)
        # The grower has the sums, but a lone leaf's would be little but float32's rounding.
        if (self.newton_splits or loss.is_quadratic) and len(sums) > 1:
            unit = loss.unit
        else:
            sums[:, 0], sums[:, 1] = loss.newton_sums(self._rows_by_leaf(output))
            unit = 1.0
        return newton_steps(sums, unit, tree, loss.step_limit)

    def _rows_by_leaf(self, output: int) -> Leaves:
        columns = list(self.loss.targets_and_scores(output))
        if self.problem.is_weighted:
            columns.append(self.problem.weights)
        else:
            self._grouped[2] = 1
        return Leaves(self._grouped, self.grower.group_by_leaf(columns, self._grouped))


def _is_newton(choice: str, loss: Loss) -> bool:
    wanted = loss.is_trusted_with_newton if choice == "auto" else choice == "newton"
    return wanted and loss.has_curvature


def newton_steps(sums: np.ndarray, unit: float, tree: TreeSettings, limit: float) -> np.ndarray:
    steps = np.empty(len(sums))
    _newton_steps(
        sums, unit, float(tree.l1_regularization), float(tree.l2_regularization), limit, steps
    )
    return steps


@brief_kernel
def _newton_steps(
    sums: np.ndarray, unit: float, l1: float, l2: float, limit: float, steps: np.ndarray
) -> None:
    for node in range(len(steps)):
        residuals, hessians = sums[node, 0] / unit, sums[node, 1] + l2
        residuals -= min(max(residuals, -l1), l1)
        steps[node] = min(max(residuals / hessians, -limit), limit) if hessians > 0 else 0.0
