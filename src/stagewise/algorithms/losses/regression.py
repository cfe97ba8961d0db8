"""Losses for a numeric target."""

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Array, Dataset, Leaves, Part
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula
from stagewise.formulas.units import unit_for


class SquaredError(Loss):
    formula: Formula = staticmethod(losses.squared_error)
    is_quadratic = True

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.unit = _unit_for(data)

    def baseline(self) -> np.ndarray:
        y = _beyond_offsets(self.data)[self.data.training.rows]
        # Clipping makes the mean of a constant target exact.
        return np.clip([self.training_mean(y)], *self.backend.bounds(y))


class Quantile(Loss):
    formula: Formula = staticmethod(losses.pinball)
    has_curvature = False
    slope = 1.0  # how far a row's pseudo-residual falls as the score passes its target

    def __init__(self, data: Dataset, quantile: float = 0.5) -> None:
        super().__init__(data)
        self.parameter = float(quantile)

    def balancing_steps(self, leaves: Leaves, l2: float, pulls: np.ndarray | float) -> np.ndarray:
        """An L2 penalty has no place here: its effect would depend on the target's units."""
        levels: np.ndarray | float = self.parameter
        if isinstance(pulls, np.ndarray):
            weights = self.backend.leaf_sums(leaves.columns[2], leaves.starts)
            levels = (levels - pulls / np.maximum(self.slope * weights, 1e-300)).clip(0, 1)
        return _residual_quantiles(leaves, levels, self.data)


class AbsoluteError(Quantile):
    formula: Formula = staticmethod(losses.absolute_error)
    slope = 2.0


class Huber(Loss):
    """`parameter` is δ: the `alpha` quantile of the sizes of the residuals, found each round."""

    formula: Formula = staticmethod(losses.huber)
    has_curvature = False

    def __init__(self, data: Dataset, alpha: float) -> None:
        super().__init__(data)
        self.alpha, self.unit = float(alpha), _unit_for(data)

    def baseline(self) -> np.ndarray:
        median = _residual_quantiles(self.one_leaf(0.0), 0.5, self.data)[0]
        self._choose_delta(self.one_leaf(median).columns[1], self.data.training.rows)
        return median + self.exact_steps(self.one_leaf(median), 0.0)

    def total(self, part: Part) -> float:
        # Validation rows get their own δ. Under the training rows' δ, which keeps shrinking,
        # their loss would seem to fall while the model overfits. Training rows are evaluated last.
        self._choose_delta(self.scores[0, part.rows], part.rows)
        return super().total(part)

    def first_move(self, leaves: Leaves) -> float:
        return 4 * self.parameter

    def _choose_delta(self, scores: Array, rows: slice) -> None:
        sizes = self.data.y[rows] - scores
        mean_size = self.backend.mean(np.abs(sizes, out=sizes))
        weights, starts = self.weights_of(rows), np.array([0, len(sizes)])
        (delta,) = self.backend.leaf_quantiles(sizes, weights, starts, self.alpha)
        # With δ = 0, as when most targets are equal, no row would have a gradient.
        self.parameter = float(delta or mean_size)


def _residual_quantiles(leaves: Leaves, level: np.ndarray | float, data: Dataset) -> np.ndarray:
    residuals, scores, weights = leaves.columns[:, : leaves.starts[-1]]
    residuals -= scores
    return data.backend.leaf_quantiles(residuals, weights, leaves.starts, level)


def _beyond_offsets(data: Dataset) -> np.ndarray:
    return data.y if data.offsets is None else data.y - data.offsets[:, 0]


def _unit_for(data: Dataset) -> float:
    low, high = data.backend.bounds(_beyond_offsets(data))
    return unit_for(high / 2 - low / 2)
