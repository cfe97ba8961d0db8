"""A model of one or two columns as it stood in some round, drawn with its rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from sklearn.base import is_classifier, is_regressor

from stagewise.data.targets import read_matrix
from stagewise.model.link import Link
from stagewise.plot.inputs import (
    checked_round,
    column_name,
    in_round,
    output_position,
    points,
    require,
    span,
)
from stagewise.plot.style import BLUE, GREY, INK, RED, axes_or_new, colour, label, legend

_AVERAGE_AREA, _LARGEST_AREA = 16.0, 900.0  # of a row's dot, in square points
_CURVE_STEPS, _MAP_STEPS = 1000, 300


def row_weights(
    model: Any, X: Any, y: Any, at_round: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Each row as a dot whose area is the weight that a round was fitted with.

    Behind them is the model after that round: the decision regions of a classifier of two columns,
    or the curve of AdaBoost.R2 on one.
    """
    require(model, "staged_sample_weights", "row weights: they belong to AdaBoost and LogitBoost")
    number = checked_round(model, at_round)
    cells, targets = points(model, X, y, 2 if is_classifier(model) else 1)
    weights = in_round(model.staged_sample_weights(X, y), number).reshape(len(targets), -1)
    areas = np.clip(_AVERAGE_AREA * len(targets) * weights.mean(axis=1), 1.0, _LARGEST_AREA)
    dots: dict[str, Any] = {"s": areas, "alpha": 0.75, "edgecolors": "white", "linewidths": 0.4}
    ax = axes_or_new(ax)
    if not is_classifier(model):
        ax.scatter(cells[0], targets, color=RED, **dots)
        ax.plot(*_curve(model, cells[0], number), color=BLUE)
        return label(ax, f"Round {number:,}", column_name(model, 0), "target")
    colours = to_rgba_array([colour(code) for code in range(len(model.classes_))])
    _shade_regions(ax, model, cells, number, colours)
    ax.scatter(cells[0], cells[1], c=colours[targets], zorder=3, **dots)
    keys = [Line2D([], [], color=each, marker="o", ls="") for each in colours]
    legend(ax, keys, model.classes_.tolist(), loc="upper right", handletextpad=0)
    return label(ax, f"Round {number:,}", column_name(model, 0), column_name(model, 1))


def staged_fit(
    model: Any,
    X: Any,
    y: Any,
    at_round: int | None = None,
    *,
    offset: Any = None,
    output: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """The curve of a regressor of one column after a round, with a line for each residual.

    `output` picks one of several targets or quantiles. An offset is taken out of the targets.
    """
    x, targets, at = _regression_rows(model, X, y, offset, output)
    number, ax = checked_round(model, at_round), axes_or_new(ax)
    ax.vlines(x, _predicted(model, x, number, at), targets, color=RED, lw=0.6, alpha=0.4)
    ax.scatter(x, targets, s=7, color=GREY, linewidths=0, zorder=2)
    ax.plot(*_curve(model, x, number, at), color=BLUE, lw=2)
    name = "target" if offset is None else "target at an offset of 0"
    return label(ax, f"After round {number:,}", column_name(model, 0), name)


def residuals(
    model: Any,
    X: Any,
    y: Any,
    at_round: int | None = None,
    *,
    offset: Any = None,
    output: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """The residuals that a round found, and the change that it made to a one-column regressor."""
    x, targets, at = _regression_rows(model, X, y, offset, output)
    number, ax = checked_round(model, at_round), axes_or_new(ax)
    grid, after = _curve(model, x, number, at)
    fitted, before = (_predicted(model, values, number - 1, at) for values in (x, grid))
    ax.axhline(0, color=INK, lw=0.8)
    ax.scatter(x, targets - fitted, s=7, color=RED, alpha=0.6, linewidths=0)
    ax.plot(grid, after - before, color=BLUE, lw=2)
    return label(ax, f"What round {number:,} added", column_name(model, 0), "residual")


def _regression_rows(
    model: Any, X: Any, y: Any, offset: Any, output: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """The column, one output's targets without their offset, and that output's position."""
    if not is_regressor(model):
        raise ValueError("This plot needs a regressor. For a classifier, see margins.")
    (cells, targets), at = points(model, X, y, 1), output_position(model, output)
    targets = targets if targets.ndim == 1 else targets[:, at]
    if offset is not None or model.model_.has_offset:
        model.predict(X, offset)  # which checks that the offset suits the model
        offsets = read_matrix(offset, len(targets), "offset")
        own = offsets[:, at % offsets.shape[1]]
        targets = targets / np.exp(own) if model.model_.link is Link.LOG else targets - own
    return cells[0], targets, at


def _predicted(model: Any, x: np.ndarray, number: int, at: int) -> np.ndarray:
    """One output after a round, or before the first, at an offset of 0."""
    if not number:
        start = model.model_.forest.baseline[at]
        return np.full(len(x), np.exp(start) if model.model_.link is Link.LOG else start)
    offset = np.zeros(len(x)) if model.model_.has_offset else None
    return in_round(model.staged_predict(x[:, None], offset=offset), number).reshape(len(x), -1)[
        :, at
    ]


def _curve(model: Any, x: np.ndarray, number: int, at: int = 0) -> tuple[np.ndarray, np.ndarray]:
    grid = span(x, _CURVE_STEPS)
    return grid, _predicted(model, grid, number, at)


def _shade_regions(
    ax: Axes, model: Any, cells: np.ndarray, number: int, colours: np.ndarray
) -> None:
    across, up = np.meshgrid(*(span(column, _MAP_STEPS, margin=0.05) for column in cells))
    staged = model.staged_decision_function(np.column_stack([across.ravel(), up.ravel()]))
    scores = in_round(staged, number)
    predicted = (scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)).reshape(across.shape)
    for code in np.unique(predicted):
        region = (predicted == code).astype(float)
        ax.contourf(across, up, region, [0.5, 1.5], colors=[colours[int(code)]], alpha=0.12)
        if not region.all():
            ax.contour(across, up, region, [0.5], colors=INK, linewidths=0.8)
    ax.grid(False)
