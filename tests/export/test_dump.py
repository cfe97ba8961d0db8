import json

import numpy as np
import pandas as pd
import pytest
from oracles.explaining import deriving_regressor, messy_frame, scores_from

from stagewise import AdaBoostRegressor, GradientBoostingRegressor, LogitBoostClassifier

FRAME, TARGET = messy_frame()


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_json_is_enough_to_score_the_users_own_values(classifier):
    document = strict_json(classifier.to_json())
    assert document["classes"] == classifier.classes_.tolist()
    scores = scores_from(document, FRAME)
    if isinstance(classifier, LogitBoostClassifier) and scores.ndim > 1:
        scores -= scores.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(scores, classifier.decision_function(FRAME), atol=1e-12)


def test_splits_on_every_kind_of_column_and_on_missingness_alone():
    target = TARGET + 5 * FRAME[["size", "serial", "sold", "new"]].isna().sum(axis=1)
    model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.1, min_samples_leaf=3).fit(
        FRAME, target
    )
    assert set(model.trees_to_frame()["feature"]) == {*FRAME.columns, None}
    scores = scores_from(strict_json(model.to_json()), FRAME)
    np.testing.assert_allclose(scores, model.predict(FRAME), atol=1e-12)


def test_the_table_of_a_stump():
    X = pd.DataFrame({"town": ["Oslo"] * 30 + ["Lima"] * 50})
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, l2_regularization=0)
    table = pd.DataFrame(model.fit(X, 8.0 * (X["town"] == "Oslo")).trees_to_frame())
    root, left, right = table.to_dict("records")
    assert (root["feature"], root["left"], root["right"], root["weight"]) == ("town", 1, 2, 80)
    assert table["depth"].tolist() == [0, 1, 1]
    oslo, lima = (left, right) if root["categories"] == ["Oslo"] else (right, left)
    assert (oslo["weight"], oslo["value"], lima["value"]) == pytest.approx((30, 5, -3))


def test_derived_features_are_named_for_their_columns():
    model = deriving_regressor(FRAME, TARGET)
    derived = {entry["name"]: entry["sources"] for entry in strict_json(model.to_json())["derived"]}
    assert derived["weekday(sold)"] == {"sold": 1}
    assert derived["projection(0)"] == pytest.approx({"size": 0.36, "age": 0.64})
    assert derived["statistic(town, floor)[1]"] == {"town": 0.5, "floor": 0.5}
    assert set(model.trees_to_frame()["feature"]) == {*FRAME.columns, *derived, None}


def test_a_median_lists_the_weights_of_its_trees():
    model = AdaBoostRegressor(n_estimators=3).fit(FRAME, TARGET)
    document = strict_json(model.to_json())
    assert document["link"] == "median"
    assert document["tree_weights"] == model.estimator_weights_.tolist()
