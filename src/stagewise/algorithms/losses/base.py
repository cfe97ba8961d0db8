"""What gradient boosting needs of a loss, with defaults that follow from its formula."""

import math
from typing import Any

import numpy as np

from stagewise.algorithms.line_search import line_search
from stagewise.backends.protocol import Array, Dataset, LeafDerivatives, Leaves, Part
from stagewise.formulas.losses import Formula
from stagewise.model.link import Link
from stagewise.model.trees import assemble


class Loss:
    """To add one: write its formula in `formulas/losses.py`, and name it in `LossChoice`."""

    formula: Formula
    parameter = 0.0
    n_outputs = 1
    link = Link.IDENTITY
    link_scale = 1.0
    has_curvature = True  # enough of it everywhere for a Newton step
    prefers_newton = True  # whether "auto" uses that step
    has_exact_hessian = True  # so that a line search converges quadratically
    is_quadratic = False  # so that one Newton step is exact, and every hessian is 1
    step_limit = math.inf
    unit = 1.0  # pseudo-residuals are multiplied by this to fit in float32

    def __init__(self, data: Dataset) -> None:
        self.data, self.backend = data, data.backend
        parts = {"validation_loss": data.validation, "train_loss": data.training}
        self.parts = {name: part for name, part in parts.items() if part}

    def attach(self, scores: Array, statistics: Array | None, use_hessian: bool) -> None:
        """Follow these scores from now on, and write the grower's statistics there."""
        self.scores, self.statistics, self.use_hessian = scores, statistics, use_hessian
        self.objective = self.data.objective(scores, statistics)

    def evaluate(self) -> dict[str, float]:
        """Mean losses at the current scores. The same pass prepares the pseudo-residuals."""
        return {name: self.total(part) / part.total_weight for name, part in self.parts.items()}

    def total(self, part: Part) -> float:
        return self.objective.loss(part, self.formula, self.parameter, self.unit, self.use_hessian)

    def write_pseudo_residuals(self, output: int) -> None:
        """With one output, `evaluate` has written them already."""

    def targets_and_scores(self, output: int) -> tuple[Array, Array]:
        """What the line search for this output works on."""
        return self.data.y, self.scores[output]

    def of_output(self, output: int) -> "Loss":
        """The loss that decides this output's steps."""
        return self

    def baseline(self) -> np.ndarray:
        """The constant that minimises the loss: a line search from zero, with one leaf."""
        return self.exact_steps(self.one_leaf(0.0), 0.0)

    def constant_scores(self, baseline: Any) -> Array:
        return self.data.scores(assemble([], np.array(baseline, np.float64), 1))

    def weights_of(self, rows: slice) -> Array:
        """A new array, whether or not the rows have weights."""
        if self.data.weights is None:
            return np.ones_like(self.data.y[rows], np.float64)
        return self.data.weights[rows].copy()

    def training_mean(self, values: Array) -> float:
        weights = self.data.weights
        return self.backend.mean(values, None if weights is None else weights[: len(values)])

    def one_leaf(self, score: float) -> Leaves:
        rows = self.data.training.rows
        columns = self.data.y[rows], self.constant_scores([score])[0, rows], self.weights_of(rows)
        return Leaves(np.stack(columns), np.array([0, rows.stop]))

    def derivatives(self, leaves: Leaves) -> LeafDerivatives:
        return self.backend.leaf_derivatives(self.formula, self.parameter, leaves)

    def newton_sums(self, leaves: Leaves) -> Any:
        """Each leaf's sums of pseudo-residuals and of hessians."""
        return self.derivatives(leaves)(np.zeros(len(leaves.starts) - 1))

    def exact_steps(self, leaves: Leaves, l2: float, l1: float = 0.0) -> np.ndarray:
        if not l1:
            return self.balancing_steps(leaves, l2, 0.0)
        # An L1 penalty holds a leaf at zero, or else pulls it back with a constant force.
        residuals = self.newton_sums(leaves)[0]
        steps = self.balancing_steps(leaves, l2, residuals.clip(-l1, l1))
        return np.where(np.abs(residuals) > l1, steps, 0.0)

    def balancing_steps(self, leaves: Leaves, l2: float, pulls: np.ndarray | float) -> np.ndarray:
        """The steps at which each leaf's pseudo-residuals add up to `l2 * step + pull`."""
        derivatives = self.derivatives(leaves)

        def pulled(steps: np.ndarray) -> Any:
            residuals, hessians = derivatives(steps)
            return residuals - pulls, hessians

        limits = self.first_move(leaves), self.step_limit
        return line_search(pulled, len(leaves.starts) - 1, l2, *limits, self.has_exact_hessian)

    def first_move(self, leaves: Leaves) -> float:
        """How far the line search may go in its first move."""
        return self.step_limit
