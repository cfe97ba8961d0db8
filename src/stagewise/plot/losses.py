"""The losses side by side."""

import math

import numpy as np
from matplotlib.axes import Axes

from stagewise.formulas import losses
from stagewise.plot.style import INK, axes_or_new, label, legend

_GRID = np.linspace(-3, 3, 241)


def margin_losses(*, ax: Axes | None = None) -> Axes:
    """The losses for two classes against the margin `y f(x)`, where `f` is half the log odds.

    Each is scaled to be 1 at a margin of 0.
    """
    ax = axes_or_new(ax)
    curves = {
        "exponential": np.exp(-_GRID),
        "log loss": np.log2(1 + np.exp(-2 * _GRID)),
        "squared error": (1 - _GRID) ** 2,
    }
    lines = [ax.plot(_GRID, values, lw=2)[0] for values in curves.values()]
    lines += ax.plot([-3, 0, 0, 3], [1, 1, 0, 0], color=INK, lw=1)
    ax.set(xlim=(-2.5, 2.5), ylim=(-0.2, 12))
    legend(ax, lines, [*curves, "misclassification"])
    return label(ax, "Losses for two classes", "margin", "loss")


def residual_losses(delta: float = 1.0, quantile: float = 0.8, *, ax: Axes | None = None) -> Axes:
    """The regression losses against the residual `y - F(x)`. `delta` is where Huber's turns."""
    if not (0 < delta < math.inf and 0 < quantile < 1):
        raise ValueError("delta must be above 0, and quantile between 0 and 1.")
    ax, grid = axes_or_new(ax), _GRID * max(delta, 1.0)
    curves = {
        "squared error": _values(losses.squared_error, grid),
        "absolute error": _values(losses.absolute_error, grid),
        f"Huber, δ = {delta:g}": _values(losses.huber, grid, delta),
        f"quantile {quantile:g}": _values(losses.pinball, grid, quantile),
    }
    lines = [ax.plot(grid, values, lw=2)[0] for values in curves.values()]
    legend(ax, lines, list(curves), loc="upper center")
    return label(ax, "Losses for regression", "residual", "loss")


def _values(formula: losses.Formula, residuals: np.ndarray, parameter: float = 0.0) -> np.ndarray:
    return np.array([formula(y, 0.0, float(parameter))[0] for y in residuals.tolist()])
