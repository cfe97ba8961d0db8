"""The grower against a search of every split."""

import numpy as np
import pytest
from backends.growing import binned, check_growth, grower_for, statistics_for
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from oracles import trees
from oracles.samples import regression_sample, weights_around_one

from stagewise.backends.cpu import leaf_values
from stagewise.backends.cpu.splitting import planning
from stagewise.runtime.threads import thread_pool
from stagewise.tree.growing import Criterion, TreeSettings

NEWTON = Criterion.NEWTON
every_criterion = pytest.mark.parametrize("criterion", Criterion, ids=lambda c: c.name)


def gappy_sample(n_rows=600, n_features=4, n_values=40):
    """The signal is in the last columns, and in the gaps of one of them."""
    X, signal = regression_sample(n_rows, n_features, n_values, noise=0)
    is_missing = np.random.default_rng(1).random(X.shape) < 0.15
    is_missing[:, 2] = False
    return np.where(is_missing, np.nan, X)[:, ::-1], signal - is_missing[:, 1]


def mostly_default_sample(n_rows, default):
    """One-hot columns, exclusive numbers, rare numbers with gaps, and one plain column."""
    rng = np.random.default_rng(0)
    group, numbers = rng.integers(0, 12, (n_rows, 2)), rng.integers(-4, 5, (n_rows, 30)) * 1.0
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    is_present = np.column_stack(
        [group[:, 1:] == np.arange(12), rng.random((n_rows, 17)) < 0.002, np.ones(n_rows, bool)]
    )
    rare = np.where(rng.random((n_rows, 3)) < 0.03, rng.integers(-50, 50, (n_rows, 3)), 0.0)
    rare[rng.random(rare.shape) < 0.005] = np.nan
    X = np.column_stack([group[:, :1] == np.arange(12), np.where(is_present, numbers, 0), rare])
    filled = np.nan_to_num(X, nan=-3)
    signal = filled[:, 3] + filled[:, [14, 20]] @ [0.5, -0.5] + np.sign(filled[:, -3:]) @ [3, -3, 2]
    return X + default, signal + filled[:, -4] / 5


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 1},
        {"max_depth": 3},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 23},
        {"max_leaf_nodes": 11, "max_depth": 4},
        {"max_leaf_nodes": 16, "max_depth": 4, "min_samples_leaf": 30},
        {"min_samples_leaf": 7},
        {"min_samples_leaf": 301},
    ],
    ids=str,
)
@every_criterion
def test_limits_on_depth_leaves_and_rows(criterion, limits):
    X, signal = gappy_sample()
    check_growth(X, statistics_for(criterion, signal), criterion, **limits)


@pytest.mark.parametrize("max_leaf_nodes", [300, None])
def test_more_leaves_than_a_batch(max_leaf_nodes):
    X, signal = gappy_sample(1_500)
    limits = {"max_leaf_nodes": max_leaf_nodes, "min_samples_leaf": 3}
    assert len(check_growth(X, statistics_for(NEWTON, signal), NEWTON, **limits).nodes) > 512


@pytest.mark.parametrize("l2", [0.5, 30.0, 1e4])
@pytest.mark.parametrize("criterion", [NEWTON, Criterion.LEAST_SQUARES])
def test_the_l2_penalty(criterion, l2):
    X, signal = gappy_sample()
    statistics = statistics_for(criterion, signal)
    check_growth(X, statistics, criterion, max_leaf_nodes=20, l2_regularization=l2)


@pytest.mark.parametrize("n_rows", [700, 20_001])
@every_criterion
def test_weights_bags_and_out_of_bag_rows(criterion, n_rows):
    X, signal = gappy_sample(n_rows)
    n_train = n_rows * 2 // 3
    in_bag = np.random.default_rng(2).random(n_train) < 0.6
    X[np.flatnonzero(~in_bag)[::5], 1] = np.nan  # a column whose only gaps are in out-of-bag rows
    options = {"in_bag": in_bag, "max_leaf_nodes": 12, "min_samples_leaf": 9}
    if criterion is not Criterion.LEAST_SQUARES:
        options["weights"] = weights_around_one(n_rows)
    check_growth(X, statistics_for(criterion, signal[:n_train]), criterion, **options)


@every_criterion
def test_the_best_set_of_categories(criterion):
    """Sorting finds the best of all sets for one residual, and for two classes."""
    X, signal = gappy_sample(900)
    codes = np.random.default_rng(3).integers(0, [8, 10], (900, 2))
    signal += np.sin(codes * 5.0) @ [1.5, 1]
    X = np.column_stack([np.where(codes == 7, np.nan, codes), X])
    statistics = statistics_for(criterion, signal, 2)
    tree = check_growth(X, statistics, criterion, None, (0, 1), 2, max_leaf_nodes=10)
    assert {0, 1} <= set(tree.nodes["feature"])


