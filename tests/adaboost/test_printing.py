"""A printed weak learner is its rule, in the user's names and values."""

import numpy as np
import pandas as pd
import pytest

from stagewise import AdaBoostClassifier, AdaBoostRegressor

DAYS = pd.to_datetime(["2024-01-01", "2024-01-03"])


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        ([20.0, 41.0], "it <= 30.5"),
        (DAYS, "it <= 2024-01-02"),
    ],
)
def test_a_stump_shows_its_condition_and_both_answers(values, condition):
    X = pd.DataFrame({"it": values}).iloc[[0] * 4 + [1] * 6]
    stump = AdaBoostClassifier().fit(X, ["no"] * 4 + ["yes"] * 6).estimators_[0]
    assert str(stump) == f"if {condition}: 'no'\nelse: 'yes'"


def test_categories_are_listed_by_name():
    X = pd.DataFrame({"size": ["S"] * 4 + ["L"] * 6})
    stump = AdaBoostClassifier().fit(X, X["size"] == "L")[0]
    assert str(stump) == "if size in {'L'} or missing: True\nelse: False"


def test_the_rule_says_where_missing_values_go():
    X = pd.DataFrame({"age": [1.0, np.nan, 3.0] * 4})
    stump = AdaBoostClassifier().fit(X, [0, 0, 1] * 4)[0]
    assert str(stump) == "if age <= 2 or missing: 0\nelse: 1"
    stump = AdaBoostClassifier().fit(X, [0, 1, 0] * 4)[0]
    assert str(stump) == "if age is not missing: 0\nelse: 1"


def test_a_deeper_tree_is_indented():
    X = pd.DataFrame({"a": [0.0, 1, 1] * 30, "b": [0.0, 0, 1] * 30})
    tree = AdaBoostRegressor(random_state=0).fit(X, [0.0, 10, 11.5] * 30)[0]
    assert str(tree).replace(" or missing", "").splitlines() == [
        "if a <= 0.5: 0",
        "else:",
        "    if b <= 0.5: 10",
        "    else: 11.5",
    ]
