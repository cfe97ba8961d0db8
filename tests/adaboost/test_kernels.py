"""The passes over rows, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.backends import dataset_of
from scipy.special import softmax
from scipy.stats import chisquare

from stagewise.backends.cpu.row_weights import CpuRowWeights
from stagewise.formulas import adaboost
from stagewise.runtime.threads import thread_pool
from stagewise.tree.growing import Criterion, TreeSettings

POOL = thread_pool(2)
each_size = pytest.mark.parametrize("n", [1, 17, 4096, 9001])


@each_size
def test_row_weights(n):
    rng = np.random.default_rng(n)
    priors, margins, losses = rng.uniform(0.1, 3, n), rng.normal(size=n), rng.random(n)
    weights = CpuRowWeights(priors, margins.copy(), POOL)
    weights.multiply(losses, 2.0, credit=0.5)
    expected = priors * np.exp(-margins + 2 * losses - 0.5)
    assert_allclose(weights.values, expected / expected.max(), rtol=1e-12)
    assert weights.mean(losses) == pytest.approx(np.average(losses, weights=expected))
    assert weights.exponential_loss() == pytest.approx(expected.sum() / priors.sum())


def test_a_weight_too_small_for_a_float_comes_back():
    weights, first = CpuRowWeights(np.empty(0), np.zeros(3), POOL), np.array([1.0, 0, 0])
    weights.multiply(first, 5000.0)
    assert_allclose(weights.values / weights.total, first, atol=1e-300)
    weights.multiply(first, -4999.0)
    assert_allclose(weights.values / weights.total, softmax(first))


@each_size
def test_comparing_rows_with_their_leaves(n):
    rng = np.random.default_rng(n)
    labels, leaves = rng.integers(0, 2, n, np.int32), rng.integers(0, 5, n, np.int32)
    voted, values, y = rng.integers(0, 3, 5), rng.normal(size=5), rng.normal(size=n)
    compare, relative = dataset_of(y).compare, np.minimum(np.abs(y - values[leaves]) / 2, 1)
    assert_array_equal(compare(adaboost.mistake, labels, leaves, voted), voted[leaves] != labels)
    signed = np.where(labels, values[leaves], -values[leaves])
    assert_array_equal(compare(adaboost.margin, labels, leaves, values), signed)
    for formula, expected in [
        (adaboost.absolute_residual, np.abs(y - values[leaves])),
        (adaboost.linear_loss, relative),
        (adaboost.square_loss, relative**2),
        (adaboost.exponential_loss, 1 - np.exp(-relative)),
    ]:
        assert_allclose(compare(formula, y, leaves, values, 2.0), expected, atol=1e-15)


@each_size
def test_adding_leaf_values_and_finding_misclassified_rows(n):
    rng = np.random.default_rng(n)
    labels, leaves = rng.integers(0, 2, n, np.int32), rng.integers(0, 5, n, np.int32)
    outputs, values, scores = (
        rng.integers(0, 3, 5),
        rng.normal(size=(3, 5)),
        rng.normal(size=(3, n)),
    )
    data, expected = dataset_of(labels), scores.copy()
    data.add_leaf_values(scores[1], leaves, values[0])
    expected[1] += values[0, leaves]
    data.add_leaf_values(scores, leaves, values[1], outputs)
    expected[outputs[leaves], np.arange(n)] += values[1, leaves]
    data.add_leaf_values(scores, leaves, values)
    assert_array_equal(scores, expected + values[:, leaves])
    assert_array_equal(data.misclassified(labels, scores), scores.argmax(axis=0) != labels)
    assert_array_equal(data.misclassified(labels, scores[:1]), (scores[0] > 0) != labels)


@each_size
def test_statistics_for_the_grower(n):
    rng = np.random.default_rng(n)
    counts, numbers = rng.integers(0, 3, n, np.int32), rng.uniform(0.1, 9, n)
    counts[0] = 1
    data = dataset_of(numbers, rng.normal(size=(n, 2)))
    grower = data.grower(TreeSettings(Criterion.GINI, 3, max_depth=2))
    grower.grow_on_classes(counts, numbers, 0)
    assert_allclose(grower.statistics.T, [counts, numbers], rtol=1e-7)
    grower = data.grower(TreeSettings(max_depth=2))
    tree, sums = grower.grow_on_targets(numbers, counts, 0)
    assert_allclose(grower.statistics.T, [counts * numbers, counts], rtol=1e-7)
    assert_array_equal(grower.rows.in_bag, counts > 0)
    parts = counts * numbers, counts
    assert_allclose(sums.T, [np.bincount(grower.leaf_of_row, p, len(tree.nodes)) for p in parts])


@pytest.mark.parametrize("n", [7, 9001])
def test_draws_are_multinomial(n):
    weights, n_rounds = np.random.default_rng(0).lognormal(size=n) + 0.2, 300
    weights[n // 2 :] *= 3
    resample = dataset_of(weights).resample
    draws = np.array([resample(weights / weights.max(), key) for key in range(n_rounds)])
    assert (draws.sum(axis=1) == n).all()
    fractions = weights / weights.sum()
    assert 0.001 < chisquare(draws.sum(axis=0), n * n_rounds * fractions).pvalue < 0.999
    half = fractions[: n // 2].sum()
    assert draws[:, : n // 2].sum(axis=1).var() == pytest.approx(n * half * (1 - half), rel=0.3)


@pytest.mark.parametrize("row", [0, 4095, 4096, 9000])
def test_draws_when_one_row_has_all_the_weight(row):
    weights = np.full(9001, 1e-304)
    weights[row] = 1
    assert dataset_of(weights).resample(weights, -5)[row] == 9001
