import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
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
        GradientBoostingClassifier(n_estimators=60),
        LogitBoostClassifier(n_estimators=20),
        AdaBoostClassifier(n_estimators=30, max_depth=2),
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
    assert set(order[:12]) == set(WRONG)


@pytest.mark.parametrize(
    "regressor",
    [GradientBoostingRegressor(n_estimators=60), AdaBoostRegressor(n_estimators=3, max_depth=2)],
)
def test_wild_targets_come_first(regressor):
    y = NOISE[:, 0].copy()
    y[WRONG] += np.resize([15, -15], 12)
    assert set(regressor.fit(NOISE, y).suspect_rows(NOISE, y)[:12]) == set(WRONG)


def test_an_unknown_label_is_named():
    model = GradientBoostingClassifier(n_estimators=2).fit(NOISE, np.arange(400) % 2)
    with pytest.raises(ValueError, match="Row 2 of y is 2"):
        model.suspect_rows(NOISE, np.arange(400) % 3)
