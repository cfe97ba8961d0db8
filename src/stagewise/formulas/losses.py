"""Each loss at one row: `(y, score, parameter) -> (loss, negative gradient, hessian)`.

Derivatives are with respect to the score. Two classes are 0 and 1.
"""

from collections.abc import Callable

from stagewise.formulas.elementary import exp, log
from stagewise.runtime.compiling import inlined

Terms = tuple[float, float, float]
Formula = Callable[[float, float, float], Terms]


@inlined
def squared_error(y: float, score: float, _: float) -> Terms:
    residual = y - score
    return residual * residual / 2, residual, 1.0


@inlined
def pinball(y: float, score: float, quantile: float) -> Terms:
    slope = quantile if y > score else quantile - 1 if y < score else 0.0
    return slope * (y - score), slope, 0.0


@inlined
def absolute_error(y: float, score: float, _: float) -> Terms:
    loss, slope, hessian = pinball(y, score, 0.5)
    return 2 * loss, 2 * slope, hessian


@inlined
def huber(y: float, score: float, delta: float) -> Terms:
    residual = y - score
    clipped = delta if residual > delta else -delta if residual < -delta else residual
    return clipped * (residual - clipped / 2), clipped, 1.0 if clipped == residual else 0.0


@inlined
def log_loss(y: float, log_odds: float, _: float) -> Terms:
    sign = 2.0 * y - 1.0
    margin = sign * log_odds
    odds = exp(-abs(margin))  # of the less likely class, so that nothing overflows
    likelier = 1 / (1 + odds)
    miss = likelier if margin < 0 else odds * likelier
    loss = log(1 + odds) - (margin if margin < 0 else 0.0)
    return loss, sign * miss, odds * likelier * likelier


@inlined
def exponential(y: float, half_log_odds: float, _: float) -> Terms:
    sign = 2.0 * y - 1.0
    exponent = -sign * half_log_odds
    loss = exp(exponent if exponent < 60.0 else 60.0)  # the grower's statistics are float32
    return loss, sign * loss, loss


# Half deviances under a log link, less the terms that depend on y alone.


@inlined
def poisson(y: float, log_mean: float, _: float) -> Terms:
    mean = exp(log_mean if log_mean < 80.0 else 80.0)
    return mean - y * log_mean, y - mean, mean


@inlined
def gamma(y: float, log_mean: float, _: float) -> Terms:
    ratio = y * exp(-log_mean)
    ratio = ratio if ratio < 1e30 else 1e30
    return ratio + log_mean, ratio - 1, ratio


@inlined
def tweedie(y: float, log_mean: float, power: float) -> Terms:
    rise, fall = (2 - power) * log_mean, (1 - power) * log_mean
    expected, observed = exp(rise if rise < 80.0 else 80.0), y * exp(fall if fall < 60.0 else 60.0)
    loss = expected * (1 / (2 - power)) + observed * (1 / (power - 1))
    return loss, observed - expected, (2 - power) * expected + (power - 1) * observed
