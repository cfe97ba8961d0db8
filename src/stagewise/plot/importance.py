"""Which columns matter: to the whole model, and to one prediction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.data.decoding import decode
from stagewise.data.tables import read_table
from stagewise.estimators.explaining import output_labels
from stagewise.explain.columns import column_values, readable_column
from stagewise.model.schema import CODED_KINDS, Column
from stagewise.plot.inputs import check_count, column_name, output_position, score_name
from stagewise.plot.style import BLUE, GREY, INK, RED, axes_or_new, label, label_rows
from stagewise.plot.text import format_value, shorten


def importances(model: Any, top: int = 15, *, ax: Axes | None = None) -> Axes:
    """`feature_importances_` of the `top` columns, and of all the others together."""
    check_count(top, "top")
    try:
        every = model.feature_importances_
    except AttributeError as error:
        if not model.__sklearn_is_fitted__():
            raise
        raise ValueError("This model's weak learners have no importances.") from error
    positions, fractions, rest = _largest(every, top)
    ax = axes_or_new(ax)
    bars = ax.barh(range(len(fractions)), fractions, 0.7, color=[BLUE] * len(positions) + [GREY])
    ax.bar_label(bars, [f"{fraction:.1%}" for fraction in fractions], padding=3, fontsize=9)
    ax.xaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    ax.set_xlim(0, 1.2 * (fractions.max() or 1.0))
    label_rows(ax, [column_name(model, at) for at in positions] + rest)
    return label(ax, "Importances", "share of the gain", "")


def contributions(
    model: Any, row: Any, of_class: Any = None, top: int = 10, *, ax: Axes | None = None
) -> Axes:
    """How each column moves one row's score from the base value. `row` is a table of one row.

    With more than two classes, the score is that of `of_class`, by default the predicted one.
    With several targets, labels or quantiles, `of_class` is the name or the position of one.
    """
    check_count(top, "top")
    table = read_table(row, model.schema_, owner=type(model).__name__)
    if table.n_rows != 1:
        raise ValueError(f"row must be a table of one row, such as X[:1], not {table.n_rows} rows.")
    values, name = _of_class(model, model.predict_contributions(row)[0], of_class)
    positions, steps, rest = _largest(values[:-1], top)
    ends = values[-1] + np.cumsum(steps)
    ax = axes_or_new(ax)
    colours = np.where(steps > 0, RED, BLUE).tolist()
    bars = ax.barh(range(len(steps)), steps, 0.7, ends - steps, color=colours)
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=3, fontsize=9)
    ax.vlines(ends[:-1], np.arange(len(ends) - 1), np.arange(1, len(ends)), color=INK, lw=0.6)
    ax.axvline(values[-1], color=GREY, ls="--", lw=1, zorder=0.9)
    ax.use_sticky_edges = False
    ax.margins(x=0.22)
    cells = [
        _cell(readable_column(row, model.schema_, at), column_values(table, at)) for at in positions
    ]
    label_rows(ax, cells + rest)
    title = f"From the base {format_value(values[-1])} to {format_value(ends[-1])}"
    return label(ax, title, name, "")


def _of_class(model: Any, values: np.ndarray, of_class: Any) -> tuple[np.ndarray, str]:
    if of_class is None and values.ndim == 1:
        return values, score_name(model)
    if values.ndim == 1 and not hasattr(model, "classes_"):
        raise ValueError(f"The model has no class {of_class!r}.")
    values = np.array([-values, values]) if values.ndim == 1 else values
    code = values.sum(axis=1).argmax() if of_class is None else output_position(model, of_class)
    return values[code], f"score for {shorten(output_labels(model)[code])}"


def _largest(values: np.ndarray, top: int) -> tuple[list[int], np.ndarray, list[str]]:
    """The positions of the largest; their values and the sum of any others; that sum's name."""
    order = np.argsort(-np.abs(values), kind="stable")
    if len(order) <= top + 1:
        return order.tolist(), values[order], []
    amounts = np.append(values[order[:top]], values[order[top:]].sum())
    return order[:top].tolist(), amounts, [f"{len(order) - top:,} other columns"]


def _cell(column: Column, encoded: np.ndarray) -> str:
    if column.is_empty:
        return f"{shorten(column.name)} was empty in training"
    if np.isnan(encoded[0]) or (column.kind == "category" and encoded[0] < 0):
        return f"{shorten(column.name)} is missing" + " or new" * (column.kind in CODED_KINDS)
    return f"{shorten(column.name, 28)} = {format_value(decode(encoded, column)[0])}"
