import functools

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import survival
from scipy import stats

from stagewise.backends.choice import open_backend
from stagewise.formulas.survival import AFT_FORMULAS
from stagewise.runtime.shard import Shard


def rows(n_rows, n_times, event_share=0.6):
    """Events, times from 0, weights and scores; then the first two as the back end takes them."""
    random = np.random.default_rng(n_rows)
    events, times = random.random(n_rows) < event_share, random.integers(n_times, size=n_rows) / 2
    weights, scores = random.uniform(0.2, 3, n_rows), random.normal(size=n_rows).round(1)
    return events, times, weights, scores, np.where(events, times, -times)


def backend(n_jobs=1):
    return open_backend(n_jobs, Shard.whole(1))


@functools.cache
def compiled(formula):
    return numba.njit(lambda y, score, scale: formula(y, score, scale))


@pytest.mark.parametrize("shape", [(40, 10**6), (40, 5), (9, 1), (9, 3, 0), (9, 3, 1), (1, 1)])
def test_cox_loss_and_pseudo_residuals(shape):
    *given, scores, y = rows(*shape)
    statistics = np.empty((len(y), 2), np.float32)
    loss = backend().risk_sets(y, given[2]).loss(scores, statistics, True)
    assert loss == pytest.approx(survival.efron_loss(*given, scores), abs=1e-9)
    down, up = (
        np.array([survival.efron_loss(*given, scores + move) for move in step * np.eye(len(y))])
        for step in (-1e-5, 1e-5)
    )
    assert_allclose(statistics[:, 0], (down - up) / 2e-5, atol=1e-5)
    assert_allclose(statistics.sum(axis=1), given[0] * given[2], atol=1e-5)


def test_cox_over_several_blocks_and_threads():
    *given, scores, y = rows(9_000, 20_000)
    results = np.empty((2, len(y), 2), np.float32)
    losses = [backend(n).risk_sets(y, given[2]).loss(scores, results[n - 1], True) for n in (1, 2)]
    assert losses[0] == losses[1] == pytest.approx(survival.efron_loss(*given, scores), rel=1e-11)
    assert_array_equal(*results)
    assert_allclose(results[0].sum(axis=1), given[0] * given[2], atol=1e-4)


@pytest.mark.parametrize("n_times", [1, 5, 10**6])
def test_concordance(n_times):
    *given, risks, y = rows(200, n_times)
    expected = survival.concordance(*given, risks)
    assert backend().concordance(y, given[2], risks) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "errors"),
    [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)],
)
@pytest.mark.parametrize("y", [2.5, -2.5])
def test_accelerated_failure_time_formulas(name, errors, y):
    formula, scale, step = compiled(AFT_FORMULAS[name]), 0.5, 1e-4
    for score in -4.0, -1.0, 0.5, 6.0, 20.0:
        trials = (np.log(abs(y)) + score + np.array([-step, 0, step])) / scale
        low, loss, high = -(errors.logpdf if y > 0 else errors.logsf)(trials)
        expected = loss, (low - high) / (2 * step), (low + high - 2 * loss) / step**2
        assert_allclose(formula(y, score, scale), expected, rtol=1e-4, atol=1e-5)
