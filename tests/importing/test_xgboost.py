import json

import numpy as np
import pytest
import xgboost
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
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

from stagewise import GradientBoostingRanker, import_model
from stagewise.importing import ubjson

SMALL = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}
KINDS = [
    *(("number", {"objective": f"reg:{name}error"}) for name in ("squared", "absolute")),
    ("number", {"objective": "reg:pseudohubererror", "base_score": 0.25}),
    ("number", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    ("number", {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.45, 0.5, 0.55])}),
    *(
        ("positive", {"objective": name})
        for name in ("reg:squaredlogerror", "count:poisson", "reg:gamma", "reg:tweedie")
    ),
    ("positive", {"objective": "survival:cox", "learning_rate": 0.05}),
    ("fraction", {"objective": "binary:logitraw", "base_score": 0.3}),
    ("number", {"booster": "dart", "rate_drop": 0.5}),
    ("number", {"tree_method": "exact", "gamma": 20}),  # which leaves pruned nodes in the file
    ("number", {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0}),
    ("number", {"missing": 0.0}),
    ("number", {"missing": -2}),
    ("pair", {}),
    ("pair", {"multi_strategy": "multi_output_tree"}),
    ("two", {"scale_pos_weight": 3}),
    ("three", {}),
    ("three", {"objective": "multi:softmax"}),
    ("three", {"num_parallel_tree": 2, "subsample": 0.7}),
    ("three", {"multi_strategy": "multi_output_tree"}),
    ("labels", {}),
    ("labels", {"multi_strategy": "multi_output_tree"}),
]


def assert_same_contributions(ours, theirs, X):
    matrix = xgboost.DMatrix(
        X, missing=theirs.missing, enable_categorical=True, feature_types=theirs.feature_types
    )
    expected = theirs.get_booster().predict(matrix, pred_contribs=True)
    assert_close(ours.predict_contributions(X), expected)


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_every_kind_predicts_and_explains_the_same(seed):
    (kind, parameters), (X, signal) = KINDS[seed], numbers(seed)
    estimator = XGBClassifier if kind in ("two", "three", "labels") else XGBRegressor
    theirs = estimator(**SMALL | parameters).fit(X, target(kind, signal))
    ours = import_model(theirs)
    rows = hard_rows(ours, X)
    for table in rows, rows.astype(np.float32):
        assert_same(ours, theirs, table)
    if "multi_strategy" not in parameters:  # which XGBoost cannot explain
        assert_same_contributions(ours, theirs, rows[::5])
    assert ours.n_estimators_ == 6


@pytest.mark.parametrize("missing", [np.nan, 0.0, 1.0])
def test_absent_cells_of_a_sparse_matrix_are_missing(missing):
    X, signal = numbers(0)
    sparse = with_stored_zeros(X)
    theirs = XGBRegressor(**SMALL, missing=missing).fit(sparse, signal)
    ours = import_model(theirs)
    assert_same_contributions(ours, theirs, sparse)
    dense = ours.encode(sparse)
    assert_close(ours.predict(dense), theirs.predict(sparse))
    effects = (ours.partial_dependence(each, 2, [-1, 0, 1])[1] for each in (sparse, dense))
    assert_close(*effects)
    assert_same(ours, theirs, sparse)
    assert_close(ours.predict(sparse.tocsc()), theirs.predict(sparse))
    assert_same(ours, theirs, X)


def test_absent_cells_are_missing_to_intervals_too():
    X, signal = numbers(0)
    sparse = with_stored_zeros(X)
    ours = import_model(XGBRegressor(**SMALL).fit(sparse, signal))
    dense = ours.encode(sparse)
    noise = np.random.default_rng(0).normal(size=len(X)) * (1 + 9 * np.isnan(dense[:, 0]))
    expected = ours.calibrate(dense, signal + noise).predict_interval(dense)
    assert_close(ours.predict_interval(sparse), expected)
    assert_close(ours.calibrate(sparse, signal + noise).predict_interval(dense), expected)


