"""Exact TreeSHAP, a leaf at a time, by Gaussian quadrature.

For each of the d features on the way to a leaf, let z be the share of the weight that its splits
let through, and s be 1 if they let the row through, else 0. The Shapley weights are values of the
beta function, so the leaf gives feature i its own value times

    the integral from 0 to 1 of  (s_i - z_i) * product over j != i of (z_j * (1 - t) + s_j * t).

That is a polynomial of degree d - 1, which ceil(d / 2) points integrate exactly. Every term of
the sum has the same sign, so nothing cancels however deep the tree is.
"""

import functools

import numpy as np
import scipy.sparse

from stagewise.explain.masks import (
    WORD_ROWS,
    Trees,
    compact,
    rows_going_left,
    slabs,
)
from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import Table
from stagewise.runtime.compiling import inlined, kernel, subroutine
from stagewise.runtime.simd import convert, lane_numbers, load, splat, store, where
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel

_LANES = 16
_PADDING = 16  # keeps threads off each other's cache lines


class _Paths(Struct):
    parents: np.ndarray  # counted from the tree's root
    shares: np.ndarray  # of the parent's weight
    points: np.ndarray  # the rule of n points starts at n (n - 1) / 2
    weights: np.ndarray


class _Credits(Struct):
    """A sparse matrix from the features in use to the columns that get their contributions."""

    starts: np.ndarray
    columns: np.ndarray
    shares: np.ndarray


class _Scratch(Struct):
    """Each array has a part for each thread."""

    admitted: np.ndarray  # by node: the rows that its parent's split sends to it
    places: np.ndarray  # by feature: one more than its place on the path, or 0
    path_features: np.ndarray
    path_shares: np.ndarray  # z
    path_rows: np.ndarray  # s
    products: np.ndarray  # points by rows
    totals: np.ndarray  # features by outputs by rows


