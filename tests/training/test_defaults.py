"""What `n_estimators="auto"` promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import trees
from oracles.backends import splitter_of
from scipy.special import softmax
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import average_precision_score, log_loss

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, load
from stagewise.data.training import read_training_set
from stagewise.model.trees import take_apart
from stagewise.training import first_guess

X, Y = make_friedman1(2_600, 6, noise=1.0, random_state=0)
TRAIN, TEST = slice(600), slice(600, None)


@pytest.fixture(scope="module")
def fitted():
    return GradientBoostingRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])


def test_defaults_beat_a_plain_booster(fitted):
    plain = HistGradientBoostingRegressor().fit(X[TRAIN], Y[TRAIN])
    assert 1 - fitted.score(X[TEST], Y[TEST]) < 0.9 * (1 - plain.score(X[TEST], Y[TEST]))


def test_the_chosen_parameters_give_the_same_model(fitted):
    again = GradientBoostingRegressor(**fitted.chosen_parameters_, random_state=0)
    assert_array_equal(again.fit(X[TRAIN], Y[TRAIN]).predict(X), fitted.predict(X))


def test_a_value_that_the_user_sets_wins():
    given = {"learning_rate": 0.4, "max_leaf_nodes": 3, "n_models": 2, "rows_per_threshold": None}
    model = GradientBoostingRegressor(**given, derived_features=None).fit(X[TRAIN], Y[TRAIN])
    assert given.items() <= model.chosen_parameters_.items()
    forest = model.model_.forest
    assert (forest.trees_per_round, np.diff(forest.tree_starts).max()) == (2, 5)
    assert not model.model_.derived.n_features


def test_a_whole_number_of_rounds_is_the_plain_algorithm():
    chosen = (
        GradientBoostingRegressor(n_estimators=3, learning_rate=0.1).fit(X, Y).chosen_parameters_
    )
    plain = {"n_models": 1, "derived_features": (), "max_features": 1, "clip_targets": False}
    assert plain.items() <= chosen.items()


def test_a_ensemble_is_the_mean_of_boosters_that_each_leave_out_a_fold():
    table, y = np.round(X[TRAIN], 1), Y[TRAIN]  # few values, so that every fold has the same bins
    settings = {"n_estimators": 1, "max_leaf_nodes": 6, "learning_rate": 1.0, "random_state": 0}
    ensemble = GradientBoostingRegressor(n_models=3, **settings).fit(table, y)
    folds = splitter_of(read_training_set(table, y, classify=False)).folds(3, ensemble.model_.seed)
    boosters = [
        GradientBoostingRegressor(**settings).fit(table[folds != fold], y[folds != fold])
        for fold in range(3)
    ]
    expected = np.mean([booster.predict(table) for booster in boosters], axis=0)
    assert_allclose(ensemble.predict(table), expected, rtol=1e-6)


def test_a_vector_leaf_takes_a_newton_step_for_every_class():
    y, weights = np.digitize(Y, [10, 14, 18]), np.resize([0.5, 1, 2], len(Y))
    settings = {"n_estimators": 4, "learning_rate": 0.3, "l2_regularization": 2.0}
    model = GradientBoostingClassifier(vector_leaves=True, **settings).fit(X, y, weights)
    scores = np.tile(model.model_.forest.baseline, (len(y), 1))
    for tree in take_apart(model.model_.forest):
        p = softmax(scores, axis=1)
        for node, rows in zip(tree.nodes, trees.rows_of_nodes(tree, X), strict=True):
            if node["feature"] < 0:
                hessians = weights[rows] @ (p * (1 - p))[rows] * 4 / 3 + 2
                scores[rows] += 0.3 * (weights[rows] @ (np.eye(4)[y] - p)[rows]) / hessians
    assert model.model_.forest.n_trees == 4
    assert_allclose(model.decision_function(X), scores, atol=1e-5)


def test_many_classes_are_learned():
    digits, y = load_digits(return_X_y=True)
    model = GradientBoostingClassifier(random_state=0).fit(digits[::3], y[::3])
    assert model.score(digits[1::3], y[1::3]) > 0.94


def test_pure_noise_is_not_learned():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X).add_prefix("x").assign(id=rng.integers(0, 300, len(X)).astype(str))
    y = rng.random(len(X)) < 0.3
    model = GradientBoostingClassifier(random_state=0).fit(frame[TRAIN], y[TRAIN])
    constant = log_loss(y[TEST], np.full(len(y[TEST]), y[TRAIN].mean()))
    assert log_loss(y[TEST], model.predict_proba(frame[TEST])) < 1.01 * constant


def test_rare_positives_are_found():
    y = (X[:, 0] > 0.9) & (X[:, 1] > 0.9)
    ours, plain = (
        kind(random_state=0).fit(X[:1_500], y[:1_500]).predict_proba(X[1_500:])[:, 1]
        for kind in (GradientBoostingClassifier, HistGradientBoostingClassifier)
    )
    assert log_loss(y[1_500:], ours) < log_loss(y[1_500:], plain)
    assert average_precision_score(y[1_500:], ours) > 50 * y.mean()


def test_a_large_table_is_refitted_on_all_its_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(first_guess, "_MOST_ROWS_FOR_FOLDS", 100)
    model = GradientBoostingRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])
    assert model.chosen_parameters_["n_models"] == 1
    assert model.n_estimators_ == model.history_["validation_loss"].argmin() + 1
    forest = model.model_.forest
    assert_array_equal(forest.nodes["weight"][forest.tree_starts[:-1]], 600)
    model.save(tmp_path / "model")
    resumed = load(tmp_path / "model").set_params(warm_start=True).fit(X[TRAIN], Y[TRAIN])
    assert_array_equal(resumed.predict(X), model.predict(X))


def test_heavy_tails_and_rare_amounts_are_not_clipped():
    rng = np.random.default_rng(0)
    for y in (rng.lognormal(0, 2.5, 600), np.where(np.arange(600) < 2, 1e9, 0.0)):
        model = GradientBoostingRegressor(n_estimators=1, learning_rate=0.1, clip_targets=True).fit(
            X[TRAIN], y
        )
        assert model.model_.forest.baseline == pytest.approx(y.mean())


def test_a_share_too_small_to_hold_a_row_still_fits():
    model = GradientBoostingRegressor(validation_fraction=0.001).fit(X[:100], Y[:100])
    assert model.score(X[TEST], Y[TEST]) > 0.5
    assert model.n_estimators_ == 100


@pytest.mark.parametrize(
    "settings",
    [{}, {"n_models": 1}, {"early_stopping": False}, {"early_stopping": True, "n_estimators": 900}],
    ids=["ensemble", "refit", "unwatched", "whole"],
)
def test_a_warm_start_on_other_rows_keeps_its_rounds_and_learns_them(settings, tmp_path):
    model = GradientBoostingRegressor(**settings, learning_rate=0.3, random_state=0)
    before = model.fit(X[:200], Y[:200]).predict(X)
    n_rounds, changed = model.n_estimators_, 10 * Y + 100 * X[:, 5]
    model.set_params(warm_start=True).fit(X[200:600], changed[200:600])
    assert model.score(X[TEST], changed[TEST]) > 0.7
    assert_allclose(list(model.staged_predict(X))[n_rounds - 1], before)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model").fit(X[200:600], changed[200:600])
    assert_array_equal(again.predict(X), model.predict(X))


def test_one_far_target_among_the_validation_rows_does_not_end_the_fit():
    y_val = np.append(1e7, Y[601:900])
    model = GradientBoostingRegressor(random_state=0)
    model.fit(X[:300], Y[:300], X_val=X[600:900], y_val=y_val)
    assert model.score(X[TEST], Y[TEST]) > 0.75


@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "gamma"])
def test_clipping_saves_any_loss_from_one_far_target(loss):
    model = GradientBoostingRegressor(loss, clip_targets=True, random_state=0)
    model.fit(X[:300], np.append(1e7, Y[1:300] + 5))
    assert model.score(X[TEST], Y[TEST] + 5) > 0.75


def test_clipping_leaves_counts_that_their_exposure_explains():
    counts, exposures = np.round(Y[TRAIN]), np.ones(600)
    counts[0], exposures[:2] = 1e7, (1e6, 1e-6)
    model = GradientBoostingRegressor(
        "poisson", n_estimators=1, learning_rate=0.1, clip_targets=True
    )
    model.fit(X[TRAIN], counts, offset=np.log(exposures))
    assert np.exp(model.model_.forest.baseline) == pytest.approx(counts.sum() / exposures.sum())


@pytest.mark.parametrize("argument", ["groups", "time"])
def test_a_giant_group_is_learned_from(argument):
    model = GradientBoostingRegressor(random_state=0)
    model.fit(X[:300], Y[:300], **{argument: np.arange(300) > 2})
    assert model.score(X[TEST], Y[TEST]) > 0.7


def test_one_enormous_weight_does_not_hide_what_categories_tell():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 200, len(X)), rng.normal(size=200)
    frame, y = pd.DataFrame({"shop": codes.astype(str), "x": X[:, 0]}), effects[codes] + X[:, 0]
    weights = np.append(1e6, np.ones(1_199))
    model = GradientBoostingRegressor(random_state=0).fit(frame[:1_200], y[:1_200], weights)
    assert model.score(frame[1_200:], y[1_200:]) > 0.8


@pytest.mark.parametrize("change", [{"derived_features": ["pairs"]}, {"n_models": 2}])
def test_a_warm_start_cannot_change_what_the_trees_are_built_on(change):
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=f"cannot change {next(iter(change))}"):
        model.set_params(n_estimators=4, **change).fit(X, Y)


def test_a_class_of_zero_weight_is_left_out_of_the_validation_rows_too():
    y = np.digitize(Y, [10, 18])
    settings = {
        "n_estimators": 3,
        "learning_rate": 0.1,
        "early_stopping": True,
        "class_weight": {0: 0, 1: 2},
    }
    with_it, without_it = (
        GradientBoostingClassifier(**settings).fit(X, y, X_val=X[rows], y_val=y[rows])
        for rows in (y >= 0, y > 0)
    )
    assert_array_equal(with_it.history_["validation_loss"], without_it.history_["validation_loss"])


def test_a_warm_start_on_more_rows_does_not_learn_from_statistics_of_their_targets():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 200, len(X)), rng.normal(size=200)
    frame, y = pd.DataFrame({"shop": codes.astype(str)}), effects[codes] + rng.normal(size=len(X))
    model = GradientBoostingRegressor(warm_start=True, random_state=0).fit(frame[:800], y[:800])
    n_rounds = model.n_estimators_
    nodes = pd.DataFrame(model.fit(frame[:900], y[:900]).trees_to_frame()).dropna(subset="feature")
    assert_array_equal(nodes.feature.str.startswith("statistic(shop)"), nodes["round"] < n_rounds)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_targets_whose_squares_leave_float64_are_refused(scale):
    with pytest.raises(ValueError, match="y spans about"):
        GradientBoostingRegressor().fit(X[TRAIN], Y[TRAIN] * scale)
