"""The passes over rows, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import chisquare

from stagewise.backends.cpu import least_squares, resampling, votes
from stagewise.backends.cpu.reweighting import count_blocks
from stagewise.backends.cpu.row_weights import RowWeights
from stagewise.runtime.threads import thread_pool

TEAM = thread_pool(2)
each_size = pytest.mark.parametrize("n", [1, 17, 4096, 9001])


@each_size
def test_row_weights(n):
    rng = np.random.default_rng(n)
    priors, margins, losses = rng.uniform(0.1, 3, n), rng.normal(size=n), rng.random(n)
    weights = RowWeights(priors, margins.copy(), TEAM)
    weights.multiply(losses, 2.0, credit=0.5)
    expected = priors * np.exp(-margins + 2 * losses - 0.5)
    assert_allclose(weights.values, expected / expected.max(), rtol=1e-12)
    assert weights.mean(losses) == pytest.approx(np.average(losses, weights=expected))
    assert weights.exponential_loss() == pytest.approx(expected.sum() / priors.sum())


def test_a_weight_too_small_for_a_float_comes_back():
    weights, first = RowWeights(np.empty(0), np.zeros(3), TEAM), np.array([1.0, 0, 0])
    weights.multiply(first, 5000.0)
    assert_allclose(weights.shares(), first, atol=1e-300)
    weights.multiply(first, -4999.0)
    assert_allclose(weights.shares(), softmax(first))


@each_size
def test_passes_over_labels(n):
    rng = np.random.default_rng(n)
    labels, leaves = rng.integers(0, 2, n, np.int32), rng.integers(0, 5, n, np.int32)
    voted, values, found = rng.integers(0, 3, 5), rng.normal(size=5), np.empty(n)
    run = TEAM, count_blocks(labels)
    votes.mark_mistakes(*run, labels, leaves, voted, found)
    assert_array_equal(found, voted[leaves] != labels)
    votes.sign_values(*run, labels, leaves, values, found)
    assert_array_equal(found, np.where(labels, values[leaves], -values[leaves]))
    scores = rng.normal(size=(n, 3))
    expected = scores + np.eye(3)[voted[leaves]] * values[leaves, None]
    votes.add_votes(*run, leaves, values, voted, scores)
    assert_array_equal(scores, expected)
    votes.mark_outvoted(*run, labels, scores, False, found)
    assert_array_equal(found, scores.argmax(axis=1) != labels)
    votes.mark_outvoted(*run, labels, scores[:, :1].copy(), True, found)
    assert_array_equal(found, (scores[:, 0] > 0) != labels)


@each_size
def test_statistics_for_the_grower(n):
    rng = np.random.default_rng(n)
    counts, numbers = rng.integers(0, 3, n, np.int32), rng.uniform(0.1, 9, n)
    pairs, in_bag, run = np.empty((n, 2), "f4"), np.empty(n, bool), (TEAM, count_blocks(counts))
    votes.write_class_pairs(*run, counts, numbers, pairs.ravel())
    assert_allclose(pairs.T, [counts, numbers], rtol=1e-7)
    least_squares.write_weighted_pairs(*run, numbers, counts, pairs.ravel(), in_bag)
    assert_allclose(pairs.T, [counts * numbers, counts], rtol=1e-7)
    assert_array_equal(in_bag, counts > 0)
    leaves = rng.integers(0, 5, n, np.int32)
    sums = least_squares.leaf_sums(numbers, counts, leaves, 5, TEAM)
    assert_allclose(sums, [np.bincount(leaves, part, 5) for part in (counts * numbers, counts)])


@pytest.mark.parametrize("n", [7, 9001])
def test_draws_are_multinomial(n):
    weights, n_rounds = np.random.default_rng(0).lognormal(size=n) + 0.2, 300
    weights[n // 2 :] *= 3
    draws = np.array([resampling.draw_counts(weights, key, TEAM) for key in range(n_rounds)])
    assert (draws.sum(axis=1) == n).all()
    shares = weights / weights.sum()
    assert 0.001 < chisquare(draws.sum(axis=0), n * n_rounds * shares).pvalue < 0.999
    half = shares[: n // 2].sum()
    assert draws[:, : n // 2].sum(axis=1).var() == pytest.approx(n * half * (1 - half), rel=0.3)


@pytest.mark.parametrize("row", [0, 4095, 4096, 9000])
def test_draws_when_one_row_has_all_the_weight(row):
    weights = np.full(9001, 1e-304)
    weights[row] = 1
    assert resampling.draw_counts(weights, -5, TEAM)[row] == 9001
