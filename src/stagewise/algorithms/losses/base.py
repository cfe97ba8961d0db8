"""What gradient boosting needs of a loss, and the parts of that which a formula settles."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stagewise.algorithms.line_search import line_search
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.derivatives import Sweep, leaf_derivatives, loss_pass, new_sweep
from stagewise.backends.cpu.sums import add_up, settle
from stagewise.formulas.losses import Formula
from stagewise.model.link import Link

NO_STATISTICS = np.empty(0, np.float32)


class Leaves(NamedTuple):
    """Training rows grouped by leaf, in a copy that may be used up."""

    columns: np.ndarray  # a row each of targets, scores and weights
    starts: np.ndarray


class Loss:
    formula: Formula
    parameter = 0.0
    n_outputs = 1
    link = Link.IDENTITY
    link_scale = 1.0
    has_curvature = True  # enough of it everywhere for a Newton step
    is_trusted_with_newton = True  # whether "auto" may use that step
    has_exact_hessian = True  # so that a line search converges quadratically
    is_quadratic = False  # so that one Newton step is exact, and every hessian is 1
    step_limit = math.inf
    unit = 1.0  # pseudo-residuals are multiplied by this to fit in float32

    def __init__(self, problem: Problem) -> None:
        self.problem, self.pool, self.comm = problem, problem.pool, problem.comm

    def attach(self, scores: np.ndarray, statistics: np.ndarray, use_hessian: bool) -> None:
        """Follow these scores from now on, and write the grower's statistics there."""
        problem, self.scores = self.problem, scores
        self.statistics, self.use_hessian = statistics.ravel(), use_hessian
        rows = problem.y, scores, problem.weights
        self.training = new_sweep(*rows, 0, problem.n_train, self.pool)
        validation = new_sweep(*rows, problem.n_train, problem.n_rows, self.pool)
        self._sweeps = [
            (name, sweep, self._weight_of(sweep) if problem.is_weighted else n_rows)
            for name, sweep, n_rows in [
                ("validation_loss", validation, problem.n_validation),
                ("train_loss", self.training, problem.shard.n_rows),
            ]
            if n_rows
        ]

    def _weight_of(self, sweep: Sweep) -> float:
        return add_up(self.problem.weights[sweep.start : sweep.stop], self.comm)

    def evaluate(self) -> dict[str, float]:
        """Mean losses at the current scores. The same pass prepares the pseudo-residuals."""
        return {name: self.total(sweep) / weight for name, sweep, weight in self._sweeps}

    def total(self, sweep: Sweep) -> float:
        statistics = self.statistics if sweep is self.training else NO_STATISTICS
        settings = self.parameter, self.unit, self.use_hessian
        loss_pass(self.formula)(self.pool, len(sweep.losses), sweep, *settings, statistics)
        return settle(sweep.losses, self.comm).item()

    def write_pseudo_residuals(self, output: int) -> None:
        """With one output, `evaluate` has written them already."""

    def targets_and_scores(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """What the line search for this output works on."""
        return self.problem.y, self.scores[output]

    def of_output(self, output: int) -> "Loss":
        """The loss that settles this output's steps."""
        return self

    def baseline(self) -> np.ndarray:
        """The constant that minimises the loss: a line search from zero, with one leaf."""
        return self.exact_steps(self.one_leaf(0.0), 0.0)

    def one_leaf(self, score: float) -> Leaves:
        n_train = self.problem.n_train
        columns = [
            self.problem.y[:n_train],
            self.problem.constant_scores(np.array([score]))[0, :n_train],
            self.problem.weights_of(0, n_train),
        ]
        return Leaves(np.array(columns), np.array([0, n_train]))

    def derivatives(self, leaves: Leaves) -> Callable[[np.ndarray], Any]:
        return leaf_derivatives(self.formula, self.parameter, *leaves, self.pool, self.comm)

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

        limits = self.reach(leaves), self.step_limit
        return line_search(pulled, len(leaves.starts) - 1, l2, *limits, self.has_exact_hessian)

    def reach(self, leaves: Leaves) -> float:
        """How far the line search may go in its first move."""
        return self.step_limit


def unit_for(size: float) -> float:
    """1, unless numbers of this size are too large or small for float32; then a power of two."""
    exponent = math.frexp(size)[1]
    return 1.0 if abs(exponent) < 40 else 2.0 ** -max(exponent, -1000)
