"""Losses as the textbook writes them. Each is also a valid custom loss."""

import numpy as np
from scipy.special import expit


class Squared:
    def value(self, y, score):
        return (y - score) ** 2 / 2

    def gradient(self, y, score):
        return score - y

    def hessian(self, y, score):
        return np.ones_like(score)


class Pinball:
    def __init__(self, quantile):
        self.quantile = quantile

    def value(self, y, score):
        return np.maximum(self.quantile * (y - score), (self.quantile - 1) * (y - score))

    def gradient(self, y, score):
        return (1 - self.quantile) * (y < score) - self.quantile * (y > score)


class Absolute:
    def value(self, y, score):
        return np.abs(y - score)

    def gradient(self, y, score):
        return np.sign(score - y)


class Huber:
    def __init__(self, delta):
        self.delta = delta

    def value(self, y, score):
        size = np.abs(y - score)
        return np.where(size <= self.delta, size**2 / 2, self.delta * (size - self.delta / 2))

    def gradient(self, y, score):
        return np.clip(score - y, -self.delta, self.delta)


class Logistic:
    def value(self, y, score):
        return np.logaddexp(0, score) - y * score

    def gradient(self, y, score):
        return np.where(y == 1, -expit(-score), expit(score))

    def hessian(self, y, score):
        return expit(score) * expit(-score)


class Exponential:
    def value(self, y, score):
        return np.exp((1 - 2 * y) * score)

    def gradient(self, y, score):
        return (1 - 2 * y) * self.value(y, score)

    def hessian(self, y, score):
        return self.value(y, score)


class LogCosh:
    def value(self, y, score):
        return np.logaddexp(score - y, y - score) - np.log(2)

    def gradient(self, y, score):
        return np.tanh(score - y)

    def hessian(self, y, score):
        return 1 - np.tanh(score - y) ** 2


class PseudoHuber:
    def value(self, y, score):
        return np.hypot(1, score - y) - 1

    def gradient(self, y, score):
        return (score - y) / np.hypot(1, score - y)

    def hessian(self, y, score):
        return np.hypot(1, score - y) ** -3


class Poisson:
    def value(self, y, score):
        return np.exp(score) - y * score

    def gradient(self, y, score):
        return np.exp(score) - y

    def hessian(self, y, score):
        return np.exp(score)


class Gamma:
    def value(self, y, score):
        return y / np.exp(score) + score

    def gradient(self, y, score):
        return 1 - y / np.exp(score)


class Tweedie:
    def __init__(self, power):
        self.power = power

    def value(self, y, score):
        mean, p = np.exp(score), self.power
        return mean ** (2 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p)

    def gradient(self, y, score):
        return (np.exp(score) - y) * np.exp(score) ** (1 - self.power)


class WithoutHessian:
    def __init__(self, loss):
        self.value, self.gradient = loss.value, loss.gradient


def weighted_quantile(values, weights, level):
    """The middle of the values at which the pinball loss is least."""
    totals = Pinball(level).value(values, values[:, None]) @ weights
    least = values[totals <= totals.min() * (1 + 1e-12)]
    return (least.min() + least.max()) / 2


def best_step(loss, y, scores, weights, l2=0.0, limit=1e10):
    """The step that minimises the loss and the penalty, by bisection on the slope."""
    if isinstance(loss, Pinball | Absolute):
        return weighted_quantile(y - scores, weights, getattr(loss, "quantile", 0.5))
    low, high = -limit, limit
    for _ in range(80):
        middle = (low + high) / 2
        with np.errstate(over="ignore"):
            slope = weights @ loss.gradient(y, scores + middle) + l2 * middle
        low, high = (low, middle) if slope > 0 else (middle, high)
    return middle
