"""Accelerated failure time at one row, in the form of `formulas/losses.py`.

`y` is the time of an event, or minus the time of a censoring. The score is a risk, so the error
`(log(time) + score) / scale` has the standard distribution. An event's loss is minus the log of
that error's density, and a censored row's is minus the log of the chance of a larger one.
"""

import math

from stagewise.formulas.elementary import exp, log
from stagewise.formulas.losses import Formula, Terms, log_loss, poisson
from stagewise.runtime.compiling import inlined

_LOG_ROOT_TWO_PI, _ROOT_HALF = 0.9189385332046727, 0.7071067811865476
_FAR_TAIL = 30.0  # the normal's tail underflows not far beyond, so a series takes over


@inlined
def _error(y: float, score: float, scale: float) -> float:
    return (log(abs(y) if abs(y) > 1e-300 else 1e-300) + score) * (1 / scale)


@inlined
def _by_score(loss: float, residual: float, hessian: float, scale: float) -> Terms:
    return loss, residual * (1 / scale), hessian * (1 / (scale * scale))


@inlined
def log_normal(y: float, score: float, scale: float) -> Terms:
    error = _error(y, score, scale)
    surprise = error * error / 2 + _LOG_ROOT_TWO_PI
    if y > 0:
        return _by_score(surprise, -error, 1.0, scale)
    if error > _FAR_TAIL:
        square = 1 / (error * error)
        excess = (1 - square * (2 - 10 * square)) / error
        hazard = error + excess
        return _by_score(surprise + log(hazard), -hazard, hazard * excess, scale)
    tail = math.erfc(error * _ROOT_HALF) / 2
    hazard = exp(-surprise) / tail
    return _by_score(-log(tail), -hazard, hazard * (hazard - error), scale)


@inlined
def log_logistic(y: float, score: float, scale: float) -> Terms:
    error, event = _error(y, score, scale), 1.0 if y > 0 else 0.0
    loss, residual, hessian = log_loss(0.0, error, 0.0)
    factor = 1 + event
    return _by_score(
        factor * loss - event * error, factor * residual + event, factor * hessian, scale
    )


@inlined
def weibull(y: float, score: float, scale: float) -> Terms:
    error = _error(y, score, scale)
    # The grower's statistics are float32.
    loss, residual, hessian = poisson(1.0 if y > 0 else 0.0, error if error < 60.0 else 60.0, 0.0)
    return _by_score(loss, residual, hessian, scale)


# By the distribution of the error.
AFT_FORMULAS: dict[str, Formula] = {
    "normal": log_normal,
    "logistic": log_logistic,
    "extreme": weibull,
}
