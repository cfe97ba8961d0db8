"""The shortest way from a matrix and its rows' statistics to a tree."""

import numpy as np
import scipy.sparse
from oracles import trees

from stagewise.backends.cpu.binning import bin_tables, find_bins
from stagewise.backends.cpu.grower import CpuGrower
from stagewise.model.table import DenseTable, SparseTable
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import thread_pool
from stagewise.tree.growing import Criterion, TreeSettings

NO_WEIGHTS = np.empty(0)


def binned(X, max_bins=255, categories=(), sparse=False, n_threads=2):
    counts = np.zeros(X.shape[1], np.int64)
    counts[list(categories)] = np.nanmax(X[:, list(categories)], axis=0) + 1
    cells = np.where(np.isnan(X) & (counts > 0), -1, X)
    table = SparseTable(scipy.sparse.csr_array(X)) if sparse else DenseTable(cells.T, len(X))
    pool = thread_pool(n_threads)
    return bin_tables([table], find_bins(table, counts, max_bins, pool), pool)


def grower_for(table, statistics, settings, weights=NO_WEIGHTS, in_bag=None, n_threads=2):
    grower = CpuGrower(
        table, Shard.whole(len(statistics)), weights, settings, thread_pool(n_threads)
    )
    grower.statistics[:] = statistics
    if in_bag is not None:
        grower.rows.in_bag = in_bag
    return grower


def statistics_for(criterion, signal, n_classes=3, seed=0):
    """A pair for each row that follows `signal`, with some noise."""
    rng = np.random.default_rng(seed)
    target, weights = signal + rng.normal(0.2, 0.5, len(signal)), rng.uniform(0.2, 2, len(signal))
    if criterion.counts_classes:
        first = np.digitize(target, np.quantile(target, np.arange(1, n_classes) / n_classes))
    else:
        weights = np.ones(len(signal)) if criterion is Criterion.LEAST_SQUARES else weights
        first = weights * target
    return np.column_stack([first, weights]).astype(np.float32)


def check_growth(
    X,
    statistics,
    criterion,
    table=None,
    categories=(),
    n_classes=3,
    *,
    weights=NO_WEIGHTS,
    in_bag=None,
    tolerance=2e-3,
    **limits,
):
    """Grow a tree, and hold all that the grower reports against the brute-force search."""
    settings = TreeSettings(criterion, n_classes * criterion.counts_classes, **limits)
    table = table or binned(X, categories=categories)
    grower = grower_for(table, statistics, settings, weights, in_bag)
    grower.grow(1)  # whatever one tree leaves behind must not affect the next
    tree, leaf_sums = grower.grow(2)

    sums = statistics.astype(float)
    if criterion.counts_classes:
        sums = np.eye(n_classes)[sums[:, 0].astype(int)] * sums[:, 1:]
    scores = {Criterion.GINI: trees.gini, Criterion.ERROR: trees.weight_right}
    score = scores.get(criterion, trees.second_order(limits.pop("l2_regularization", 0.0)))
    learned = np.arange(len(sums)) if in_bag is None else np.flatnonzero(in_bag)
    rules = trees.Rules(score, categories=categories, **limits)
    trees.assert_best_first(tree, X[learned], sums[learned], rules, tolerance)

    for number, rows in enumerate(trees.rows_of_nodes(tree, X)):
        own = np.intersect1d(rows, learned)
        weight = weights[own].sum() if len(weights) else len(own)
        np.testing.assert_allclose(tree.nodes["weight"][number], weight)
        if tree.nodes["feature"][number] < 0:
            np.testing.assert_array_equal(grower.leaf_of_row[rows], number)
            np.testing.assert_allclose(
                leaf_sums[number], [*sums[own].sum(axis=0), weight], atol=1e-8
            )
    return tree
