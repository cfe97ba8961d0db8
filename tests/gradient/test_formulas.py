"""exp, log, and one grid of properties for every loss."""

import functools

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import losses as textbook

from stagewise.formulas import elementary, losses

LOSSES = {
    losses.squared_error: (0.0, textbook.Squared()),
    losses.absolute_error: (0.0, textbook.Absolute()),
    losses.pinball: (0.2, textbook.Pinball(0.2)),
    losses.huber: (1.5, textbook.Huber(1.5)),
    losses.log_loss: (0.0, textbook.Logistic()),
    losses.exponential: (0.0, textbook.Exponential()),
    losses.poisson: (0.0, textbook.Poisson()),
    losses.gamma: (0.0, textbook.Gamma()),
    losses.tweedie: (1.3, textbook.Tweedie(1.3)),
}
MAY_BE_NEGATIVE = losses.poisson, losses.gamma  # they leave out a term in y alone
every_loss = pytest.mark.parametrize("formula", LOSSES, ids=lambda formula: formula.__name__)
Y, SCORES = np.tile([0.0, 1.0], 100), np.linspace(-12, 12, 200)


@functools.cache
def compiled(formula):
    return numba.njit(lambda *arguments: formula(*arguments))


def terms(formula, y, scores):
    parameter = LOSSES[formula][0]
    return np.array([compiled(formula)(*row, parameter) for row in zip(y, scores, strict=True)]).T


def test_exp_is_accurate_and_saturates():
    exp, x = np.vectorize(compiled(elementary.exp)), np.linspace(-700, 700, 20_001)
    assert_allclose(exp(x), np.exp(x), rtol=1e-14)
    assert exp(0.0) == 1
    assert_allclose(exp([-np.inf, -1e4, 1e4, np.inf]), np.exp([-700, -700, 700, 700]), rtol=1e-14)


def test_log_is_accurate():
    log = np.vectorize(compiled(elementary.log))
    x = np.concatenate([np.logspace(-307, 308, 5_000), np.linspace(0.5, 2, 5_000), [1, 1 + 1e-15]])
    assert_allclose(log(x), np.log(x), rtol=1e-13)


@every_loss
def test_value_and_pseudo_residual_are_the_textbooks(formula):
    (value, residual, _), expected = terms(formula, Y, SCORES), LOSSES[formula][1]
    assert_allclose(value, expected.value(Y, SCORES), rtol=1e-12, atol=1e-14)
    assert_allclose(residual, -expected.gradient(Y, SCORES), rtol=1e-12)


@every_loss
def test_derivatives_match_finite_differences(formula):
    slopes = (terms(formula, Y, SCORES + 1e-5) - terms(formula, Y, SCORES - 1e-5)) / 2e-5
    _, residual, hessian = terms(formula, Y, SCORES)
    assert_allclose(residual, -slopes[0], rtol=1e-6, atol=1e-8)
    assert_allclose(hessian, -slopes[1], rtol=1e-6, atol=1e-8)


@every_loss
def test_terms_stay_finite_at_extreme_scores(formula):
    value, residual, hessian = terms(formula, Y[:4], [1e6, 1e6, -1e6, -1e6])
    assert np.isfinite(np.float32([value, residual, hessian])).all()
    assert (hessian >= 0).all()
    assert (value >= 0).all() or formula in MAY_BE_NEGATIVE
