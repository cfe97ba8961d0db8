import lightgbm
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from oracles.importing import (
    assert_close,
    assert_same,
    coded,
    frame,
    hard_rows,
    numbers,
    target,
    with_stored_zeros,
)

from stagewise import GradientBoostingRanker, import_model

SMALL = {"n_estimators": 6, "num_leaves": 12, "min_child_samples": 5, "min_data_per_group": 5}
SMALL |= {"n_jobs": 1, "verbose": -1}
KINDS = [
    *(("number", {"objective": name}) for name in ("l2", "l1", "huber", "fair", "mape")),
    ("number", {"objective": "quantile", "alpha": 0.8}),
    *(("positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")),
    ("number", {"boosting_type": "dart", "skip_drop": 0, "drop_rate": 0.5}),
    ("number", {"zero_as_missing": True}),
    ("number", {"use_missing": False}),
    ("number", {"objective": lambda y, scores: (scores - y, np.ones(len(y)))}),
    ("two", {}),
    ("two", {"sigmoid": 0.7}),
    ("two", {"objective": "cross_entropy"}),
    ("two", {"objective": "multiclass", "num_class": 2}),
    ("three", {"class_weight": "balanced"}),
    ("three", {"zero_as_missing": True}),
]


def assert_same_contributions(ours, theirs, X):
    values = ours.predict_contributions(X)
    assert_close(values.reshape(len(values), -1), theirs.predict(X, pred_contrib=True))


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_every_kind_predicts_and_explains_the_same(seed):
    (kind, parameters), (X, signal) = KINDS[seed], numbers(seed)
    estimator = LGBMClassifier if kind in ("two", "three") else LGBMRegressor
    theirs = estimator(**SMALL | parameters).fit(X, target(kind, signal))
    ours = import_model(theirs)
    rows = hard_rows(ours, X)
    for table in rows, rows.astype(np.float32), with_stored_zeros(X):
        assert_same(ours, theirs, table)
    assert_same_contributions(ours, theirs, rows[::5])
    assert_close(ours.predict_contributions(with_stored_zeros(X)), ours.predict_contributions(X))
    assert not hasattr(ours, "feature_names_in_")


def test_a_random_forest_is_averaged():
    X, signal = numbers(0)
    theirs = LGBMClassifier(**SMALL, boosting_type="rf", subsample=0.6, subsample_freq=1)
    theirs.fit(X, target("three", signal))
    assert_same(import_model(theirs), theirs, X)


def test_a_ranker():
    X, signal = numbers(0)
    theirs = LGBMRanker(**SMALL).fit(X, target("three", signal), group=[20] * 20)
    ours = import_model(theirs)
    assert isinstance(ours, GradientBoostingRanker)
    assert_same(ours, theirs, X)


def test_trees_of_one_leaf():
    X, signal = numbers(0)
    theirs = LGBMRegressor(**SMALL, min_split_gain=1e9).fit(X, signal + 3)
    assert_same_contributions(import_model(theirs), theirs, X)


def test_categories_match_by_value_and_names_by_their_spaces(tmp_path):
    X, signal = frame(0)
    labels = np.array(["low", "middle", "high"])[target("three", signal)]
    theirs = LGBMClassifier(**SMALL).fit(X, labels)
    ours, new = import_model(theirs), X.copy()
    new["town"] = pd.Categorical(X.town.astype(object).replace("Bern", "Quito"))
    new["shop"] = X.shop.cat.reorder_categories([2, 10, 20, 35])
    assert_same(ours, theirs, new)
    assert_same_contributions(ours, theirs, new)
    plain = new.astype({"town": object, "shop": int}).iloc[:, ::-1]
    assert_close(ours.predict_proba(plain), theirs.predict_proba(new))
    assert_close(ours.predict_proba(plain.iloc[0].to_dict()), theirs.predict_proba(new[:1]))
    theirs.booster_.save_model(tmp_path / "model.txt")
    from_file = import_model(tmp_path / "model.txt")
    assert_close(from_file.predict_proba(new), theirs.predict_proba(new))
    assert from_file.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_ordered_categories_are_found_or_asked_for(zero_as_missing):
    X, signal = frame(1)
    X["town"] = X.town.cat.as_ordered()
    theirs = LGBMRegressor(**SMALL, zero_as_missing=zero_as_missing).fit(X, signal)
    assert_same(import_model(theirs), theirs, X)
    X["age"] = (X.age > 40).astype(int)  # which the file cannot tell from the codes of `town`
    theirs.fit(X, signal + X.age)
    with pytest.raises(ValueError, match=r"which columns its pandas categories.*X=frame"):
        import_model(theirs)
    assert_same(import_model(theirs, X=X[:1]), theirs, X)
    with pytest.raises(ValueError, match="in their training order"):
        import_model(theirs, X=X.iloc[:, ::-1])


def test_categories_that_are_numbers_are_not_given_to_a_column_that_only_looks_right():
    X, signal = frame(0)
    X["town"] = X.town.cat.codes % 4
    theirs = LGBMRegressor(**SMALL).fit(X, signal, categorical_feature=["town"])
    with pytest.raises(ValueError, match="X=frame"):
        import_model(theirs)
    assert_same(import_model(theirs, X=X), theirs, X)


@pytest.mark.filterwarnings("ignore:.*categorical_feature")
@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_columns_of_codes(zero_as_missing):
    X, signal, new = coded(0)
    theirs = LGBMRegressor(**SMALL, zero_as_missing=zero_as_missing)
    ours = import_model(theirs.fit(X, signal, categorical_feature=[0]))
    assert_same(ours, theirs, new)
    assert_same_contributions(ours, theirs, new)
    with pytest.raises(ValueError, match="codes of categories"):
        ours.predict([["Oslo", 1.0]])


def test_a_booster_stops_at_its_best_iteration():
    X, signal = numbers(0)
    theirs = lightgbm.train(
        {"learning_rate": 0.9, "verbose": -1, "num_threads": 1, "early_stopping_round": 3},
        lightgbm.Dataset(X[:300], signal[:300]),
        valid_sets=[lightgbm.Dataset(X[300:], signal[300:])],
        keep_training_booster=True,
    )
    ours = import_model(theirs)
    assert ours.n_estimators_ == theirs.best_iteration < theirs.current_iteration()
    assert_close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("estimator", "kind", "cause"),
    [
        (LGBMRegressor(**SMALL, linear_tree=True), "number", "linear_tree"),
        (LGBMRegressor(**SMALL, reg_sqrt=True), "number", "reg_sqrt"),
        (LGBMRegressor(**SMALL, objective="xentlambda"), "fraction", "cross_entropy_lambda"),
        (LGBMRegressor(**SMALL, objective="xentropy"), "fraction", "Import its booster_"),
        (LGBMClassifier(**SMALL, objective="ova"), "three", "multiclassova"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(estimator, kind, cause):
    X, signal = numbers(0)
    with pytest.raises(ValueError, match=cause):
        import_model(estimator.fit(X, target(kind, signal)))
