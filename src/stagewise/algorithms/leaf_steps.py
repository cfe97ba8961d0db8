"""Gradient boosting's options: Newton's method or a line search, penalties and constraints."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.losses import Loss
from stagewise.backends.protocol import Dataset, Grower
from stagewise.formulas.gains import absorbed
from stagewise.model.precision import LEAF_BITS, round_in_place
from stagewise.runtime.compiling import brief_kernel
from stagewise.tree.growing import Criterion, TreeSettings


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
        is_weighted = data.weights is not None or self.tree.gradient_sample < 1
        has_hessians = self.has_newton_splits(loss) or is_weighted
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
        if self.n_models > 1:
            round_in_place(values, LEAF_BITS)
        return values, values * self.n_models


def leaf_steps(
    loss: Loss, settings: GradientSettings, grower: Grower, sums: np.ndarray, output: int
) -> np.ndarray:
    """One Newton step for each leaf, or the whole line search. `sums` are from `grower.grow`."""
    own, tree = loss.of_output(output), settings.tree
    is_newton = _is_newton(settings.leaf_fit, loss) or loss.is_quadratic
    sums_have_hessians = settings.has_newton_splits(loss) or loss.is_quadratic
    # A lone leaf's sum is near zero, so in float32 it would be mostly rounding error.
    if is_newton and sums_have_hessians and len(sums) > 1:
        return newton_steps(sums, own.unit, tree, own.step_limit)
    leaves = grower.rows_by_leaf(*loss.targets_and_scores(output))
    if not is_newton:
        return own.exact_steps(leaves, float(tree.l2_regularization), float(tree.l1_regularization))
    sums[:, 0], sums[:, 1] = own.newton_sums(leaves)
    return newton_steps(sums, 1.0, tree, own.step_limit)


def _is_newton(choice: str, loss: Loss) -> bool:
    wanted = loss.prefers_newton if choice == "auto" else choice == "newton"
    return wanted and loss.has_curvature


def newton_steps(sums: np.ndarray, unit: float, tree: TreeSettings, limit: float) -> np.ndarray:
    """Each leaf's pseudo-residuals over its hessians, with penalties, and within `limit`."""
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
        residuals -= absorbed(residuals, l1)
        steps[node] = min(max(residuals / hessians, -limit), limit) if hessians > 0 else 0.0
