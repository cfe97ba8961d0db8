"""Splits come from a weighted sample, and everything else from all the rows."""

import numpy as np
import pytest
from backends.growing import NO_WEIGHTS, binned, grower_for, statistics_for
from numpy.testing import assert_allclose, assert_array_equal
from oracles import trees

from stagewise.backends.cpu import partition, routing
from stagewise.backends.cpu.gradient_sampling import GradientSampler
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import thread_pool
from stagewise.tree.growing import Criterion, TreeSettings

N_ROWS, N_TRAINING = 21_000, 19_001
CATEGORIES = (3,)


def table_of(kind):
    """Numbers, gaps and categories; then what makes the storage of this kind."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 90, (N_ROWS, 3)), rng.integers(0, 9, N_ROWS)]) * 1.0
    X[rng.random(X.shape) < 0.05] = np.nan
    signal = np.sin(np.nan_to_num(X, nan=40) / [9, 20, 30, 0.7]).sum(axis=1)
    if kind == "bundles":  # exclusive features, whose default bin lies among their others
        extra = (rng.integers(0, 8, (N_ROWS, 1)) == np.arange(8)) * rng.integers(-3, 4, (N_ROWS, 8))
        extra = np.where(extra == 3, np.nan, extra)
    else:
        shape = N_ROWS, {"two tiles": 37, "wide": 70}.get(kind, 8)
        extra = rng.integers(1, 6, shape) * (rng.random(shape) < (0.02 if kind == "sparse" else 1))
    signal += np.nan_to_num(extra[:, -8:], nan=-2).sum(axis=1) / 2
    if kind == "two bytes":
        extra[:, 0] = rng.integers(0, 300, N_ROWS)
    X = np.column_stack([X, extra])
    return X, signal, binned(X, 400 if kind == "two bytes" else 255, CATEGORIES)


def draw(statistics, fraction, key=5, table=None, copies=False):
    table = table or binned(np.arange(len(statistics))[:, None] % 7.0)
    rows = partition.new_partition(table, len(statistics), 2)
    rows.statistics[:] = statistics
    sampler = GradientSampler(rows, fraction, copies, Shard.whole(len(statistics)), thread_pool(2))
    with sampler.sample(key):
        return rows.in_bag.copy(), rows.statistics.copy(), rows.table


@pytest.mark.parametrize("kind", ["two tiles", "bundles", "wide", "sparse", "two bytes"])
def test_all_rows_reach_their_leaves_and_fill_their_sums(kind):
    X, signal, table = table_of(kind)
    statistics = statistics_for(Criterion.NEWTON, signal[:N_TRAINING])
    weights = np.linspace(1, 2, N_TRAINING) if kind in ("bundles", "wide") else NO_WEIGHTS
    settings = TreeSettings(max_leaf_nodes=256, gradient_sample=0.3)
    assert routing.can_route(table, settings) == (kind in ("two tiles", "bundles"))
    assert table.features["first_code"].any() or kind != "bundles"
    grower = grower_for(table, statistics, settings, weights)
    grower.grow(1)
    tree, sums = grower.grow(2)
    grouped = grower.rows_by_leaf(np.arange(N_ROWS) * 1.0, np.zeros(N_ROWS))

    assert len(tree.nodes) == 511
    assert set(CATEGORIES) < set(tree.nodes["feature"])
    for number, rows in enumerate(trees.rows_of_nodes(tree, X)):
        own = rows[rows < N_TRAINING]
        weight = weights[own].sum() if len(weights) else len(own)
        assert_allclose(tree.nodes["weight"][number], weight)
        if tree.nodes["feature"][number] < 0:
            assert_array_equal(grower.leaf_of_row[rows], number)
            expected = [*statistics[own].sum(axis=0, dtype=float), weight]
            assert_allclose(sums[number], expected, atol=1e-7)
            assert_array_equal(grouped.columns[0, slice(*grouped.starts[number : number + 2])], own)


@pytest.mark.parametrize("kind", ["two tiles", "bundles"])
def test_a_copied_sample_gives_the_tree_that_a_bag_does(kind, monkeypatch):
    _, signal, table = table_of(kind)
    statistics = statistics_for(Criterion.NEWTON, signal[:N_TRAINING])
    settings = TreeSettings(max_leaf_nodes=40, min_samples_leaf=9, gradient_sample=0.2)
    copied, copied_sums = grower_for(table, statistics, settings, n_threads=3).grow(1)
    monkeypatch.setattr(routing, "can_route", lambda *_: False)
    bagged, bagged_sums = grower_for(table, statistics, settings, n_threads=1).grow(1)
    assert_array_equal(copied.nodes, bagged.nodes)
    assert_array_equal(copied_sums, bagged_sums)


def test_the_splits_are_the_best_for_the_reweighted_sample(monkeypatch):
    X, signal, table = table_of("two tiles")
    statistics = statistics_for(Criterion.NEWTON, signal[:N_TRAINING])
    monkeypatch.setattr("stagewise.backends.cpu.grower.derive_key", lambda key, _: key)
    in_bag, weighted, _ = draw(statistics, 0.1, 7, table)
    settings = TreeSettings(max_leaf_nodes=6, gradient_sample=0.1)
    tree, _ = grower_for(table, statistics, settings).grow(7)
    expected, _ = grower_for(table, weighted, TreeSettings(max_leaf_nodes=6), in_bag=in_bag).grow(7)
    for field in "feature", "threshold", "gain":
        assert_array_equal(tree.nodes[field], expected.nodes[field])
    assert len(X) > N_TRAINING > 9 * in_bag.sum()


@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.9])
def test_rows_are_drawn_in_proportion_to_their_size_and_weighted_by_its_inverse(fraction):
    rng = np.random.default_rng(1)
    statistics = np.column_stack([rng.laplace(size=60_000), np.ones(60_000)]).astype(np.float32)
    in_bag, weighted, _ = draw(statistics, fraction)
    assert in_bag.mean() == pytest.approx(fraction, rel=0.08)
    gradients, weights = statistics[in_bag, 0], weighted[in_bag, 1]
    assert_allclose(weighted[in_bag, 0], gradients * weights, rtol=1e-6)
    is_uncapped = weights > 1
    slope, floor = np.polyfit(gradients[is_uncapped] ** 2, weights[is_uncapped] ** -2.0, 1)
    assert_allclose(weights, 1 / np.minimum(np.sqrt(slope * gradients**2 + floor), 1), rtol=1e-3)
    for low, high in (0, 0.3), (0.3, 2), (2, 99):  # unbiased, among small and large alike
        is_among = (low <= abs(statistics[:, 0])) & (abs(statistics[:, 0]) < high)
        assert weighted[in_bag & is_among, 1].sum() == pytest.approx(is_among.sum(), rel=0.15)


def test_rare_large_gradients_are_always_drawn():
    statistics = np.tile(np.float32([0, 1]), (60_000, 1))
    statistics[[11, 30_001], 0] = 1e-3, -2
    in_bag, weighted, _ = draw(statistics, 0.1)
    assert_array_equal(weighted[[11, 30_001]], statistics[[11, 30_001]])
    assert 0.01 < in_bag.mean() < 0.11
