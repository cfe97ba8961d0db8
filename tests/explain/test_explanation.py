import itertools
import math
import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import shap
from inference.forests import slow_leaves
from sklearn.linear_model import LinearRegression, LogisticRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    LogitBoostClassifier,
)

PLAIN = {"n_estimators": 8, "learning_rate": 0.3, "n_jobs": 1, "random_state": 0}


@pytest.fixture(scope="module")
def table():
    rng, n_rows = np.random.default_rng(0), 300
    words = ["good", "bad", "slow", "cheap", "$5^^$", "thing", "very"]
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n_rows),
            "town": rng.choice(["Oslo", "Lima", None], n_rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n_rows) * 3, "D"),
            "wait": pd.to_timedelta(rng.integers(0, 5000, n_rows), "min"),
            "review": [" ".join(rng.choice(words, 9)) for _ in range(n_rows)],
            "shop": pd.Categorical(rng.choice([1, 5, 9], n_rows)),
        }
    )
    y = X.age / 15 + 2 * (X.town == "Oslo") + X.joined.dt.month / 6 + X.review.str.count("good")
    X.loc[1::7, ["age", "town", "joined", "wait", "shop"]] = None
    return X, y.to_numpy()


@pytest.fixture(scope="module")
def deriving(table):
    derived = ["calendar", "category_statistics"]
    model = GradientBoostingRegressor(**PLAIN, derived_features=derived, text_features=["review"])
    return model.fit(*table)


@pytest.fixture(scope="module")
def numbers():
    X = np.random.default_rng(0).normal(size=(200, 3))
    return X, X[:, 0] + X[:, 1] * X[:, 2]


def test_an_explanation_has_the_contributions_beside_the_users_values(deriving, table):
    X = table[0][:40].assign(unrelated=1).iloc[:, ::-1].copy()
    X.loc[0, "town"] = "Quito"  # which the model has not seen
    explained, expected = deriving.explain(X), deriving.predict_contributions(X)
    assert explained.feature_names == list(table[0])
    np.testing.assert_array_equal(explained.values, expected[:, :-1])
    np.testing.assert_allclose(explained.values.sum(1) + explained.base_values, deriving.predict(X))
    age, town, joined, wait, review, shop = pickle.loads(pickle.dumps(explained.data[0]))
    assert (age, town, review, shop) == (X.age[0], "Quito", X.review[0], X.shop[0])
    assert (str(joined), joined) == ("2020-01-01", pytest.approx(2020, abs=0.003))
    assert (str(wait), wait) == (
        str(X.wait[0].to_pytimedelta()),
        pytest.approx(X.wait[0] / pd.Timedelta(days=1)),
    )
    assert list(map(str, explained.data[1, :4])) == ["nan", "(missing)", "nan", "nan"]
    same = deriving.explain(pl.from_pandas(X.astype({"shop": float})))
    assert str(same.data.tolist()) == str(explained.data.tolist())
    assert deriving.explain(X.iloc[0].to_dict()).data.tolist() == explained.data[:1].tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning:shap")
def test_shap_draws_it_with_the_users_values(deriving, table):
    def labels(axis):
        found = {label.get_text().strip() for label in getattr(plt.gca(), axis).get_ticklabels()}
        plt.close("all")
        return found

    X = table[0][:60]
    explained = deriving.explain(X)
    for draw in shap.plots.beeswarm, shap.plots.bar:
        draw(explained, show=False)
        assert labels("yaxis") == set(X)
    shap.plots.scatter(explained[:, "town"], color=explained, show=False)
    assert labels("xaxis") == {"Oslo", "Lima", "(missing)"}
    row = X.review.str.startswith("$").argmax()  # not a formula that Matplotlib could lay out
    axes = shap.plots.waterfall(explained[row], show=False).figure.axes[0]
    assert f"{X.joined[row].date()} = joined" in {t.get_text() for t in axes.get_yticklabels()}
    plt.close("all")


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(**PLAIN),
        LogitBoostClassifier(**PLAIN),
        AdaBoostClassifier(LogisticRegression(), n_estimators=3),
        LogitBoostClassifier(LinearRegression(), n_estimators=3),
    ],
)
def test_classes_are_the_last_axis(model, numbers):
    X, y = numbers[0], np.array(["a", "b", "c"])[np.digitize(numbers[1], [-0.5, 0.5])]
    explained = model.fit(X, y).explain(X[:3])  # as many rows as columns and classes
    scores = model.decision_function(X[:3])
    np.testing.assert_allclose(explained.values.sum(1) + explained.base_values, scores, atol=1e-12)
    one = explained[2, :, "b"]
    assert one.values.sum() + one.base_values == pytest.approx(scores[2, 1])
    assert (one.feature_names, one.data.tolist()) == (["x0", "x1", "x2"], X[2].tolist())


