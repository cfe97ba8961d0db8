"""Quantiles, bags, the held-out rows and the line search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses
from oracles.backends import splitter_of

from stagewise.algorithms.line_search import line_search
from stagewise.backends.cpu.quantiles import group_quantiles
from stagewise.backends.sampling import draw_bag
from stagewise.data.training import read_training_set
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import thread_pool

GROUPS = st.lists(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4))), min_size=1)


@given(GROUPS, st.sampled_from([0.01, 0.1, 0.25, 0.5, 0.9, 0.99]))
def test_quantiles_minimise_the_pinball_loss(groups, level):
    groups = [np.array(group, float).reshape(-1, 2) for group in groups]
    expected = [losses.weighted_quantile(*group.T, level) if len(group) else 0 for group in groups]
    values, weights = np.concatenate(groups).T.copy()
    starts = np.cumsum([0, *map(len, groups)])
    assert_array_equal(group_quantiles(values, weights, starts, level, thread_pool(2)), expected)


@pytest.mark.parametrize("arrange", [np.copy, np.sort, np.sign])
def test_the_median_of_many_values(arrange):
    values = arrange(np.random.default_rng(0).normal(size=100_000))
    found = group_quantiles(
        values.copy(), np.ones(100_000), np.array([0, 100_000]), 0.5, thread_pool(1)
    )
    assert found == np.median(values)


def test_bags_depend_on_the_key_alone_and_are_independent():
    def bag(key, n_threads):
        flags = np.empty(100_000, bool)
        draw_bag(flags, 0.3, key, thread_pool(n_threads), Shard.whole(len(flags)))
        return flags

    first = bag(1, 1)
    assert_array_equal(first, bag(1, 3))
    assert_allclose(first.reshape(10, -1).mean(axis=1), 0.3, atol=0.02)
    for other in (bag(2, 1), np.roll(first, 1), np.roll(first, 16_384)):
        assert (first & other).mean() == pytest.approx(0.09, abs=0.004)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.95])
def test_held_out_rows_are_stratified_and_leave_every_class_a_row(fraction):
    sizes = np.array([500, 1, 200, 2, 1, 60])
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(6), sizes))
    held_out = splitter_of(read_training_set(y[:, None], y, classify=True)).hold_out(fraction, 0)
    counts = np.bincount(y, held_out)
    assert_allclose(counts, fraction * sizes, atol=2)
    assert (counts < sizes).all()


def search(loss, y, scores, l2=0.0, reach=1.0, limit=np.inf):
    """Each row of `y` is a leaf."""

    def derivatives(steps):
        trial = scores + steps[:, None]
        with np.errstate(all="ignore"):
            hessians = loss.hessian(y, trial) if hasattr(loss, "hessian") else y * np.nan
            return -loss.gradient(y, trial).sum(axis=1), hessians.sum(axis=1)

    return line_search(derivatives, len(y), l2, reach, limit, False)


class Overstated(losses.PseudoHuber):
    def hessian(self, y, score):
        return np.full_like(score, 100.0)


@pytest.mark.parametrize("reach", [1e-6, 1.0, 1e9])
@pytest.mark.parametrize("l2", [0.0, 3.0])
@pytest.mark.parametrize(
    "wrap", [lambda loss: loss, losses.WithoutHessian], ids=["newton", "secant"]
)
@pytest.mark.parametrize(
    "kind", [losses.Squared, losses.LogCosh, losses.PseudoHuber, losses.Poisson, Overstated]
)
def test_line_search_finds_the_minimum(kind, wrap, l2, reach):
    rng = np.random.default_rng(0)
    y = rng.exponential(size=(5, 9)) * np.array([[1e-7], [0.1], [1], [100], [1e6]])
    scores = rng.normal(size=9)
    expected = [losses.best_step(kind(), leaf, scores, np.ones(9), l2) for leaf in y]
    assert_allclose(search(wrap(kind()), y, scores, l2, reach), expected, rtol=1e-9, atol=1e-9)


def test_line_search_stops_at_the_limit_and_stays_at_a_minimum():
    y = np.array([[1.0, 1], [0, 0], [0, 1]])
    assert_array_equal(search(losses.Logistic(), y, np.zeros(2), limit=10.0), [10, -10, 0])


@pytest.mark.parametrize("loss", [losses.Poisson(), losses.WithoutHessian(losses.Poisson())])
def test_a_loss_with_no_minimum_gets_a_moderate_step(loss):
    assert -25 < search(loss, np.zeros((1, 5)), np.zeros(5))[0] < -5
