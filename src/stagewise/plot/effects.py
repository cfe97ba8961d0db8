"""How the score depends on one column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from stagewise.data.decoding import decode
from stagewise.data.encoding import encode_cell
from stagewise.data.tables import read_table
from stagewise.estimators.explaining import output_labels
from stagewise.explain.columns import column_position, column_values, readable_column
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF
from stagewise.model.schema import Column
from stagewise.plot.inputs import score_name
from stagewise.plot.style import COLOURS, axes_or_new, colour, label, label_rows, legend, panels
from stagewise.plot.text import format_value, shorten, time_unit

_MOST_CATEGORIES, _MOST_SHAPES = 12, 12


def partial_dependence(
    model: Any, X: Any, column: str | int, grid: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The mean raw score of the rows of X, with one column set to each value in turn."""
    position = column_position(column, model.schema_)
    values, scores = model.partial_dependence(X, position, grid)
    described = model.schema_.column(position)
    if grid is not None and described.kind == "datetime":  # to the column's time zone
        ticks = np.array([encode_cell(value, described) for value in values])
        values, scores = decode(ticks[~np.isnan(ticks)], described), scores[~np.isnan(ticks)]
    if grid is None and described.kind == "category":
        values, scores = values[:_MOST_CATEGORIES], scores[:_MOST_CATEGORIES]
    return _draw(axes_or_new(ax), model, described, values, scores, f"mean {score_name(model)}")


def shape_functions(
    model: Any,
    X: Any,
    columns: Sequence[str | int] | None = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """The terms of a model of stumps, which is a constant plus one function of each column.

    Each is drawn over the values in X, on axes of its own. `ax` holds one for each of `columns`,
    which by default are the most important, up to 12.
    """
    _check_additive(model.model_)
    given = None if ax is None else np.ravel(np.array(ax, object)).tolist()
    if columns is None:
        ranked = np.argsort(-model.feature_importances_, kind="stable")
        columns = ranked[: _MOST_SHAPES if given is None else len(given)].tolist()
    positions = [column_position(column, model.schema_) for column in columns]
    if not positions or (given is not None and len(given) != len(positions)):
        raise ValueError("shape_functions needs one or more columns, and one ax for each.")
    parts = model.predict_contributions(X)  # in an additive model, each is its column's function
    table = read_table(X, model.schema_, owner=type(model).__name__)
    axes = given or panels(len(positions))
    for panel, at in zip(axes, positions, strict=True):
        column, cells = readable_column(X, model.schema_, at), column_values(table, at)
        known = np.flatnonzero(cells >= 0 if column.kind == "category" else np.isfinite(cells))
        values, first, counts = np.unique(cells[known], return_index=True, return_counts=True)
        if column.kind == "category":
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            values, first = values[commonest], first[commonest]
        scores, name = parts[known[first], ..., at], f"part of the {score_name(model)}"
        _draw(panel, model, column, decode(values, column), scores, name, drawstyle="steps-mid")
    return axes if ax is None else ax


def _check_additive(fitted: Model) -> None:
    if fitted.is_median or fitted.external:
        raise ValueError(
            "shape_functions needs a sum of the built-in trees, so neither AdaBoost.R2's weighted "
            "median nor an external estimator. Use partial_dependence."
        )
    features = fitted.forest.nodes["feature"]
    sources = enumerate(fitted.derived.sources(), fitted.schema.n_features)
    mixed = [feature for feature, columns in sources if len(columns) > 1]
    if (features != LEAF).sum() != (features[fitted.forest.tree_starts[:-1]] != LEAF).sum():
        raise ValueError(
            "Only a model of stumps is a sum of one function for each column. "
            "Fit with max_depth=1, or use partial_dependence."
        )
    if np.isin(features, mixed).any():
        raise ValueError(
            "This model's stumps split on features that mix columns. "
            "Fit with derived_features=None, or use partial_dependence."
        )


def _draw(
    ax: Axes, model: Any, column: Column, values: Any, scores: np.ndarray, name: str, **style: Any
) -> Axes:
    curves = np.atleast_2d(scores.T)
    # Where there are more classes than colours, those that the column moves most are drawn.
    spreads = np.ptp(curves, axis=1) if len(values) else np.zeros(len(curves))
    drawn = np.sort(np.argsort(-spreads, kind="stable")[: len(COLOURS)])
    title = shorten(column.name)
    if column.kind in ("category", "ordinal", "boolean"):
        rows = np.arange(len(values))
        lines = [ax.plot(curves[k], rows, "o", color=colour(n))[0] for n, k in enumerate(drawn)]
        label_rows(ax, [shorten(format_value(value), 24) for value in values])
        ax.grid(True, axis="y")
        label(ax, title, name, "")
    else:
        x, unit = _along_axis(ax, column, values)
        style["marker"] = "o" if len(x) <= _MOST_CATEGORIES else ""
        lines = [ax.plot(x, curves[k], color=colour(n), **style)[0] for n, k in enumerate(drawn)]
        label(ax, title, unit, name)
    if len(curves) > 1:
        labels = output_labels(model)
        legend(ax, lines, [labels[k] for k in drawn], loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _along_axis(ax: Axes, column: Column, values: np.ndarray) -> tuple[np.ndarray, str]:
    if column.kind == "datetime":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return dates.date2num(values.astype("M8[us]")), column.zone.name if column.zone else ""
    if column.kind == "duration" and len(values):
        unit, length = time_unit(values := values.astype("m8[us]"))
        return values / length, unit
    return values.astype(float), ""
