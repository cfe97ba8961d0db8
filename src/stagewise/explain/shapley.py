"""Exact TreeSHAP, a leaf at a time, by Gaussian quadrature.

For each of the d features on the way to a leaf, let z be the fraction of the weight that its
splits let through, and s be 1 if they let the row through, else 0. The Shapley weights are
values of the beta function, so the leaf gives feature i its own value times

    the integral from 0 to 1 of  (s_i - z_i) * product over j != i of (z_j * (1 - t) + s_j * t).

That is a polynomial of degree d - 1, which ceil(d / 2) points integrate exactly. Every term of
the sum has the same sign, so nothing cancels however deep the tree is.
"""

import functools

import numpy as np
import scipy.sparse

from stagewise.explain.masks import WORD_ROWS, CompactForest, compact, row_batches, rows_going_left
from stagewise.explain.paths import Paths, leaf_paths
from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import Table
from stagewise.runtime.compiling import inlined
from stagewise.runtime.simd import convert, lane_numbers, load, splat, store, where
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel

_LANES = 16
_PADDING = 16  # keeps threads off each other's cache lines


class _Rules(Struct):
    """Gauss-Legendre rules on [0, 1], end to end. That of n points starts at n (n - 1) / 2."""

    points: np.ndarray
    weights: np.ndarray


class _Credits(Struct):
    """A sparse matrix from the features in use to the columns that get their contributions."""

    starts: np.ndarray
    columns: np.ndarray
    data: np.ndarray


class Explainer:
    """Safe to share between threads. `credits` is a matrix of features by columns."""

    def __init__(self, forest: Forest, credits: scipy.sparse.csr_array) -> None:
        self._trees = trees = compact(forest)
        self._paths, reached = leaf_paths(trees)
        self._base = forest.baseline.astype(np.float64)
        for column, values in enumerate(forest.values.T):  # add the mean of each tree
            np.add.at(self._base, forest.nodes["output"] + column, reached * values)
        self._most_points = int(np.diff(self._paths.starts).max(initial=1) + 1) // 2
        self._rules = _quadrature_rules(self._most_points)
        credits, self._n_columns = credits[trees.features], credits.shape[1]
        self._credits = _Credits(
            starts=credits.indptr.astype(np.int64),
            columns=credits.indices.astype(np.int64),
            data=credits.data,
        )

    def explain(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """Rows by outputs by columns, then the base value."""
        trees, n_outputs = self._trees, len(self._base)
        n_threads = min(pool.size, table.n_rows // WORD_ROWS + 1)
        scratch = (
            np.empty((n_threads, trees.max_nodes + _PADDING), np.uint64),
            aligned_empty((n_threads, self._most_points + 1, WORD_ROWS), np.float64),
            aligned_empty((n_threads, len(trees.features), n_outputs, WORD_ROWS), np.float64),
        )
        out = np.zeros((table.n_rows, n_outputs, self._n_columns + 1))
        out[..., -1] = self._base
        for rows, cells in row_batches(table, trees.features, pool):
            plan = trees, self._paths, self._rules, self._credits
            _explain_block(pool, len(cells), *plan, cells, *scratch, out[rows])
        return out


@functools.cache
def _quadrature_rules(most_points: int) -> _Rules:
    rules = map(np.polynomial.legendre.leggauss, range(1, most_points + 1))
    points, weights = np.hstack(list(rules))
    return _Rules(points=(points + 1) / 2, weights=weights / 2)


@parallel
def _explain_block(
    block: int,
    thread: int,
    trees: CompactForest,
    paths: Paths,
    rules: _Rules,
    credits: _Credits,
    cells: np.ndarray,
    all_edge_rows: np.ndarray,
    all_products: np.ndarray,
    all_totals: np.ndarray,
    out: np.ndarray,
) -> None:
    edge_rows = all_edge_rows[thread]  # s, for each edge of a tree
    products = all_products[thread]  # points by rows
    totals = all_totals[thread]  # features by outputs by rows
    first, edge_rows[0] = block * WORD_ROWS, ~np.uint64(0)
    n_rows, n_outputs = min(WORD_ROWS, len(out) - first), totals.shape[1]
    for feature in range(len(totals)):
        for output in range(n_outputs):
            store(totals, (feature, output, 0), splat(0.0, WORD_ROWS))
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        edges = paths.edges[root:]
        for number in range(np.uint64(root), np.uint64(trees.starts[tree + 1])):
            node = trees.nodes[number]
            if node["feature"] == LEAF:
                path = paths.listed[paths.starts[number] : paths.starts[number + np.uint64(1)]]
                _credit_leaf(trees, number, path, edges, edge_rows, rules, n_rows, products, totals)
            else:
                left = np.uint64(node["left"])
                passed = edge_rows[edges[left]["previous"]]
                edge_rows[left] = passed & rows_going_left(trees, number, cells[block], n_rows)
                edge_rows[left + np.uint64(1)] = passed & ~edge_rows[left]
    for row in range(n_rows):
        for output in range(n_outputs):
            into = out[first + row, output]
            for feature in range(len(totals)):
                for at in range(credits.starts[feature], credits.starts[feature + 1]):
                    into[credits.columns[at]] += credits.data[at] * totals[feature, output, row]


@inlined
def _credit_leaf(
    trees: CompactForest,
    leaf: int,
    path: np.ndarray,
    edges: np.ndarray,
    edge_rows: np.ndarray,
    rules: _Rules,
    n_rows: int,
    products: np.ndarray,
    totals: np.ndarray,
) -> None:
    n_points, output = (len(path) + 1) >> 1, trees.nodes[leaf]["output"]
    rule, values = n_points * (n_points - 1) >> 1, trees.values[leaf]
    points, weights = rules.points[rule:], rules.weights[rule:]
    for first in range(0, n_rows, _LANES):
        # Where s is 0, z cancels: all such features get the same value.
        if_not_followed = splat(0.0, _LANES)
        for point in range(n_points):
            t, product = points[point], splat(weights[point], _LANES)
            for k in range(len(path)):
                factor = edges[path[k]]["fraction"] * (1.0 - t)
                is_followed = _lanes(edge_rows[path[k]], first)
                product *= where(is_followed, splat(factor + t, _LANES), factor)
            store(products, (point, first), product)
            if_not_followed -= product * (1.0 / (1.0 - t))
        for k in range(len(path)):
            edge, if_followed = edges[path[k]], splat(0.0, _LANES)
            fraction = edge["fraction"]
            for point in range(n_points):
                t = points[point]
                swap = (1.0 - fraction) / (fraction * (1.0 - t) + t)
                if_followed += load(products, (point, first), _LANES) * swap
            amount = where(_lanes(edge_rows[path[k]], first), if_followed, if_not_followed)
            for column in range(len(values)):
                at = edge["feature"], output + column, first
                store(totals, at, load(totals, at, _LANES) + amount * values[column])


@inlined
def _lanes(rows: np.uint64, first: int) -> np.ndarray:
    """Which of the `_LANES` rows from `first` on are in the set."""
    to_sign_bit = 63 - convert(lane_numbers(_LANES), np.int64)
    return splat(np.int64(rows >> np.uint64(first)), _LANES) << to_sign_bit < 0