def test_a_ranker():
    X, signal = numbers(0)
    theirs = XGBRanker(**SMALL).fit(X, target("three", signal), qid=np.arange(len(X)) // 20)
    ours = import_model(theirs)
    assert isinstance(ours, GradientBoostingRanker)
    assert_same(ours, theirs, X)


def test_accelerated_failure_times():
    X, signal = numbers(0)
    times = target("positive", signal)
    matrix = xgboost.DMatrix(X, label_lower_bound=times, label_upper_bound=times)
    theirs = xgboost.train({"objective": "survival:aft", "nthread": 1}, matrix, 3)
    assert_close(import_model(theirs).predict(X), theirs.predict(matrix))
    with pytest.raises(ValueError, match="no trees yet"):
        import_model(xgboost.train({}, matrix, 0))


@pytest.mark.parametrize("parameters", [{}, {"max_cat_to_onehot": 9}, {"missing": 0.0}])
@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_categories_match_by_value(parameters, suffix, tmp_path):
    X, signal = frame(0)
    theirs = XGBRegressor(**SMALL | parameters, enable_categorical=True).fit(X, signal)
    ours = import_model(theirs)
    assert_same(ours, theirs, X)
    assert_same_contributions(ours, theirs, X)
    assert ours.feature_names_in_.tolist() == list(X)
    assert_close(ours.predict(X.astype({"town": object, "shop": int})), theirs.predict(X))
    if "missing" not in parameters:  # which is not in the file
        theirs.save_model(path := tmp_path / f"model.{suffix}")
        assert_same(import_model(path), theirs, X)


def test_categories_that_the_file_lacks_are_asked_for(tmp_path):
    X, signal = frame(0)
    X["town"] = X.town.cat.rename_categories({"Lima": "Bogotá"})
    theirs = XGBRegressor(**SMALL, enable_categorical=True).fit(X, signal)
    with pytest.raises(ValueError, match=r"outside ASCII.*X=frame"):
        import_model(theirs)
    assert_same(import_model(theirs, X=X), theirs, X)
    older = json.loads(theirs.get_booster().save_raw("json")) | {"version": [2, 1, 0]}
    for newer in "cats", "iteration_indptr":
        del older["learner"]["gradient_booster"]["model"][newer]
    (path := tmp_path / "older.json").write_text(json.dumps(older))
    with pytest.raises(ValueError, match=r"Before version 3\.1.*X=frame"):
        import_model(path)
    assert_same(import_model(path, X=X), theirs, X)


@pytest.mark.parametrize("missing", [np.nan, -1.0, 41.0])
@pytest.mark.parametrize("seed", range(2))
def test_new_codes_are_not_missing_values(missing, seed):
    X, signal, new = coded(seed)
    theirs = XGBRegressor(**SMALL, feature_types=["c", "q"], missing=missing)
    ours = import_model(theirs.set_params(enable_categorical=True).fit(X, signal))
    assert_same(ours, theirs, new)


def test_only_a_wrapper_stops_at_the_best_iteration(tmp_path):
    X, signal = numbers(0)
    y = target("three", signal)
    theirs = XGBClassifier(learning_rate=1.5, early_stopping_rounds=3, n_jobs=1)
    theirs.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    booster = theirs.get_booster()
    theirs.save_model(tmp_path / "wrapper.ubj")
    booster.save_model(tmp_path / "booster.ubj")
    for source in theirs, tmp_path / "wrapper.ubj":
        assert_same(ours := import_model(source), theirs, X)
        assert ours.n_estimators_ == theirs.best_iteration + 1 < booster.num_boosted_rounds()
    for source in booster, tmp_path / "booster.ubj":
        assert_close(import_model(source).predict_proba(X), booster.inplace_predict(X))


def test_ubjson_holds_what_json_does():
    X, signal = frame(0)
    booster = XGBRegressor(**SMALL, enable_categorical=True).fit(X, signal).get_booster()
    as_float32 = lambda text: float(np.float32(text))  # noqa: E731
    expected = json.loads(booster.save_raw("json"), parse_float=as_float32)
    assert ubjson.loads(booster.save_raw("ubj")) == expected


@pytest.mark.parametrize(
    ("estimator", "kind", "cause"),
    [
        (XGBRegressor(n_estimators=2, booster="gblinear"), "number", "gblinear"),
        (XGBClassifier(**SMALL, objective="binary:hinge"), "two", "binary:hinge"),
        (XGBClassifier(**SMALL, objective="binary:logitraw"), "two", "binary:logitraw"),
        (XGBRegressor(**SMALL, objective="reg:logistic"), "fraction", "Import its get_booster"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(estimator, kind, cause):
    X, signal = numbers(0)
    with pytest.raises(ValueError, match=cause):
        import_model(estimator.fit(X, target(kind, signal)))