def test_a_ranker_on_a_sparse_matrix(numbers):
    X, y = numbers[0].clip(0), np.digitize(numbers[1], [0, 1])
    model = GradientBoostingRanker(**PLAIN).fit(X, y, qid=np.arange(len(X)) // 10)
    explained = model.explain(scipy.sparse.csr_array(X))
    np.testing.assert_array_equal(explained.data, X)
    np.testing.assert_allclose(explained.values.sum(1) + explained.base_values, model.predict(X))
    with pytest.raises(ValueError, match="takes no background"):
        model.explain(X, background=X)


def test_survival_and_several_labels(numbers):
    X, y = numbers
    risks = GradientBoostingSurvival(**PLAIN).fit(X, np.column_stack([y > -1, np.exp(y)]))
    labels = GradientBoostingClassifier(**PLAIN).fit(X, np.column_stack([y > 0, y > 1]))
    for model, scores in (risks, risks.predict(X)), (labels, labels.decision_function(X)):
        explained = model.explain(X)
        np.testing.assert_allclose(explained.values.sum(1) + explained.base_values, scores)
    assert explained.output_names == ["output 0", "output 1"]


def test_a_median_gets_the_shapley_values_of_the_definition_by_sampling(numbers):
    X, y = numbers
    model, background = AdaBoostRegressor(**PLAIN, max_depth=5).fit(X, y), X[100:110]

    def mean_with(columns):
        mixed = np.where(np.isin(range(3), columns), X[:20, None], background)
        return model.predict(mixed.reshape(-1, 3)).reshape(20, -1).mean(axis=1)

    exact = np.zeros((20, 3))
    for order in itertools.permutations(range(3)):
        for at, column in enumerate(order):
            change = mean_with(order[: at + 1]) - mean_with(order[:at])
            exact[:, column] += change / math.factorial(3)
    explained = model.explain(X[:20], background=background)
    np.testing.assert_allclose(explained.base_values, mean_with([]))
    np.testing.assert_allclose(explained.values.sum(axis=1), exact.sum(axis=1), atol=1e-12)
    assert np.abs(explained.values - exact).max() < 0.1 * exact.std()
    alone = model.explain(X[3:4], background=background)
    np.testing.assert_allclose(alone.values[0], explained.values[3])
    with pytest.raises(ValueError, match="background="):
        model.explain(X[:1])


def test_apply_gives_the_leaves_that_make_up_the_prediction(deriving, table):
    X = table[0]
    leaves = deriving.apply(X)
    np.testing.assert_array_equal(deriving.apply(X.iloc[5].to_dict()), leaves[5:6])
    values = pd.DataFrame(deriving.trees_to_frame()).set_index(["tree", "node"])["value"]
    total = sum(values[tree].to_numpy()[leaves[:, tree]] for tree in range(leaves.shape[1]))
    np.testing.assert_allclose(total + deriving.model_.forest.baseline, deriving.predict(X))


def test_apply_takes_any_table_and_any_model_of_trees(numbers):
    X, y = numbers
    model = AdaBoostRegressor(**PLAIN).fit(X, y)
    expected, lazy = slow_leaves(model.model_.forest, X), model.apply(da.from_array(X, (150, 3)))
    assert lazy.dtype == np.int32
    for found in model.apply(X), model.apply(scipy.sparse.csr_array(X)), lazy.compute():
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="apply reads the built-in trees"):
        AdaBoostRegressor(LinearRegression(), n_estimators=1).fit(X, y).apply(X)
