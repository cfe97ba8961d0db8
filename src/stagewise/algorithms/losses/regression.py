"""Losses for a numeric target."""

import numpy as np

from stagewise.algorithms.losses.base import Leaves, Loss, unit_for
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.derivatives import Sweep
from stagewise.backends.cpu.quantiles import group_quantiles
from stagewise.backends.cpu.sums import add_up_runs, average
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula


class SquaredError(Loss):
    formula: Formula = staticmethod(losses.squared_error)
    is_quadratic = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.unit = _unit_for(problem)

    def baseline(self) -> np.ndarray:
        y = _beyond_offsets(self.problem)[: self.problem.n_train]
        return np.clip([self.problem.mean(y)], *self.comm.bounds(y))  # exact for a constant target


class Quantile(Loss):
    formula: Formula = staticmethod(losses.pinball)
    has_curvature = False
    slope = 1.0  # how far a row's pseudo-residual falls as the score passes its target

    def __init__(self, problem: Problem, quantile: float = 0.5) -> None:
        super().__init__(problem)
        self.parameter = float(quantile)

    def balancing_steps(self, leaves: Leaves, l2: float, pulls: np.ndarray | float) -> np.ndarray:
        """An L2 penalty has no place here: its effect would depend on the target's units."""
        levels: np.ndarray | float = self.parameter
        if isinstance(pulls, np.ndarray):
            weights = add_up_runs(leaves.columns[2], leaves.starts, self.comm)
            levels = (levels - pulls / np.maximum(self.slope * weights, 1e-300)).clip(0, 1)
        return _residual_quantiles(leaves, levels, self.problem)


class AbsoluteError(Quantile):
    formula: Formula = staticmethod(losses.absolute_error)
    slope = 2.0


class Huber(Loss):
    """`parameter` is δ: the `alpha` quantile of the sizes of the residuals, found each round."""

    formula: Formula = staticmethod(losses.huber)
    has_curvature = False

    def __init__(self, problem: Problem, alpha: float) -> None:
        super().__init__(problem)
        self.alpha, self.unit = float(alpha), _unit_for(problem)

    def baseline(self) -> np.ndarray:
        median = _residual_quantiles(self.one_leaf(0.0), 0.5, self.problem)[0]
        self._choose_delta(self.one_leaf(median).columns[1], 0)
        return median + self.exact_steps(self.one_leaf(median), 0.0)

    def total(self, sweep: Sweep) -> float:
        # Validation rows get their own δ. Under the training rows' δ, which keeps shrinking,
        # their loss would seem to fall while the model overfits. Training rows are swept last.
        self._choose_delta(self.scores[0, sweep.start : sweep.stop], sweep.start)
        return super().total(sweep)

    def reach(self, leaves: Leaves) -> float:
        return 4 * self.parameter

    def _choose_delta(self, scores: np.ndarray, start: int) -> None:
        sizes = self.problem.y[start : start + len(scores)] - scores
        mean_size = average(np.abs(sizes, out=sizes), None, self.comm)
        weights, starts = (
            self.problem.weights_of(start, start + len(sizes)),
            np.array([0, len(sizes)]),
        )
        # With δ = 0, as when most targets are equal, no row would have a gradient.
        self.parameter = float(
            group_quantiles(sizes, weights, starts, self.alpha, self.pool, self.comm)[0]
            or mean_size
        )


def _residual_quantiles(leaves: Leaves, level: np.ndarray | float, problem: Problem) -> np.ndarray:
    residuals, scores, weights = leaves.columns[:, : leaves.starts[-1]]
    residuals -= scores
    return group_quantiles(residuals, weights, leaves.starts, level, problem.pool, problem.comm)


def _beyond_offsets(problem: Problem) -> np.ndarray:
    return problem.y if problem.offsets is None else problem.y - problem.offsets[:, 0]


def _unit_for(problem: Problem) -> float:
    low, high = problem.comm.bounds(_beyond_offsets(problem))
    return unit_for(high / 2 - low / 2)
