"""Signal that sits in few rows, in many categories or in a late class must be learned."""

import numpy as np
import pytest

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor


def by_article(n_articles, n_rows):
    random = np.random.default_rng(0)
    articles = random.integers(0, n_articles, n_rows)
    return articles, {"article": articles.astype(str), "noise": random.normal(size=n_rows)}


def part(table, rows):
    return {name: column[rows] for name, column in table.items()}


@pytest.mark.parametrize("n_classes", [12, 40])
def test_many_categories_tell_many_classes_apart(n_classes):
    articles, table = by_article(600, 7000)
    y = articles % n_classes
    model = GradientBoostingClassifier(random_state=0, n_models=1, learning_rate=0.3)
    model.fit(part(table, slice(6000)), y[:6000])
    assert model.score(part(table, slice(6000, None)), y[6000:]) > 0.95


def test_many_categories_predict_many_targets():
    articles, table = by_article(400, 6000)
    y = np.random.default_rng(1).normal(size=(400, 11))[articles]
    model = GradientBoostingRegressor(random_state=0, n_models=1, learning_rate=0.3)
    predicted = model.fit(part(table, slice(5000)), y[:5000]).predict(
        part(table, slice(5000, None))
    )
    assert ((predicted - y[5000:]) ** 2).mean(axis=0).max() < 0.1


def test_one_telling_category_among_many_is_split_off():
    articles, table = by_article(200, 4000)
    y = 2.0 * (articles == 7) + np.random.default_rng(1).normal(size=4000)
    only = {"article": table["article"]}
    model = GradientBoostingRegressor(n_estimators=40, learning_rate=0.1, min_samples_leaf=5).fit(
        only, y
    )
    assert model.predict({"article": "7"})[0] > 1
    assert (np.diff(model.model_.forest.tree_starts) > 1).all()


def flagged_table(n_flagged, size):
    random = np.random.default_rng(0)
    X = np.column_stack([np.arange(10_000) < n_flagged, random.normal(size=(10_000, 4))])
    return X, 0.1 * X[:, 1] + random.random(10_000) + size * X[:, 0]


@pytest.mark.parametrize(("n_flagged", "size"), [(10, 5e3), (4, -1e5)])
@pytest.mark.parametrize("has_typo", [False, True])
def test_far_targets_are_learned_if_a_column_explains_them(n_flagged, size, has_typo):
    X, y = flagged_table(n_flagged - has_typo, size)
    noisy = np.where((np.arange(len(y)) == 5000) & has_typo, 1e3 * size, y)
    predicted = GradientBoostingRegressor(random_state=0).fit(X, noisy).predict(X)
    assert predicted[X[:, 0] == 1] == pytest.approx(size, rel=0.25)
    assert np.abs(predicted - y)[X[:, 0] == 0].mean() < abs(size) * 1e-4


def test_several_typos_that_nothing_explains_do_no_harm():
    X, y = flagged_table(0, 0)
    noisy = np.where(np.arange(len(y)) % 1500 == 0, 1e7, y)
    assert np.abs(GradientBoostingRegressor(random_state=0).fit(X, noisy).predict(X) - y).max() < 2


def test_a_validation_row_is_no_stray_if_training_rows_are_like_it():
    X, y = flagged_table(40, 5e3)
    is_held = np.arange(len(y)) % 40 == 0
    model = GradientBoostingRegressor(random_state=0)
    model.fit(X[~is_held], y[~is_held], X_val=X[is_held], y_val=y[is_held])
    assert model.predict(X[:1])[0] == pytest.approx(5e3, rel=0.1)


@pytest.mark.parametrize("start", [0.8, 0.92, 0.97])
def test_a_class_that_comes_late_does_not_stop_the_fit(start):
    X, time = np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) // 5
    y = np.where((time > 600 * start) & (X[:, 1] > 0), 2, X[:, 0] > 0)
    model = GradientBoostingClassifier(random_state=0).fit(X, y, time=time)
    assert model.predict_proba(X[X[:, 1] < -0.5]).max(axis=1).mean() > 0.9


def test_a_target_in_small_units_is_learned_beside_noise_in_large_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 3))
    y = np.column_stack([1e6 * random.normal(size=3000), np.sin(2 * X[:, 0])])
    predicted = GradientBoostingRegressor(random_state=0).fit(X[:2000], y[:2000]).predict(X[2000:])
    assert np.mean((predicted[:, 1] - y[2000:, 1]) ** 2) < 0.1 * y[:, 1].var()