@pytest.mark.parametrize("n_categories", [40, 3_000])
@every_criterion
def test_coarse_statistics_never_leave_a_child_short(criterion, n_categories):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [n_categories, 200], (12_000, 2)) * 1.0
    statistics = statistics_for(criterion, rng.normal(size=len(X)))
    sizes = 10.0 ** rng.uniform(-12, 0, (len(X), 1))
    statistics *= sizes ** [not criterion.counts_classes, criterion is not Criterion.LEAST_SQUARES]
    for least in (1, 5):
        limits = TreeSettings(criterion, 3, max_leaf_nodes=500, min_samples_leaf=least)
        grower = grower_for(binned(X, 4_000, [0]), statistics, limits)
        tree, _ = grower.grow(0)
        reached = trees.rows_of_nodes(tree, X)
        assert len(reached) > 5 and min(map(len, reached)) >= least
        assert_array_equal(tree.nodes["weight"], list(map(len, reached)))


@pytest.mark.parametrize(("n_rows", "n_features"), [(1_000, 33), (13_000, 70), (70_000, 3)])
@every_criterion
def test_many_chunks_and_tiles(criterion, n_rows, n_features):
    X, signal = gappy_sample(n_rows, n_features, 12)
    X = np.roll(X, 1, axis=1)  # the signal is now in the first tile and the last
    check_growth(X, statistics_for(criterion, signal), criterion, max_leaf_nodes=7)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "max_bins"), [(40_000, 5, 12), (20_000, 40, 255), (3_000, 4, 3_000)]
)
@pytest.mark.parametrize("criterion", [NEWTON, Criterion.GINI])
def test_any_division_among_threads_gives_the_same_tree(criterion, n_rows, n_features, max_bins):
    X, signal = gappy_sample(n_rows, n_features, max_bins)
    table, statistics = binned(X, max_bins), statistics_for(criterion, signal)
    settings = TreeSettings(criterion, 3 * criterion.counts_classes, max_leaf_nodes=20)
    grown = set()
    for n_threads in (1, 2, 3, 7, 20):
        tree, sums = grower_for(table, statistics, settings, n_threads=n_threads).grow(0)
        grown.add((tree.nodes.tobytes(), sums.tobytes()))
    assert len(grown) == 1 and len(tree.nodes) == 39


@pytest.mark.parametrize("n_values", [255, 256, 257, 700])
@pytest.mark.parametrize("criterion", [NEWTON, Criterion.GINI])
def test_as_many_bins_as_a_byte_holds_and_more(criterion, n_values):
    X, signal = gappy_sample(5_000, 3, n_values)
    statistics = statistics_for(criterion, signal)
    check_growth(X, statistics, criterion, binned(X, n_values), max_leaf_nodes=8)


@pytest.mark.parametrize(("sparse", "default"), [(True, 0.0), (False, 0.0), (False, -7.0)])
@every_criterion
def test_bundled_and_sparse_features(criterion, sparse, default):
    X, signal = mostly_default_sample(9_000, default)
    table, in_bag = binned(X, sparse=sparse), np.arange(8_000) % 7 > 0
    statistics = statistics_for(criterion, signal[:8_000])
    limits = {"max_leaf_nodes": 14, "min_samples_leaf": 3}
    tree = check_growth(X, statistics, criterion, table, in_bag=in_bag, **limits)
    places = table.features[tree.nodes["feature"][tree.nodes["feature"] >= 0]]
    assert (places["sparse"] >= 0).any() and (places["first_code"] > 0).any()


@every_criterion
def test_a_table_of_nothing_but_sparse_features(criterion):
    X, signal = mostly_default_sample(3_000, 0.0)
    table = binned(X[:, -3:], 1_000, sparse=True)
    assert len(table.sparse_features) == 3
    check_growth(X[:, -3:], statistics_for(criterion, signal), criterion, table, max_depth=5)


@pytest.mark.parametrize("size", [(3e4, 1), (-3e4, 1), (1, 3e4), (-3e4, 3e4)])
def test_one_row_too_large_for_the_packed_sums(size):
    X, signal = gappy_sample(9_000)
    statistics = statistics_for(NEWTON, signal)
    statistics[4_321] = size
    check_growth(X, statistics, NEWTON, max_leaf_nodes=10, min_samples_leaf=20)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("criterion", [NEWTON, Criterion.LEAST_SQUARES])
