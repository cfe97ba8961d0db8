import numpy as np
import pytest
import shap
from oracles.importing import (
    assert_close,
    assert_same,
    frame,
    hard_rows,
    numbers,
    target,
    with_stored_zeros,
)
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from stagewise import import_model, load

Exact, Histogram = ensemble.GradientBoostingRegressor, ensemble.HistGradientBoostingRegressor
KINDS = [
    *(("number", Exact(loss=name)) for name in ("squared_error", "absolute_error", "huber")),
    ("number", Exact(loss="quantile", alpha=0.8, subsample=0.7)),
    ("number", Exact(init="zero", max_leaf_nodes=9, max_depth=None)),
    ("number", Exact(learning_rate=1.0, n_iter_no_change=1, tol=1.0)),
    ("two", ensemble.GradientBoostingClassifier()),
    ("two", ensemble.GradientBoostingClassifier(loss="exponential")),
    ("three", ensemble.GradientBoostingClassifier()),
    *(("number", Histogram(loss=name)) for name in ("squared_error", "absolute_error")),
    ("number", Histogram(loss="quantile", quantile=0.3)),
    *(("positive", Histogram(loss=name)) for name in ("poisson", "gamma")),
    ("two", ensemble.HistGradientBoostingClassifier()),
    ("three", ensemble.HistGradientBoostingClassifier()),
    ("two", ensemble.AdaBoostClassifier(learning_rate=0.7)),
    ("three", ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3))),
    ("number", ensemble.AdaBoostRegressor(loss="square")),
]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On a busy machine, OpenMP's threads spend far longer waiting than these fits take."""
    with threadpool_limits(1, "openmp"):
        yield


def small(estimator):
    rounds = "max_iter" if hasattr(estimator, "max_iter") else "n_estimators"
    return clone(estimator).set_params(random_state=0, **{rounds: 6})


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_every_kind_predicts_the_same(seed, tmp_path):
    kind, estimator = KINDS[seed]
    is_histogram = hasattr(estimator, "max_iter")
    X, signal = numbers(seed, gaps=is_histogram)
    y = target(kind, signal)
    theirs = small(estimator).fit(X, np.array(list("cab"))[y] if is_classifier(estimator) else y)
    import_model(theirs).save(tmp_path / "model")
    ours = load(tmp_path / "model")
    rows = hard_rows(ours, X, gaps=is_histogram)
    for table in rows, rows.astype(np.float32), *[with_stored_zeros(X)] * (not is_histogram):
        assert_same(ours, theirs, table)
    if is_classifier(theirs):
        assert_close(ours.decision_function(rows), theirs.decision_function(rows))
    if not is_histogram:
        assert_close(ours.feature_importances_, theirs.feature_importances_)


@pytest.mark.parametrize("estimator", [Exact(), Histogram()])
def test_contributions_are_those_of_shap(estimator):
    X, signal = numbers(0, gaps=False)
    X = X.astype(np.float32)
    theirs = small(estimator).fit(X, signal, np.arange(len(X)) % 3 + 1)
    expected = shap.TreeExplainer(theirs).shap_values(X)
    assert_close(import_model(theirs).predict_contributions(X)[:, :-1], expected)


def test_categories_match_by_value_and_new_ones_are_missing():
    X, signal = frame(0)
    theirs = small(Histogram()).fit(X, signal)
    new = X.assign(town=X.town.cat.rename_categories({"Bern": "Quito"}))
    assert_same(import_model(theirs), theirs, new)
    matrix = np.column_stack([X.age, X.shop.astype(float) / 4])
    theirs = small(Histogram(categorical_features=[1])).fit(matrix, signal)
    matrix[::5, 1] = 1
    assert_same(import_model(theirs), theirs, matrix)


def test_what_cannot_be_matched_is_refused_by_name():
    X, signal = numbers(0, gaps=False)
    with_none = np.array([["a"], ["b"], [None]] * 20, object)
    refused = {
        "init=LinearRegression": small(Exact(init=LinearRegression())).fit(X, signal),
        "on LinearRegression": small(ensemble.AdaBoostRegressor(LinearRegression())).fit(X, signal),
        "RandomForestRegressor of sklearn": ensemble.RandomForestRegressor(),
        "such as None": small(Histogram(categorical_features=[0])).fit(with_none, signal[:60]),
    }
    for cause, model in refused.items():
        with pytest.raises(ValueError, match=cause):
            import_model(model)
    with pytest.raises(NotFittedError):
        import_model(Exact())


def test_what_needs_our_own_fit_is_refused():
    X, signal = numbers(0, gaps=False)
    labels = target("two", signal)
    median = import_model(small(ensemble.AdaBoostRegressor()).fit(X, signal))
    votes = import_model(small(ensemble.AdaBoostClassifier()).fit(X, labels))
    for replay in (
        median.staged_sample_weights(X, signal),
        median.staged_resampling_counts(X, signal),
        votes.staged_sample_weights(X, labels),
    ):
        with pytest.raises(ValueError, match="imported from scikit-learn"):
            next(replay)
    with pytest.raises(ValueError, match=r"warm_start.*imported from scikit-learn"):
        votes.set_params(warm_start=True).fit(X, labels)
