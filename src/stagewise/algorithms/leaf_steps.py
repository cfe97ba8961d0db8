"""Gradient boosting's options: Newton's method or a line search, penalties and constraints."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.losses import Loss
from stagewise.backends.protocol import Dataset, Grower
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
    n_models: int = 1  # in the fold ensemble that this booster belongs to

    def has_newton_splits(self, loss: Loss) -> bool:
        return _is_newton(self.method, loss) and not loss.is_quadratic

    def for_grower(self, data: Dataset, loss: Loss) -> TreeSettings:
        """With the criterion, and with penalties in the units of the pseudo-residuals."""
        has_hessians = self.has_newton_splits(loss) or data.weights is not None
        unit = loss.of_output(0).unit
        return replace(
            self.tree,
            criterion=Criterion.NEWTON if has_hessians else Criterion.LEAST_SQUARES,
            l1_regularization=self.tree.l1_regularization * unit,
            min_split_gain=self.tree.min_split_gain * unit * unit,
        )

    def shrink(self, steps: np.ndarray, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray]:
        """The leaves' values in the ensemble's average, and what they add to this booster."""
        values = steps * (self.learning_rate / self.n_models)
        if dtype is not np.float64:
            values = values.astype(dtype).astype(np.float64)
        return values, values * self.n_models


class LeafSteps:
    """Finds each leaf's step: one Newton step, or the whole line search."""

    def __init__(self, loss: Loss, settings: GradientSettings, grower: Grower) -> None:
        self._loss, self._tree, self._grower = loss, settings.tree, grower
        self._is_newton = _is_newton(settings.leaf_fit, loss) or loss.is_quadratic
        self._grower_has_hessians = settings.has_newton_splits(loss) or loss.is_quadratic
        self._directions = np.array(settings.tree.monotonic, np.int8)

    def __call__(self, tree: Tree, sums: np.ndarray, output: int) -> np.ndarray:
        """`sums` are the grower's, of pseudo-residuals and of hessians."""
        loss, settings = self._loss.of_output(output), self._tree
        # A lone leaf's sum is near zero, so in float32 it would be mostly rounding error.
        if self._is_newton and self._grower_has_hessians and len(sums) > 1:
            steps = newton_steps(sums, loss.unit, settings, loss.step_limit)
        else:
            leaves = self._grower.rows_by_leaf(*self._loss.targets_and_scores(output))
            if self._is_newton:
                sums[:, 0], sums[:, 1] = loss.newton_sums(leaves)
                steps = newton_steps(sums, 1.0, settings, loss.step_limit)
            else:
                l2, l1 = float(settings.l2_regularization), float(settings.l1_regularization)
                steps = loss.exact_steps(leaves, l2, l1)
        if len(self._directions):
            keep_monotone(tree.nodes, steps, sums[:, 1].copy(), self._directions)
        return steps


def _is_newton(choice: str, loss: Loss) -> bool:
    wanted = loss.prefers_newton if choice == "auto" else choice == "newton"
    return wanted and loss.has_curvature


def newton_steps(sums: np.ndarray, unit: float, tree: TreeSettings, limit: float) -> np.ndarray:
    steps = np.empty(len(sums))
    l1, l2 = float(tree.l1_regularization), float(tree.l2_regularization)
    _newton_steps(sums, unit, l1, l2, limit, steps)
    return steps


@brief_kernel
def _newton_steps(
    sums: np.ndarray, unit: float, l1: float, l2: float, limit: float, steps: np.ndarray
) -> None:
    for node in range(len(steps)):
        residuals, hessians = sums[node, 0] / unit, sums[node, 1] + l2
        residuals -= min(max(residuals, -l1), l1)
        steps[node] = min(max(residuals / hessians, -limit), limit) if hessians > 0 else 0.0
