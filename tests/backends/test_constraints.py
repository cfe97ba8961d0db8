"""What the grower does with penalties, constraints and random thresholds."""

import numpy as np
import pytest
from backends.growing import binned, grower_for, statistics_for
from numpy.testing import assert_allclose, assert_array_equal
from oracles import trees
from oracles.samples import regression_sample
from scipy.optimize import minimize

from stagewise import AdaBoostClassifier
from stagewise.tree.growing import Criterion, TreeSettings
from stagewise.tree.monotone import keep_monotone

X, SIGNAL = regression_sample(600, 4, 40, noise=0)
STATISTICS = statistics_for(Criterion.NEWTON, SIGNAL)
SUMS = STATISTICS.astype(float)


def grow(key=1, table=None, **settings):
    return grower_for(table or binned(X), STATISTICS, TreeSettings(**settings)).grow(key)


def paths(nodes, number=0):
    if nodes["feature"][number] < 0:
        return [set()]
    below = paths(nodes, nodes["left"][number]) + paths(nodes, nodes["left"][number] + 1)
    return [path | {nodes["feature"][number]} for path in below]


def leaves_under(nodes, number):
    if nodes["feature"][number] < 0:
        return [number]
    left = nodes["left"][number]
    return leaves_under(nodes, left) + leaves_under(nodes, left + 1)


@pytest.mark.parametrize(("l1", "l2"), [(3.0, 0.0), (20.0, 5.0)])
def test_l1_shrinks_the_sums_in_the_gain(l1, l2):
    def worth(sums):
        return np.maximum(np.abs(sums[..., 0]) - l1, 0) ** 2 / (sums[..., 1] + l2)

    tree, _ = grow(max_leaf_nodes=12, l1_regularization=l1, l2_regularization=l2)
    trees.assert_best_first(tree, X, SUMS, trees.Rules(worth, max_leaf_nodes=12))


def test_no_split_earns_less_than_the_least_gain():
    free = grow(max_depth=4)[0].nodes
    least = np.median(free["gain"][free["feature"] >= 0])
    nodes = grow(max_depth=4, min_split_gain=least)[0].nodes
    assert 1 < len(nodes) < len(free)
    assert nodes["gain"][nodes["feature"] >= 0].min() > least


def test_every_leaf_has_its_share_of_the_weight():
    tree, sums = grow(min_weight_fraction_leaf=0.1)
    fractions = sums[tree.nodes["feature"] < 0, 1] / SUMS[:, 1].sum()
    assert len(fractions) > 4
    assert fractions.min() >= 0.1 - 1e-5


@pytest.mark.parametrize("direction", [-1, 1])
def test_a_constrained_stump_is_the_best_cut_that_steps_the_right_way(direction):
    column = np.round(X[:, :1], 1)
    statistics = np.column_stack([np.sin(3 * column[:, 0]), np.ones(len(X))]).astype(np.float32)
    settings = TreeSettings(max_depth=1, monotonic=(direction,))
    tree, _ = grower_for(binned(column), statistics, settings).grow(0)
    gains = []
    for value in np.unique(column)[:-1]:
        left = column[:, 0] <= value
        rise = statistics[~left, 0].mean() - statistics[left, 0].mean()
        gains.append(rise**2 * left.sum() * (1 - left.mean()) * (rise * direction > 0))
    assert_allclose(tree.nodes["gain"][0], max(gains), rtol=1e-3)


def test_steps_move_by_the_least_squares_that_make_them_monotone():
    nodes, directions = grow(max_leaf_nodes=12)[0].nodes, np.array([1, -1, 0, 1], np.int8)
    rng = np.random.default_rng(0)
    steps, weights = rng.normal(size=len(nodes)), rng.uniform(1, 5, len(nodes))
    unit = np.eye(len(nodes))
    rises = np.array(
        [
            directions[node["feature"]] * (unit[right] - unit[left])
            for node in nodes[nodes["feature"] >= 0]
            for left in leaves_under(nodes, node["left"])
            for right in leaves_under(nodes, node["left"] + 1)
            if directions[node["feature"]]
        ]
    )
    expected = minimize(
        lambda moved: weights @ (moved - steps) ** 2,
        np.zeros(len(nodes)),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda moved: rises @ moved},
        tol=1e-12,
    ).x
    assert (rises @ steps).min() < 0
    keep_monotone(nodes, steps, weights, directions)
    assert (rises @ steps).min() >= 0
    assert_allclose(steps, expected, atol=1e-4)


def test_a_path_stays_inside_one_group():
    groups = ((0, 1), (1, 2), (3,))
    assert any(len(path) > 2 for path in paths(grow(max_leaf_nodes=40)[0].nodes))
    found = paths(grow(max_leaf_nodes=40, interactions=groups)[0].nodes)
    assert all(any(path <= set(group) for group in groups) for path in found)
    assert max(map(len, found)) == 2


@pytest.mark.parametrize("most", [1, 2])
def test_a_path_uses_only_so_many_features(most):
    nodes = grow(max_leaf_nodes=40, max_features_per_path=most)[0].nodes
    assert max(map(len, paths(nodes))) == most
    assert len(nodes) > 20


def test_random_thresholds_vary_with_the_key_but_not_with_the_storage():
    rare = np.where(np.random.default_rng(0).random(X.shape) < 0.02, X, 0)
    settings = {"max_leaf_nodes": 6, "rows_per_threshold": 200}
    assert len({grow(key, **settings)[0].nodes["threshold"][0] for key in range(20)}) > 5
    rare[:3] = X[:3]  # so that the columns cannot share a bundle
    stored_sparse = binned(rare, sparse=True)
    assert len(stored_sparse.sparse_features)
    tables = binned(rare), stored_sparse
    for key in range(5):
        dense, sparse = (grow(key, table, **settings)[0] for table in tables)
        assert_array_equal(dense.nodes, sparse.nodes)


def test_many_categories_of_noise_lose_to_a_weak_number():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.integers(0, 100, 4_000), rng.integers(0, 2, 4_000)]) * 1.0
    residuals = rng.normal(size=4_000) + 0.24 * (table[:, 1] - 0.5)
    sums = np.column_stack([residuals, np.ones(4_000)])
    rules = trees.Rules(trees.second_order())
    by_mean = np.bincount(table[:, 0].astype(int), residuals) / np.bincount(table[:, 0].astype(int))
    noise_gain = trees.column_split(by_mean[table[:, 0].astype(int)], sums, rules)[0]
    assert noise_gain > trees.column_split(table[:, 1], sums, rules)[0]
    grower = grower_for(binned(table, categories=[0]), sums, TreeSettings(max_depth=1))
    assert grower.grow(0)[0].nodes["feature"][0] == 1


def test_gini_splits_a_perfect_xor():
    corners, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
    assert_array_equal(AdaBoostClassifier(max_depth=2).fit(corners, y).predict(corners), y)
