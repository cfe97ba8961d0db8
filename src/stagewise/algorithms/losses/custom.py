"""A user's own loss: an object with `value`, `gradient` and perhaps `hessian`, in plain NumPy."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.algorithms.losses.classification import LOG_ODDS_LIMIT
from stagewise.backends.protocol import Dataset, LeafDerivatives, Leaves, Part
from stagewise.formulas.units import unit_for
from stagewise.model.link import Link

_RUNAWAY = 1e30  # a search that has gone this many times its first move has found no minimum
WRONG_SIGN = (
    "Going against loss.gradient does not lower loss.value. Check its sign: "
    "it is the derivative of the value with respect to the score."
)


class CustomLoss(Loss):
    """Each method takes `(y, score)` and returns a number for each row. Two classes are 0 and 1."""

    prefers_newton = has_exact_hessian = False  # a user's hessian may be a stand-in

    def __init__(self, data: Dataset, definition: Any) -> None:
        super().__init__(data)
        self.definition = definition
        self.has_curvature = getattr(definition, "hessian", None) is not None
        self._y, self._weights = data.y.astype(np.float64), self.weights_of(slice(None))
        if data.n_classes:
            self.link, self.step_limit = Link.LOGISTIC, LOG_ODDS_LIMIT

    def baseline(self) -> np.ndarray:
        leaf = self.one_leaf(0.0)
        baseline, (y, zeros, weights) = self.exact_steps(leaf, 0.0), leaf.columns
        if abs(baseline[0]) >= min(self.step_limit, _RUNAWAY * (self.first_move(leaf) or 1.0)):
            with np.errstate(all="ignore"):
                falls = self._call("value", y, zeros) - self._call("value", y, zeros + baseline)
            if not self.backend.sum(weights * falls) > 0:
                raise ValueError(WRONG_SIGN)
        # One unit for the whole fit, so that the gains of different rounds can be added up.
        self.unit = unit_for(
            self.backend.bounds(np.abs(self._finite("gradient", y, zeros + baseline)))[1]
        )
        return baseline

    def total(self, part: Part) -> float:
        rows = part.rows
        y, scores, weights = self._y[rows], self.scores[0, rows], self._weights[rows]
        if part.is_training and self.statistics is not None:
            residuals = -weights * self._finite("gradient", y, scores)
            hessians = np.maximum(self._finite("hessian", y, scores), 0) if self.use_hessian else 1
            self.statistics[:, 0], self.statistics[:, 1] = residuals * self.unit, weights * hessians
        return self.backend.sum(weights * self._finite("value", y, scores))

    def derivatives(self, leaves: Leaves) -> LeafDerivatives:
        y, scores, weights = leaves.columns[:, : leaves.starts[-1]]
        sizes = np.diff(leaves.starts)

        def leaf_sums(method: str, trial: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):  # the search recovers from a trial that overflows
                terms = weights * self._at_trial(method, y, trial)
            return self.backend.leaf_sums(terms, leaves.starts)

        def derivatives(steps: np.ndarray) -> Any:
            trial = scores + np.repeat(np.nan_to_num(steps), sizes)
            residuals = -leaf_sums("gradient", trial)
            if not self.has_curvature:
                return residuals, np.full(len(sizes), np.nan)
            return residuals, leaf_sums("hessian", trial)

        return derivatives

    def first_move(self, leaves: Leaves) -> float:
        y, scores, _ = leaves.columns[:, : leaves.starts[-1]]
        return 1.0 if self.data.n_classes else self.backend.mean(np.abs(y - scores))

    def _at_trial(self, method: str, y: np.ndarray, trial: np.ndarray) -> np.ndarray:
        """A derivative along the line search, for rows that `targets_and_scores` gave."""
        return self._call(method, y, trial)

    def _call(self, method: str, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        shape = y.shape if method == "value" else scores.shape
        if not len(y):
            return np.empty(shape)
        # Copies, so that a method which works in place cannot spoil the fit.
        result = np.asarray(getattr(self.definition, method)(y.copy(), scores.copy()), np.float64)
        if result.shape != shape and (result.ndim or method != "hessian"):
            classes = f" and {shape[1]} classes" if len(shape) > 1 else ""
            raise ValueError(
                f"loss.{method} must return a number for each of the {len(y)} rows{classes}, "
                f"but returned shape {result.shape}."
            )
        return result

    def _finite(self, method: str, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        result = self._call(method, y, scores)
        if not np.isfinite(result).all():
            row = np.argwhere(~np.isfinite(np.atleast_1d(result)))[0, 0]
            raise ValueError(f"loss.{method} is not finite at y={y[row]}, score={scores[row]}.")
        return result
