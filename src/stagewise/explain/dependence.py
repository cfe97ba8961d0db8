"""Partial dependence: the mean score of a table's rows, with a column set to each value in turn."""

from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.sparse

from stagewise.data.cells import is_missing
from stagewise.data.decoding import decode
from stagewise.data.encoding import encode_cell
from stagewise.data.sources import listing
from stagewise.data.texts import cell_text
from stagewise.data.vectors import error_context
from stagewise.explain.columns import column_position, column_values, readable_column
from stagewise.explain.tree_dependence import mean_scores
from stagewise.inference.derived import with_derived
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.schema import CODED_KINDS, Column
from stagewise.model.table import DenseTable, SparseTable, Table, Texts
from stagewise.runtime.threads import ThreadPool

_GRID_SIZES = {1: 50, 2: 20}  # by the number of columns
_TAIL = 0.01  # the fraction of the rows at each end that a default grid leaves out
_CELLS_AT_ONCE = 2**22


def partial_dependence(
    model: Model,
    predictor: Predictor,
    pool: ThreadPool,
    X: Any,
    table: Table,
    column: Any,
    grid: Any,
    max_rows: int | None,
) -> tuple[Any, np.ndarray]:
    schema, is_several = model.schema, isinstance(column, tuple | list)
    positions = [column_position(key, schema) for key in (column if is_several else [column])]
    if len(positions) not in _GRID_SIZES or len(set(positions)) < len(positions):
        raise ValueError(f"column must be one column or two different ones, not {column!r}.")
    given = [None] * len(positions) if grid is None else grid if is_several else [grid]
    if not isinstance(given, Collection) or len(given) != len(positions):
        raise ValueError("grid must hold a list of values, or None, for each of the columns.")
    size = _GRID_SIZES[len(positions)]

    def axis_of(at: int, values: Any) -> tuple[np.ndarray, np.ndarray]:
        if values is None and schema.column(at).is_text and isinstance(table, DenseTable):
            values = _commonest_cells(table.texts[at], size)
        if values is not None:
            return _given_axis(values, schema.column(at))
        return _default_axis(column_values(table, at), readable_column(X, schema, at), size)

    labels, axes = zip(*map(axis_of, positions, given), strict=True)
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    points, texts = {}, {}
    for at, axis, cells, codes in zip(positions, axes, labels, places, strict=True):
        points[at] = axis[codes]
        if schema.column(at).is_text:
            texts[at] = Texts.of(codes, list(map(cell_text, cells)))
    means = _means(model, predictor, pool, _sample(table, max_rows), points, texts)
    means = means.reshape(*map(len, axes), -1)
    return labels if is_several else labels[0], means[..., 0] if means.shape[-1] == 1 else means


def _commonest_cells(texts: Texts, size: int) -> list[str]:
    """A model scores any text, and not just what it was trained on."""
    cells = texts.cells()
    codes, counts = np.unique(texts.codes, return_counts=True)
    return [cells[code] for code in codes[np.argsort(-counts, kind="stable")[:size]]]


def _default_axis(values: np.ndarray, column: Column, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Values that the column holds, decoded and encoded."""
    values = values[values >= 0 if column.kind == "category" else np.isfinite(values)]
    axis, counts = np.unique(values, return_counts=True)
    if not len(axis):
        raise ValueError(f"The column {column.name!r} has no known values in X. Give a grid.")
    if column.kind == "category":
        axis = axis[np.argsort(-counts, kind="stable")[:size]]
    elif len(axis) > size:
        levels = np.linspace(_TAIL, 1 - _TAIL, size)
        spread = np.unique(np.quantile(values, levels, method="nearest"))
        # Where one value fills most rows, quantiles of the rows would show little else.
        evenly = np.linspace(0, len(axis) - 1, size).round().astype(np.intp)
        axis = spread if len(spread) > size // 4 else axis[evenly]
    return decode(axis, column), axis.astype(np.float64)


def _given_axis(values: Any, column: Column) -> tuple[np.ndarray, np.ndarray]:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"The grid for {column.name!r} must be a list of values, not {values!r}.")
    cells = list(values if hasattr(values, "dtype") else np.array(values, object))
    with error_context(f"The grid for {column.name!r}"):
        axis = np.array([encode_cell(cell, column) for cell in cells], np.float64)
    if column.kind not in CODED_KINDS:
        return np.asarray(values), axis
    unseen = [cells[at] for at in np.flatnonzero(~(axis >= 0)) if not is_missing(cells[at])]
    if unseen and not column.is_text:
        raise ValueError(f"The model knows no {listing(unseen)} in the column {column.name!r}.")
    return np.array(values, object), axis


def _sample(table: Table, max_rows: int | None) -> Table:
    if max_rows is not None and not (isinstance(max_rows, int | np.integer) and max_rows > 0):
        raise ValueError(f"max_rows must be a positive whole number or None, not {max_rows!r}.")
    if max_rows is None or table.n_rows <= max_rows:
        return table
    rows = np.random.default_rng(0).choice(table.n_rows, max_rows, replace=False)
    return _take(table, np.sort(rows), {}, {})


def _take(
    table: Table, rows: np.ndarray, replacements: dict[int, np.ndarray], texts: dict[int, Texts]
) -> Table:
    """Some rows of the table, with the columns at some positions replaced."""
    if isinstance(table, DenseTable):
        columns = [
            replacements[at] if at in replacements else values[rows]
            for at, values in enumerate(table.columns)
        ]
        kept = {at: each.take(rows) for at, each in table.texts.items()}
        return DenseTable(columns, len(rows), kept | texts)
    matrix = table.matrix[rows].tocsc()
    for at, values in replacements.items():
        # Zeros are stored too, since an absent cell may stand for a missing value.
        column = scipy.sparse.csc_array((values, np.arange(len(rows)), [0, len(rows)]))
        parts = [matrix[:, :at], column, matrix[:, at + 1 :]]
        matrix = scipy.sparse.hstack(parts, format="csc")
    return SparseTable(matrix, table.absent)


def _means(
    model: Model,
    predictor: Predictor,
    pool: ThreadPool,
    table: Table,
    points: dict[int, np.ndarray],
    texts: dict[int, Texts],
) -> np.ndarray:
    """Points by outputs."""
    n_points = len(next(iter(points.values())))
    touched = {
        feature: sources.keys() <= points.keys()
        for feature, sources in enumerate(model.derived.sources(), model.schema.n_features)
        if sources.keys() & points.keys()
    }
    mixed = [feature for feature, is_whole in touched.items() if not is_whole]
    if predictor.sums_trees and not np.isin(mixed, model.forest.nodes["feature"]).any():
        grid = with_derived(_take(table, np.zeros(n_points, np.intp), points, texts), model, pool)
        replaced = [*points, *touched]
        return mean_scores(model.forest, with_derived(table, model, pool), grid, replaced, pool)
    # Brute force, since such a feature or model depends on the row and the grid point jointly.
    step, means = max(1, _CELLS_AT_ONCE // (table.n_rows * model.schema.n_features)), []
    for start in range(0, n_points, step):
        count = min(step, n_points - start)
        chosen = np.arange(start, start + count).repeat(table.n_rows)
        batch = {at: axis[chosen] for at, axis in points.items()}
        strings = {at: each.take(chosen) for at, each in texts.items()}
        rows = _take(table, np.tile(np.arange(table.n_rows), count), batch, strings)
        scores = predictor.scores(with_derived(rows, model, pool), pool)
        means.append(scores.reshape(count, table.n_rows, -1).mean(axis=1))
    return np.concatenate(means)
