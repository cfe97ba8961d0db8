"""Shapley values by sampling, for models that are not a sum of built-in trees.

A row's columns replace those of a background row one at a time, in a random order, and each column
is credited with the change in the score. The changes add up exactly, however few orders are drawn.
"""

import numpy as np

from stagewise.explain.columns import column_values
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.table import DenseTable, Table, take_rows
from stagewise.runtime.threads import ThreadPool

_ORDERS = 100  # each is also run backwards, which cancels much of the error
_CELLS_AT_ONCE = 2**22


def sampled_contributions(
    model: Model, predictor: Predictor, table: Table, background: Table, pool: ThreadPool
) -> np.ndarray:
    """Rows by scores by columns, then the base value: the mean score of the background."""
    rng, count = np.random.default_rng(0), model.schema.n_features
    # A short background is repeated whole, so that its rows count alike.
    chosen = rng.permutation(background.n_rows)[:_ORDERS]
    starts = take_rows(background, np.tile(chosen, 2 * (_ORDERS // len(chosen))))
    used = np.array(sorted(model.used_columns), np.int64)
    orders = rng.permuted(np.tile(used, (starts.n_rows // 2, 1)), axis=1)
    orders = np.vstack([orders, orders[:, ::-1]])
    base = predictor.scores(starts, pool)
    values = np.zeros((table.n_rows, base.shape[1], count + 1))
    values[..., -1] = base.mean(axis=0)
    start_cells, step = _cells(starts, count), max(1, _CELLS_AT_ONCE // (len(orders) * count))
    for first in range(0, table.n_rows, step):
        rows = np.arange(first, min(first + step, table.n_rows))
        own, each_order = _cells(take_rows(table, rows), count), np.arange(len(orders))
        mixed = start_cells[:, :, None].repeat(len(rows), axis=2)  # columns by orders by rows
        before, totals = base[:, None], np.zeros((count, len(rows), base.shape[1]))
        for columns in orders.T:
            mixed[columns, each_order] = own[columns]
            scores = predictor.scores(DenseTable(mixed.reshape(count, -1), mixed[0].size), pool)
            scores = scores.reshape(len(orders), len(rows), -1)
            np.add.at(totals, columns, scores - before)
            before = scores
        values[rows, :, :-1] = totals.transpose(1, 2, 0) / len(orders)
    return values


def _cells(table: Table, count: int) -> np.ndarray:
    return np.array([column_values(table, at) for at in range(count)], np.float64)
