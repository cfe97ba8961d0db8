"""A user's own loss: an object with `value`, `gradient` and perhaps `hessian`, in plain NumPy."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.algorithms.losses.classification import LOG_ODDS_LIMIT
from stagewise.backends.protocol import Dataset, LeafDerivatives, Leaves, Part
from stagewise.formulas.units import unit_for
from stagewise.model.link import Link

_RUNAWAY = 1e30  # a search that has gone this many times its first move has found no minimum
_RUN_ROWS = 2**14  # passed at once, so that the temporaries of a user's NumPy code stay in cache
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
        # Scratch for the terms of sums, kept because fresh memory is slow to touch.
        self._terms = np.empty((1 + self.has_curvature) * len(self._y))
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
        values = self._terms[: len(y)]
        for run in _runs(len(y)):
            own, own_weights = (y[run], scores[run]), weights[run]
            if part.is_training and self.statistics is not None:
                pairs = self.statistics[run]
                pairs[:, 0] = -own_weights * self._finite("gradient", *own) * self.unit
                hessians = np.maximum(self._finite("hessian", *own), 0) if self.use_hessian else 1
                pairs[:, 1] = own_weights * hessians
            np.multiply(own_weights, self._finite("value", *own), out=values[run])
        return self.backend.sum(values)

    def derivatives(self, leaves: Leaves) -> LeafDerivatives:
        y, scores, weights = leaves.columns[:, : leaves.starts[-1]]
        methods, runs = ["gradient", "hessian"][: 1 + self.has_curvature], _runs(len(y))
        terms = self._terms[: len(methods) * len(y)].reshape(len(methods), len(y))
        starts = np.append(
            np.add.outer(np.arange(len(terms)) * len(y), leaves.starts[:-1]), terms.size
        )
        sizes = [np.diff(leaves.starts.clip(run.start, run.stop)) for run in runs]

        def derivatives(steps: np.ndarray) -> Any:
            is_open = steps == steps
            known = np.where(is_open, steps, 0.0)
            with np.errstate(all="ignore"):  # the search recovers from a trial that overflows
                for run, counts in zip(runs, sizes, strict=True):
                    if counts @ is_open:
                        trial = scores[run] + known.repeat(counts)
                        for method, into in zip(methods, terms[:, run], strict=True):
                            np.multiply(weights[run], self._at_trial(method, y[run], trial), into)
            sums, n_leaves = self.backend.leaf_sums(terms.ravel(), starts), len(steps)
            hessians = sums[n_leaves:] if self.has_curvature else np.full(n_leaves, np.nan)
            return -sums[:n_leaves], hessians

        return derivatives

    def first_move(self, leaves: Leaves) -> float:
        if self.data.n_classes:
            return 1.0
        y, scores, _ = leaves.columns[:, : leaves.starts[-1]]
        distances = np.subtract(y, scores, out=self._terms[: len(y)])
        return self.backend.mean(np.abs(distances, out=distances))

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


def _runs(n_rows: int) -> list[slice]:
    return [slice(start, start + _RUN_ROWS) for start in range(0, n_rows, _RUN_ROWS)]
