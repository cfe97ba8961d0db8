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
from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import Table
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.simd import convert, lane_numbers, load, splat, store, where
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel

_LANES = 16
_PADDING = 16  # keeps threads off each other's cache lines


class _Paths(Struct):
    parents: np.ndarray  # counted from the tree's root
    fractions: np.ndarray  # of the parent's weight
    points: np.ndarray  # the rule of n points starts at n (n - 1) / 2
    weights: np.ndarray


class _Credits(Struct):
    """A sparse matrix from the features in use to the columns that get their contributions."""

    starts: np.ndarray
    columns: np.ndarray
    data: np.ndarray


class _Scratch(Struct):
    """Each array has a part for each thread."""

    node_rows: np.ndarray  # by node: the rows that its parent's split sends to it
    positions: np.ndarray  # by feature: one more than its position on the path, or 0
    path_features: np.ndarray
    path_fractions: np.ndarray  # z
    path_rows: np.ndarray  # s
    products: np.ndarray  # points by rows
    totals: np.ndarray  # features by outputs by rows


class Explainer:
    """Safe to share between threads. `credits` is a matrix of features by columns."""

    def __init__(self, forest: Forest, credits: scipy.sparse.csr_array) -> None:
        self._trees = trees = compact(forest)
        parents, fractions, reached, depth = _node_fractions(forest)
        self._base = forest.baseline.astype(np.float64)
        for column, values in enumerate(forest.values.T):  # add the mean of each tree
            np.add.at(self._base, forest.nodes["output"] + column, reached * values)
        self._max_path = min(depth, len(trees.features))
        points, weights = _quadrature_rules((self._max_path + 1) // 2)
        self._paths = _Paths(parents=parents, fractions=fractions, points=points, weights=weights)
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
        scratch = _scratch(trees, self._max_path, n_outputs, n_threads)
        out = np.zeros((table.n_rows, n_outputs, self._n_columns + 1))
        out[..., -1] = self._base
        for rows, cells in row_batches(table, trees.features, pool):
            plan = trees, self._paths, self._credits
            _explain_block(pool, len(cells), *plan, cells, scratch, out[rows])
        return out


def _node_fractions(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each node's parent, its fraction of the parent's weight and of the root's; and the depth."""
    nodes, level, depth = forest.nodes, forest.tree_starts[:-1], 0
    roots = level.repeat(np.diff(forest.tree_starts))
    parents = np.zeros(len(nodes), np.int32)
    fractions, reached = np.ones((2, len(nodes)))
    while len(splits := level[nodes["feature"][level] != LEAF]):
        lefts = roots[splits] + nodes["left"][splits]
        children = np.stack([lefts, lefts + 1])
        weights = nodes["weight"][children]
        total = weights.sum(axis=0)
        parents[children] = splits - roots[splits]
        fractions[children] = np.divide(weights, total, np.full_like(weights, 0.5), where=total > 0)
        reached[children] = reached[splits] * fractions[children]
        level, depth = children.ravel(), depth + 1
    return parents, fractions, reached, depth


@functools.cache
def _quadrature_rules(most_points: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss-Legendre rules on [0, 1] of one point, two points and so on, end to end."""
    rules = map(np.polynomial.legendre.leggauss, range(1, max(most_points, 1) + 1))
    points, weights = np.hstack(list(rules))
    return (points + 1) / 2, weights / 2


def _scratch(trees: CompactForest, max_path: int, n_outputs: int, n_threads: int) -> _Scratch:
    def per_thread(length: int, dtype: type) -> np.ndarray:
        return np.zeros((n_threads, length + _PADDING), dtype)

    return _Scratch(
        node_rows=per_thread(trees.max_nodes, np.uint64),
        positions=per_thread(len(trees.features), np.int64),
        path_features=per_thread(max_path, np.int64),
        path_fractions=per_thread(max_path, np.float64),
        path_rows=per_thread(max_path, np.uint64),
        products=aligned_empty((n_threads, max_path // 2 + 2, WORD_ROWS), np.float64),
        totals=aligned_empty((n_threads, len(trees.features), n_outputs, WORD_ROWS), np.float64),
    )


@parallel
def _explain_block(
    block: int,
    thread: int,
    trees: CompactForest,
    paths: _Paths,
    credits: _Credits,
    cells: np.ndarray,
    scratch: _Scratch,
    out: np.ndarray,
) -> None:
    first, node_rows, totals = block * WORD_ROWS, scratch.node_rows[thread], scratch.totals[thread]
    n_rows, n_outputs = min(WORD_ROWS, len(out) - first), totals.shape[1]
    for feature in range(len(totals)):
        for output in range(n_outputs):
            store(totals, (feature, output, 0), splat(0.0, WORD_ROWS))
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        for number in range(root, trees.starts[tree + 1]):
            node = trees.nodes[number]
            if node["feature"] == LEAF:
                length = _leaf_path(trees, paths, root, number - root, scratch, thread)
                _credit_leaf(trees, paths, number, length, n_rows, scratch, thread)
            else:
                rows = rows_going_left(trees, number, cells[block])
                node_rows[node["left"]], node_rows[node["left"] + 1] = rows, ~rows
    for row in range(n_rows):
        for output in range(n_outputs):
            into = out[first + row, output]
            for feature in range(len(totals)):
                for at in range(credits.starts[feature], credits.starts[feature + 1]):
                    into[credits.columns[at]] += credits.data[at] * totals[feature, output, row]


@subroutine
def _leaf_path(
    trees: CompactForest, paths: _Paths, root: int, at: int, scratch: _Scratch, thread: int
) -> int:
    """List the features between a leaf and its root, each once, and return how many there are."""
    positions, features = scratch.positions[thread], scratch.path_features[thread]
    fractions, rows, length = scratch.path_fractions[thread], scratch.path_rows[thread], 0
    while at:
        parent = paths.parents[root + at]
        feature = trees.nodes[root + parent]["feature"]
        if not positions[feature]:
            features[length], fractions[length], rows[length] = feature, 1.0, ~np.uint64(0)
            length += 1
            positions[feature] = length
        fractions[positions[feature] - 1] *= paths.fractions[root + at]
        rows[positions[feature] - 1] &= scratch.node_rows[thread, at]
        at = parent
    for k in range(length):
        positions[features[k]] = 0
    return length


@subroutine
def _credit_leaf(
    trees: CompactForest,
    paths: _Paths,
    leaf: int,
    length: int,
    n_rows: int,
    scratch: _Scratch,
    thread: int,
) -> None:
    fractions, rows = scratch.path_fractions[thread], scratch.path_rows[thread]
    products, totals = scratch.products[thread], scratch.totals[thread]
    n_points, output = (length + 1) >> 1, trees.nodes[leaf]["output"]
    rule = n_points * (n_points - 1) >> 1
    for first in range(0, n_rows, _LANES):
        # Where s is 0, z cancels: all such features get the same value.
        if_not_followed = splat(0.0, _LANES)
        for point in range(n_points):
            t, product = paths.points[rule + point], splat(paths.weights[rule + point], _LANES)
            for k in range(length):
                factor = fractions[k] * (1.0 - t)
                product *= where(_lanes(rows[k], first), splat(factor + t, _LANES), factor)
            store(products, (point, first), product)
            if_not_followed -= product * (1.0 / (1.0 - t))
        for k in range(length):
            fraction, if_followed = fractions[k], splat(0.0, _LANES)
            for point in range(n_points):
                t = paths.points[rule + point]
                swap = (1.0 - fraction) / (fraction * (1.0 - t) + t)
                if_followed += load(products, (point, first), _LANES) * swap
            amount = where(_lanes(rows[k], first), if_followed, if_not_followed)
            for column in range(trees.values.shape[1]):
                at = scratch.path_features[thread, k], output + column, first
                store(totals, at, load(totals, at, _LANES) + amount * trees.values[leaf, column])


@inlined
def _lanes(rows: np.uint64, first: int) -> np.ndarray:
    """Which of the `_LANES` rows from `first` on are in the set."""
    to_sign_bit = 63 - convert(lane_numbers(_LANES), np.int64)
    return splat(np.int64(rows >> np.uint64(first)), _LANES) << to_sign_bit < 0