def test_a_crowded_bin_does_not_overflow(criterion, sign):
    X = (np.arange(200_000.0) % 3 == 0)[:, None] * 1.0
    statistics = np.column_stack([sign * (1 + X), np.ones(len(X))]).astype(np.float32)
    assert len(check_growth(X, statistics, criterion).nodes) == 3


@pytest.mark.parametrize("cache_bytes", [0, 15_000])
def test_a_full_histogram_cache_changes_nothing(monkeypatch, cache_bytes):
    monkeypatch.setattr(planning, "_CACHE_BYTES", cache_bytes)
    X, signal = gappy_sample(2_000)
    check_growth(X, statistics_for(NEWTON, signal), NEWTON, max_leaf_nodes=40)


def test_equal_gradients_are_not_split():
    X, _ = gappy_sample()
    hessians = np.random.default_rng(0).uniform(0.5, 1, len(X))
    for statistics in ([0.3, 1.0], [0.0, 1.0], np.outer(hessians, [0, 1])):
        statistics = np.broadcast_to(statistics, (len(X), 2))
        assert len(grower_for(binned(X), statistics, TreeSettings()).grow(0)[0].nodes) == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_each_node_draws_its_own_features(sparse):
    rng = np.random.default_rng(0)
    X = (rng.random((4_000, 5)) < (0.005 if sparse else 0.5)) * 1.0
    statistics = np.column_stack([X @ 2.0 ** -np.arange(5), np.ones(len(X))])
    limits = TreeSettings(max_depth=2, max_features=0.4)
    grower = grower_for(binned(X, sparse=sparse), statistics, limits)
    features = [grower.grow(key)[0].nodes["feature"] for key in range(1_000)]
    # The root takes the first of the two features that it drew.
    fractions = np.bincount([tree[0] for tree in features], minlength=5) / 1_000
    assert_allclose(fractions, [0.4, 0.3, 0.2, 0.1, 0], atol=0.05)
    assert any(0 <= tree[1] < tree[0] for tree in features)
    assert_array_equal(grower.grow(7)[0].nodes["feature"], features[7])


@every_criterion
def test_the_tree_is_the_same_at_any_thread_count(criterion):
    X, signal = mostly_default_sample(40_000, 0.0)
    X = np.column_stack([X, X, gappy_sample(len(X), 35)[0]])  # equal columns make ties
    statistics, limits = statistics_for(criterion, signal), TreeSettings(criterion, 3, 60)
    (tree, sums), *others = (
        grower_for(binned(X, n_threads=n), statistics, limits, n_threads=n).grow(0)
        for n in (1, 2, 5)
    )
    for other, other_sums in others:
        assert other.nodes.tobytes() == tree.nodes.tobytes()
        assert_array_equal(other_sums, sums)


def test_rows_are_grouped_by_leaf_and_scored():
    X, signal = gappy_sample(20_000)
    in_bag, numbers = np.arange(15_000) % 3 > 0, np.arange(20_000.0)
    statistics = statistics_for(NEWTON, signal[:15_000])
    grower = grower_for(binned(X), statistics, TreeSettings(max_leaf_nodes=9), in_bag=in_bag)
    n_nodes = len(grower.grow(0)[0].nodes)
    grouped, starts = grower.rows_by_leaf(numbers, numbers)
    for node in range(n_nodes):
        expected = np.flatnonzero(in_bag & (grower.leaf_of_row[:15_000] == node))
        assert_array_equal(np.sort(grouped[0, starts[node] : starts[node + 1]]), expected)
    leaf_values.add(numbers, grower.leaf_of_row, np.arange(n_nodes) / 4, None, thread_pool(2))
    assert_array_equal(numbers, np.arange(20_000) + grower.leaf_of_row / 4)


CELLS = st.sampled_from([0.0, 0.0, -1.0, 1.0, 2.5, np.nan, np.inf, -np.inf])


@settings(max_examples=150)
@given(
    X=arrays(
        float, st.tuples(st.integers(1, 40), st.integers(1, 4)), elements=CELLS, fill=st.nothing()
    ),
    criterion=st.sampled_from(Criterion),
    sparse=st.booleans(),
    seed=st.integers(0, 99),
    max_leaf_nodes=st.none() | st.integers(2, 9),
    max_depth=st.none() | st.integers(1, 4),
    min_samples_leaf=st.integers(1, 4),
)
def test_any_small_table(X, criterion, sparse, seed, **limits):
    statistics = statistics_for(criterion, np.zeros(len(X)), seed=seed)
    check_growth(X, statistics, criterion, binned(X, sparse=sparse), **limits)
