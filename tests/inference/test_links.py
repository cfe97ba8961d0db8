import numpy as np
import pytest
from inference.forests import assert_same_bits, random_forest, random_rows
from scipy.special import expit, log_expit, softmax

from stagewise.inference.predictor import Predictor
from stagewise.model.link import Link
from stagewise.model.table import DenseTable
from stagewise.runtime.threads import thread_pool

COUNTS = np.zeros(4, np.int64)
FORMULAS = {
    "identity": lambda scores: scores / 2,
    "logistic": lambda scores: expit(np.hstack([-scores, scores])),
    "softmax": lambda scores: softmax(scores, axis=1),
    "normalised_logistic": lambda scores: softmax(log_expit(scores), axis=1),
}
LINKS = [
    ("identity", 2),
    ("logistic", 1),
    *[(link, n_outputs) for link in ("softmax", "normalised_logistic") for n_outputs in (3, 26)],
]


def make(link, n_outputs):
    forest = random_forest(np.random.default_rng(0), COUNTS, n_outputs=n_outputs, votes=True)
    return forest, Predictor(forest, COUNTS, Link(link), link_scale=2.0)


@pytest.mark.parametrize(("link", "n_outputs"), LINKS)
@pytest.mark.parametrize("centre", [0, -20, -1000, 1e6, -1e18])
@pytest.mark.parametrize("spread", [1, 100])
def test_links_are_accurate_far_into_the_tails(link, n_outputs, centre, spread):
    scores = centre + spread * np.random.default_rng(1).normal(size=(1100, n_outputs))
    given = scores.copy()
    responses = make(link, n_outputs)[1].apply_link(given)
    np.testing.assert_allclose(responses, FORMULAS[link](2 * scores), rtol=1e-12, atol=1e-280)
    assert_same_bits(given, scores)


@pytest.mark.parametrize(("link", "n_outputs"), LINKS)
def test_every_way_to_the_responses_gives_the_same_bits(link, n_outputs):
    forest, predictor = make(link, n_outputs)
    X, pool = random_rows(np.random.default_rng(2), forest, COUNTS, 1100), thread_pool(2)
    expected = predictor.apply_link(predictor.scores(DenseTable(X.T, len(X)), pool))
    for n_rows in 0, 1, 7, len(X):
        table = DenseTable(X[:n_rows].T, n_rows)
        assert_same_bits(predictor.responses(table, pool), expected[:n_rows])
        assert_same_bits(predictor.row_responses(X[:n_rows]), expected[:n_rows])
        assert_same_bits(predictor.apply_link(predictor.scores(table, pool)), expected[:n_rows])


def test_links_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="probit"):
        make("probit", 1)
    with pytest.raises(ValueError, match="one score"):
        make("logistic", 3)
    with pytest.raises(ValueError, match="rows by 3"):
        make("softmax", 3)[1].apply_link(np.zeros((5, 2)))
