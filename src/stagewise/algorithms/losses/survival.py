"""Losses for right-censored times. A higher score is a higher risk, so an earlier event.

`y` is the time of an event, or minus the time of a censoring: its sign bit tells which.
"""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Array, Dataset, Part
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula
from stagewise.formulas.survival import AFT_FORMULAS

COX, AFT = "cox", "aft"


class Cox(Loss):
    """Minus the log partial likelihood (Cox 1972), with Efron's rule for ties.

    With the baseline hazard held still it is a Poisson loss, whose count is the event and whose
    exposure is the hazard that the row lived through. Hessians and line searches use that.
    """

    formula: Formula = staticmethod(losses.poisson)
    step_limit = 2.0

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.risk_sets, self._constants = {}, {}
        for is_training, rows, _ in self.parts.values():
            y, weights = data.y[rows], self.weights_of(rows)
            self.risk_sets[is_training] = sets = self.backend.risk_sets(y, weights)
            # Equal risks are given a loss of 1 for each event. The likelihood itself grows with the
            # number of rows, and margins and tolerances are fractions of the loss.
            n_events = self.backend.sum(weights * ~np.signbit(y))
            self._constants[is_training] = n_events - sets.loss(np.zeros_like(y))

    def baseline(self) -> np.ndarray:
        """Every constant has the same loss. This one centres the scores."""
        return np.array([0.0 - self.training_mean(self.one_leaf(0.0).columns[1])])

    def total(self, part: Part) -> float:
        statistics = self.statistics if part.is_training else None
        sets, scores = self.risk_sets[part.is_training], self.scores[0, part.rows]
        return sets.loss(scores, statistics, self.use_hessian) + self._constants[part.is_training]

    def targets_and_scores(self, output: int) -> tuple[Array, Array]:
        rows, exposures = self.data.training.rows, self.risk_sets[True].row_hazards()
        events = (~np.signbit(self.data.y[rows])).astype(np.float64)
        return events, self.scores[0, rows] + np.log(np.maximum(exposures, 1e-300))


class AcceleratedFailureTime(Loss):
    """The log of the time is minus the score, plus an error of a known distribution and scale."""

    def __init__(self, data: Dataset, distribution: str, scale: float) -> None:
        super().__init__(data)
        self.formula, self.parameter = AFT_FORMULAS[distribution], float(scale)
        self.step_limit = 3 * self.parameter  # a leaf of censored rows has no best step

    def baseline(self) -> np.ndarray:
        y, offsets, _ = self.one_leaf(0.0).columns
        score = np.array([-self.training_mean(_log_times(y) + offsets)])
        for _ in range(10):  # under heavy censoring, it is several limited steps away
            score += (step := self.exact_steps(self.one_leaf(score[0]), 0.0))
            if abs(step[0]) < self.step_limit:
                break
        return score


def fit_error_distribution(data: Dataset, distribution: str, scores: Array) -> tuple[float, float]:
    """The likeliest shift and scale of `(log(time) + score + shift) / scale`.

    The loss is convex in the slope and the intercept of that line, so Newton's method finds them.
    """
    from scipy.optimize import minimize  # slow to import, and `stagewise evaluate` needs none of it

    loss, backend = AcceleratedFailureTime(data, distribution, 1.0), data.backend
    y, total = data.y, data.training.total_weight
    log_times, event_share = _log_times(y), loss.training_mean(1.0 * (y > 0))
    centre = loss.training_mean(log_times + scores)
    spread = loss.training_mean((log_times + scores - centre) ** 2) ** 0.5
    spread = spread if spread > 1e-6 else 1.0
    x = (log_times + scores - centre) / spread
    trial, statistics = np.empty((1, len(y))), np.empty((len(y), 2), np.float32)
    loss.attach(trial, statistics, use_hessian=True)
    known: dict[bytes, Any] = {}

    def terms(line: np.ndarray) -> Any:
        if line.tobytes() not in known:
            slope, intercept = max(line[0], 1e-100), line[1]
            trial[0] = slope * x + intercept - log_times
            mean = loss.total(data.training) / total
            residuals, hessians = statistics.T
            columns = residuals * x, residuals, hessians * x * x, hessians * x, hessians
            r_x, r, h_xx, h_x, h = (backend.sum(column) / total for column in columns)
            pull = 0.5 / total  # half a row's worth, or equal times would make the slope infinite
            known[line.tobytes()] = (
                mean - event_share * np.log(slope) + pull * slope**2 / 2,
                np.array([pull * slope - r_x - event_share / slope, -r]),
                np.array([[pull + h_xx + event_share / slope**2, h_x], [h_x, h]]),
            )
        return known[line.tobytes()]

    slope, intercept = minimize(
        lambda line: terms(line)[:2],
        [1.0, 0.0],
        method="trust-exact",
        jac=True,
        hess=lambda line: terms(line)[2],
        tol=1e-4 * event_share,
    ).x
    return float(intercept * spread / slope - centre), float(spread / slope)


def _log_times(y: Array) -> Array:
    """A row that is censored at time 0 tells nothing, whatever number it gets."""
    return np.log(np.where(y == 0, 1.0, np.abs(y)))
