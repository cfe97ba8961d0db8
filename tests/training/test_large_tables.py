"""The automatic fit of large tables, with the thresholds scaled down."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

from stagewise import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from stagewise.training import large_tables
from stagewise.training.problem import Problem

RNG = np.random.default_rng(0)
N_ROWS = 6000
X, NEW_X = RNG.normal(size=(2, N_ROWS, 5))
QUICK = {"random_state": 0, "derived_features": None, "learning_rate": 0.3, "n_iter_no_change": 5}


def signal(rows):
    return 2 * np.sin(2 * rows[:, 0]) + rows[:, 1] * rows[:, 2]


Y, NEW_Y = (signal(rows) + RNG.normal(size=N_ROWS) for rows in (X, NEW_X))


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    scaled = {"FEWEST_ROWS": 2000, "TRIAL_ROWS": 3000, "_SAMPLE_PER_ROOT": 30}
    for name, value in (
        scaled | {"_LEAST_SAMPLE": 0, "_SAMPLE_PER_LEAF": 1, "_FEWEST_INFORMATIVE": 50}
    ).items():
        monkeypatch.setattr(large_tables, name, value)


@pytest.fixture
def rows_fitted(monkeypatch):
    """How many rows each trial, and each run of the fit itself, learns from."""
    in_trials, in_runs, algorithm = [], [], Problem.algorithm

    def record(problem, config, start, held_out, is_scored=False):
        n_rows = problem.training.n_rows - problem.count_validation_rows(held_out[0])
        (in_runs if is_scored else in_trials).append(n_rows)
        return algorithm(problem, config, start, held_out, is_scored)

    monkeypatch.setattr(Problem, "algorithm", record)
    return in_trials, in_runs


def classifier(**parameters):
    return GradientBoostingClassifier(n_models=1, **QUICK | parameters)


def test_trials_take_a_subsample_and_the_rounds_are_fitted_once(rows_fitted):
    model = classifier().fit(X, Y > 0)
    in_trials, in_runs = rows_fitted
    assert len(in_trials) > 1
    assert in_trials == pytest.approx([2700] * len(in_trials), abs=3)
    chosen = model.chosen_parameters_
    assert in_runs == pytest.approx([N_ROWS * (1 - chosen["validation_fraction"])], abs=2)
    assert (chosen["sampling"], chosen["subsample"]) == ("gradient", 0.39)
    again = GradientBoostingClassifier(random_state=0, **chosen).fit(X, Y > 0)
    assert_array_equal(again.predict_proba(NEW_X), model.predict_proba(NEW_X))

    thorough = classifier(subsample=1.0, validation_fraction=0.1).fit(X, Y > 0)
    ours, theirs = (log_loss(NEW_Y > 0, m.predict_proba(NEW_X)) for m in (model, thorough))
    assert ours < 1.04 * theirs


@pytest.mark.parametrize(
    ("y", "metadata", "parameters"),
    [
        (Y > 0, {"time": np.arange(N_ROWS)}, {}),
        (Y > 0, {"groups": np.arange(N_ROWS) % 12}, {}),
        (np.quantile(Y, 0.95) < Y, {}, {}),
        (Y > 0, {}, {"validation_fraction": 0.1}),
    ],
)
def test_rows_that_cannot_be_spared_are_learned_from(rows_fitted, y, metadata, parameters):
    classifier(**parameters).fit(X, y, **metadata)
    assert rows_fitted[1][-1] == N_ROWS


@pytest.mark.parametrize(("share_of_events", "is_refitted"), [(0.02, True), (1.0, False)])
def test_only_events_count_as_validation_rows(rows_fitted, share_of_events, is_refitted):
    y = np.column_stack([np.arange(N_ROWS) < share_of_events * N_ROWS, np.exp(Y / 4)])
    GradientBoostingSurvival(n_models=1, **QUICK).fit(X, y)
    assert (rows_fitted[1][-1] == N_ROWS) == is_refitted


@pytest.mark.parametrize(("cut", "fraction"), [(1.2, 0.05), (0, 0.02)])
def test_large_trees_still_validate_on_enough_of_a_small_class(cut, fraction):
    model = classifier(max_leaf_nodes=65).fit(X, cut < Y)
    assert model.chosen_parameters_["validation_fraction"] == fraction


@pytest.mark.parametrize(
    ("table", "parameters", "subsample"),
    [
        (X, {"subsample": 0.8}, 0.8),
        (X, {"sampling": "uniform"}, 1),
        (X, {"n_estimators": 10, "learning_rate": "auto"}, 1),
        (scipy.sparse.csr_array(X), {}, 1),
    ],
)
def test_sampling_is_left_off_where_it_is_not_wanted(table, parameters, subsample):
    chosen = classifier(**parameters).fit(table, Y > 0).chosen_parameters_
    assert (chosen["sampling"], chosen["subsample"]) == ("uniform", subsample)


def test_large_trees_on_noisy_rows_get_a_larger_sample(monkeypatch):
    monkeypatch.setattr(large_tables, "_SAMPLE_PER_LEAF", 50)
    small, large = (classifier(max_leaf_nodes=n).fit(X, Y > 0).chosen_parameters_ for n in (8, 60))
    assert (small["subsample"], large["subsample"]) == (0.39, 1)


@pytest.mark.parametrize("table", [X, scipy.sparse.csr_array(X)])
def test_a_warm_start_on_few_rows_uses_them_all(table):
    model = classifier(warm_start=True).fit(table, Y > 0)
    chosen = model.fit(NEW_X[:300], NEW_Y[:300] > 0).chosen_parameters_
    assert (chosen["subsample"], chosen["validation_fraction"]) == (1, 0.1)


def test_the_subsample_keeps_rare_classes_weights_text_and_whole_queries():
    labels = np.where(np.arange(N_ROWS) == 77, 2, Y > 0)
    table = pd.DataFrame(X).add_prefix("x").assign(note=np.where(Y > 1, "very high", "not so"))
    model = classifier(text_features=["note"]).fit(table, labels, RNG.integers(1, 3, N_ROWS))
    assert model.score(table, labels) > 0.8
    grades, queries = np.digitize(Y, [0, 2]), np.arange(N_ROWS) // 10
    ranker = GradientBoostingRanker(n_models=1, **QUICK).fit(X, grades, qid=queries)
    assert ranker.score(NEW_X, np.digitize(NEW_Y, [0, 2]), qid=queries) > 0.9


def test_pairwise_trees_are_refused_where_three_columns_interact():
    y = 3 * (X[:, :3] > 0).all(axis=1) + RNG.normal(0, 0.1, N_ROWS)
    model = GradientBoostingRegressor(n_models=1, **QUICK).fit(X, y)
    assert model.chosen_parameters_["max_features_per_path"] is None


def test_a_limit_on_a_path_makes_the_model_additive():
    plain = {"n_estimators": 10, "learning_rate": 0.3, "interaction_cst": "pairwise"}
    model = GradientBoostingRegressor(max_features_per_path=1, **plain).fit(X, Y)
    swapped = np.where([0, 1, 0, 0, 0], NEW_X, X), np.where([0, 1, 0, 0, 0], X, NEW_X)
    sums = (model.predict(a) + model.predict(b) for a, b in ((X, NEW_X), swapped))
    np.testing.assert_allclose(*sums, atol=1e-9)
