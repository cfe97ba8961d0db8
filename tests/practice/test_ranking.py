"""LambdaMART, against a plain loop over pairs and scikit-learn's NDCG."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import ndcg_score

from stagewise import GradientBoostingRanker, GradientBoostingRegressor
from stagewise.backends.cpu.ranking import PLACES_PAST_CUTOFF, mean_ndcg, new_queries
from stagewise.runtime.threads import thread_pool


def sample(n_queries, seed):
    """The last column tells how generous a query's grades are, which is no help in ranking."""
    rng = np.random.default_rng(seed)
    qid = rng.integers(0, n_queries, 15 * n_queries)
    X = np.column_stack([rng.normal(size=(len(qid), 3)), rng.normal(size=n_queries)[qid]])
    merit = X[:, 0] + X[:, 1] ** 2 / 2 + X[:, 3] + rng.normal(0, 0.3, len(qid))
    return X, np.digitize(merit, [0.5, 1.5, 2.5]), qid


(X, Y, QID), (NEW_X, NEW_Y, NEW_QID) = sample(80, 0), sample(100, 1)


def plain_statistics(grades, scores, cutoff):
    gains, discounts = 2.0**grades - 1, 1 / np.log2(np.arange(len(grades)) + 2)
    best, order = (np.sort(gains)[::-1] * discounts)[:cutoff].sum(), np.argsort(-scores)
    pairs, total = np.zeros((len(grades), 2)), 0
    for upper, lower in itertools.combinations(range(len(grades)), 2):
        worse, better = sorted(order[[upper, lower]], key=lambda row: grades[row])
        if upper < cutoff + PLACES_PAST_CUTOFF and grades[better] > grades[worse]:
            lead = scores[better] - scores[worse]
            swap = (gains[better] - gains[worse]) * (discounts[upper] - discounts[lower]) / best
            swap, wrong = swap / (0.01 + abs(lead)), 1 / (1 + np.exp(lead))
            pairs[better] += swap * wrong * np.array([1, 1 - wrong])
            pairs[worse] += swap * wrong * np.array([-1, 1 - wrong])
            total += 2 * swap * wrong
    return pairs * np.log2(1 + total) / (total or 1)


def test_the_kernel_matches_a_loop_over_pairs():
    rng, pool = np.random.default_rng(0), thread_pool(2)
    groups = rng.permutation(np.repeat(np.arange(5), [1, 2, 17, 33, 150]))
    grades, scores = rng.integers(0, 4, len(groups)) * 1.0, rng.normal(size=len(groups))
    weights, found = rng.uniform(1, 2, len(groups)), np.empty((len(groups), 2), np.float32)
    mean_ndcg(new_queries(groups, grades, weights, 5, pool), pool, scores, True, found)
    for rows in groups == np.arange(5)[:, None]:
        expected = plain_statistics(grades[rows], scores[rows], 5) * weights[rows, None]
        assert_allclose(found[rows], expected, rtol=1e-3, atol=1e-6)


def test_the_score_and_the_history_are_ndcg():
    model = GradientBoostingRanker(
        n_estimators=40, learning_rate=0.1, ndcg_at=5, min_samples_leaf=5, early_stopping=True
    )
    jitter = np.random.default_rng(0).normal(0, 1e-6, len(NEW_Y))
    validation = {"X_val": NEW_X, "y_val": NEW_Y, "qid_val": NEW_QID, "offset_val": jitter}
    model.fit(X, Y, qid=QID, offset=0 * Y, **validation)
    scores = model.predict(NEW_X, offset=jitter)
    queries = [rows for rows in np.arange(100)[:, None] == NEW_QID if NEW_Y[rows].any()]
    expected = np.mean([ndcg_score([2.0 ** NEW_Y[r] - 1], [scores[r]], k=5) for r in queries])
    assert model.score(NEW_X, NEW_Y, qid=NEW_QID, offset=jitter) == pytest.approx(expected)
    assert 1 - model.history_["validation_loss"].min() == pytest.approx(expected)


def test_the_defaults_rank_well_and_ignore_what_a_query_shares(copies_of):
    model = GradientBoostingRanker(random_state=0).fit(X, Y, qid=[f"query {q}" for q in QID])
    assert model.score(NEW_X, NEW_Y, qid=NEW_QID) > 0.95
    pointwise = GradientBoostingRegressor(n_estimators=30, learning_rate=0.1).fit(X, Y)
    assert model.feature_importances_[3] < pointwise.feature_importances_[3] / 2
    for same in copies_of(model):
        assert type(same) is GradientBoostingRanker
        assert_array_equal(same.predict(NEW_X), model.predict(NEW_X))


def test_queries_need_not_be_contiguous_and_threads_do_not_matter():
    order = np.argsort(QID, kind="stable")
    scattered = GradientBoostingRanker(n_estimators=5, learning_rate=0.1, n_jobs=1).fit(
        X, Y, qid=QID
    )
    gathered = GradientBoostingRanker(n_estimators=5, learning_rate=0.1, n_jobs=2).fit(
        X[order], Y[order], qid=QID[order]
    )
    assert_allclose(scattered.predict(NEW_X), gathered.predict(NEW_X), atol=1e-6)


@pytest.mark.parametrize("n_queries", [1, 2, 7])
def test_the_defaults_cope_with_few_queries(n_queries):
    model = GradientBoostingRanker(random_state=0).fit(X[:200], Y[:200], qid=QID[:200] % n_queries)
    assert model.score(NEW_X, NEW_Y, qid=NEW_QID) > 0.7


def test_bad_arguments_are_named():
    model = GradientBoostingRanker(n_estimators=1, learning_rate=0.1)
    for arguments, message in [
        ({"y": Y}, "needs qid="),
        ({"y": Y, "qid": QID[:9]}, r"qid.shape == \(9,\)"),
        ({"y": Y, "qid": np.where(QID[0] == QID, np.nan, QID)}, "qid contains NaN"),
        ({"y": Y - 1, "qid": QID}, "grades from 0 to 31, but row"),
        ({"y": Y, "qid": QID, "X_val": X, "y_val": Y}, "needs qid_val="),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, **arguments)


def test_validation_rows_with_nothing_relevant_are_refused():
    X, y, qid = sample(10, 0)
    with pytest.raises(ValueError, match="y_val is 0 in every row"):
        GradientBoostingRanker().fit(X, y, qid=qid, X_val=X, y_val=0 * y, qid_val=qid)