class Explainer:
    """Safe to share between threads. `credits` is a matrix of features by columns."""

    def __init__(self, forest: Forest, credits: scipy.sparse.csr_array) -> None:
        self._trees = trees = compact(forest)
        parents, shares = np.zeros(len(forest.nodes), np.int32), np.ones(len(forest.nodes))
        self._base = forest.baseline.astype(np.float64)
        depth = _survey(trees, parents, shares, np.empty((trees.largest, 2)), self._base)
        self._longest = min(depth, len(trees.features))
        points, weights = _rules((self._longest + 1) // 2)
        self._paths = _Paths(parents=parents, shares=shares, points=points, weights=weights)
        credits, self._n_columns = credits[trees.features], credits.shape[1]
        self._credits = _Credits(
            starts=credits.indptr.astype(np.int64),
            columns=credits.indices.astype(np.int64),
            shares=credits.data,
        )

    def explain(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """Rows by outputs by columns, then the base value."""
        trees, n_outputs = self._trees, len(self._base)
        n_threads = min(pool.size, table.n_rows // WORD_ROWS + 1)
        scratch = _scratch(trees, self._longest, n_outputs, n_threads)
        out = np.zeros((table.n_rows, n_outputs, self._n_columns + 1))
        out[..., -1] = self._base
        for rows, cells in slabs(table, trees.features, pool):
            plan = trees, self._paths, self._credits
            _explain_block(pool, len(cells), *plan, cells, scratch, out[rows])
        return out


@functools.cache
def _rules(most_points: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss-Legendre rules on [0, 1] of one point, two points and so on, end to end."""
    rules = map(np.polynomial.legendre.leggauss, range(1, max(most_points, 1) + 1))
    points, weights = np.hstack(list(rules))
    return (points + 1) / 2, weights / 2


def _scratch(trees: Trees, longest: int, n_outputs: int, n_threads: int) -> _Scratch:
    def room(length: int, dtype: type) -> np.ndarray:
        return np.zeros((n_threads, length + _PADDING), dtype)

    return _Scratch(
        admitted=room(trees.largest, np.uint64),
        places=room(len(trees.features), np.int64),
        path_features=room(longest, np.int64),
        path_shares=room(longest, np.float64),
        path_rows=room(longest, np.uint64),
        products=aligned_empty((n_threads, longest // 2 + 2, WORD_ROWS), np.float64),
        totals=aligned_empty((n_threads, len(trees.features), n_outputs, WORD_ROWS), np.float64),
    )


@kernel
def _survey(
    trees: Trees, parents: np.ndarray, shares: np.ndarray, reached: np.ndarray, base: np.ndarray
) -> int:
    """Fill `parents` and `shares`, add each tree's mean to `base`, and return the greatest depth.

    `reached` is room for each node's share of the root's weight, and its depth.
    """
    deepest = 0.0
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        reached[0, 0], reached[0, 1] = 1.0, 0.0
        for at in range(trees.starts[tree + 1] - root):
            node, share, depth = trees.nodes[root + at], reached[at, 0], reached[at, 1]
            if node["feature"] == LEAF:
                deepest = max(deepest, depth)
                for column in range(trees.values.shape[1]):
                    base[node["output"] + column] += share * trees.values[root + at, column]
                continue
            left = root + node["left"]
            total = trees.nodes[left]["weight"] + trees.nodes[left + 1]["weight"]
            for child in range(left, left + 2):
                parents[child] = at
                shares[child] = trees.nodes[child]["weight"] / total if total > 0 else 0.5
                reached[child - root, 0] = share * shares[child]
                reached[child - root, 1] = depth + 1
    return int(deepest)


@parallel
def _explain_block(
    block: int,
    thread: int,
    trees: Trees,
    paths: _Paths,
    credits: _Credits,
    cells: np.ndarray,
    scratch: _Scratch,
    out: np.ndarray,
) -> None:
    first, admitted, totals = block * WORD_ROWS, scratch.admitted[thread], scratch.totals[thread]
    n_rows, n_outputs = min(WORD_ROWS, len(out) - first), totals.shape[1]
    for feature in range(len(totals)):
        for output in range(n_outputs):
            store(totals, (feature, output, 0), splat(0.0, WORD_ROWS))
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        for number in range(root, trees.starts[tree + 1]):
            node = trees.nodes[number]
            if node["feature"] == LEAF:
                length = _trace(trees, paths, root, number - root, scratch, thread)
                _share_leaf(trees, paths, number, length, n_rows, scratch, thread)
            else:
                rows = rows_going_left(trees, number, cells[block])
                admitted[node["left"]], admitted[node["left"] + 1] = rows, ~rows
    for row in range(n_rows):
        for output in range(n_outputs):
            into = out[first + row, output]
            for feature in range(len(totals)):
                for at in range(credits.starts[feature], credits.starts[feature + 1]):
                    into[credits.columns[at]] += credits.shares[at] * totals[feature, output, row]


@subroutine
def _trace(trees: Trees, paths: _Paths, root: int, at: int, scratch: _Scratch, thread: int) -> int:
    """List the features between a leaf and its root, each once, and return how many there are."""
    places, features = scratch.places[thread], scratch.path_features[thread]
    shares, rows, length = scratch.path_shares[thread], scratch.path_rows[thread], 0
    while at:
        parent = paths.parents[root + at]
        feature = trees.nodes[root + parent]["feature"]
        if not places[feature]:
            features[length], shares[length], rows[length] = feature, 1.0, ~np.uint64(0)
            length += 1
            places[feature] = length
        shares[places[feature] - 1] *= paths.shares[root + at]
        rows[places[feature] - 1] &= scratch.admitted[thread, at]
        at = parent
    for place in range(length):
        places[features[place]] = 0
    return length


@subroutine
def _share_leaf(
    trees: Trees, paths: _Paths, leaf: int, length: int, n_rows: int, scratch: _Scratch, thread: int
) -> None:
    shares, rows = scratch.path_shares[thread], scratch.path_rows[thread]
    products, totals = scratch.products[thread], scratch.totals[thread]
    n_points, output = (length + 1) >> 1, trees.nodes[leaf]["output"]
    rule = n_points * (n_points - 1) >> 1
    for first in range(0, n_rows, _LANES):
        # Where s is 0, z cancels: all such features get the same amount.
        if_refused = splat(0.0, _LANES)
        for point in range(n_points):
            t, product = paths.points[rule + point], splat(paths.weights[rule + point], _LANES)
            for place in range(length):
                factor = shares[place] * (1.0 - t)
                product *= where(_lanes(rows[place], first), splat(factor + t, _LANES), factor)
            store(products, (point, first), product)
            if_refused -= product * (1.0 / (1.0 - t))
        for place in range(length):
            share, if_admitted = shares[place], splat(0.0, _LANES)
            for point in range(n_points):
                t = paths.points[rule + point]
                swap = (1.0 - share) / (share * (1.0 - t) + t)
                if_admitted += load(products, (point, first), _LANES) * swap
            amount = where(_lanes(rows[place], first), if_admitted, if_refused)
            for column in range(trees.values.shape[1]):
                at = scratch.path_features[thread, place], output + column, first
                store(totals, at, load(totals, at, _LANES) + amount * trees.values[leaf, column])


@inlined
def _lanes(rows: np.uint64, first: int) -> np.ndarray:
    """Which of the `_LANES` rows from `first` on are in the set."""
    to_sign_bit = 63 - convert(lane_numbers(_LANES), np.int64)
    return splat(np.int64(rows >> np.uint64(first)), _LANES) << to_sign_bit < 0
