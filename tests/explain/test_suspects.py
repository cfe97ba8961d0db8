import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)

_rng = np.random.default_rng(0)
WRONG = _rng.choice(400, 12, replace=False)
NOISE = _rng.normal(size=(400, 3))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        GradientBoostingClassifier(n_estimators=60, learning_rate=0.1),
        LogitBoostClassifier(n_estimators=20),
        AdaBoostClassifier(n_estimators=30, max_depth=2, min_samples_leaf=40),
        AdaBoostClassifier(LogisticRegression(), n_estimators=5),
    ],
)
def test_flipped_labels_come_first(classifier, n_classes):
    classes = np.arange(400) % n_classes
    X = NOISE + 8 * np.eye(3)[classes]
    classes[WRONG] = (classes[WRONG] + 1) % n_classes
    labels = np.array(["cat", "ant", "bee"])[classes]
    order = classifier.fit(X, labels).suspect_rows(X, labels)
    assert sorted(order) == list(range(400))
    assert len(set(order[:12]) & set(WRONG)) >= 11  # voting trees can wall off a wrong row early


@pytest.mark.parametrize(
    "regressor",
    [
        GradientBoostingRegressor(n_estimators=60, learning_rate=0.1),
        AdaBoostRegressor(n_estimators=3, min_samples_leaf=40),
    ],
)
def test_wild_targets_come_first(regressor):
    y = NOISE[:, 0].copy()
    y[WRONG] += np.resize([15, -15], 12)
    assert set(regressor.fit(NOISE, y).suspect_rows(NOISE, y)[:12]) == set(WRONG)


def test_an_unknown_label_is_named():
    model = GradientBoostingClassifier(n_estimators=2, learning_rate=0.1).fit(
        NOISE, np.arange(400) % 2
    )
    with pytest.raises(ValueError, match="Row 2 of y is 2"):
        model.suspect_rows(NOISE, np.arange(400) % 3)


def test_counts_are_compared_with_their_exposure():
    exposure = np.resize([1.0, 300.0], 400)
    counts = np.random.default_rng(1).poisson(2 * exposure)
    counts[WRONG] = np.where(exposure[WRONG] > 1, 2, 600)
    model = GradientBoostingRegressor(loss="poisson", n_estimators=5, learning_rate=0.1)
    model.fit(NOISE, counts, offset=np.log(exposure))
    assert set(model.suspect_rows(NOISE, counts, offset=np.log(exposure))[:12]) == set(WRONG)
    with pytest.raises(ValueError, match="needs offset="):
        model.suspect_rows(NOISE, counts)


def test_a_target_on_a_small_scale_is_not_drowned_by_another():
    y = NOISE[:, :2] * [1e6, 1]
    y[WRONG, 1] += 30
    model = GradientBoostingRegressor(n_estimators=10, learning_rate=0.1).fit(NOISE, y)
    assert set(model.suspect_rows(NOISE, y)[:12]) == set(WRONG)
    with pytest.raises(ValueError, match="y has 1 columns, but the model has 2"):
        model.suspect_rows(NOISE, y[:, 0])


def test_quantiles_are_ranked_by_their_median():
    y = NOISE[:, 0] + 20 * np.isin(range(400), WRONG)
    model = GradientBoostingRegressor(
        loss="quantile", quantile=[0.1, 0.5, 0.9], n_estimators=5, learning_rate=0.1
    )
    assert set(model.fit(NOISE, y).suspect_rows(NOISE, y)[:12]) == set(WRONG)


def test_a_ranker_says_why_it_cannot():
    grades = np.arange(400) % 3
    model = GradientBoostingRanker(n_estimators=2, learning_rate=0.1).fit(
        NOISE, grades, qid=np.arange(400) // 10
    )
    with pytest.raises(ValueError, match="only order the rows of a query"):
        model.suspect_rows(NOISE, grades)
