"""What may differ between a fit and the warm start that continues it."""

import pickle
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    load,
)
from stagewise.data.batches import Batches
from stagewise.data.checksums import table_checksum
from stagewise.data.training import read_training_set
from stagewise.estimators.arguments import checksums_of
from stagewise.runtime.shard import Shard

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 3))
Y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 1]
regressor = partial(
    GradientBoostingRegressor, n_estimators=5, learning_rate=0.1, warm_start=True, random_state=0
)


@pytest.fixture(params=["in memory", "file", "pickle"])
def carried(request, tmp_path):
    def carry(model):
        if request.param == "file":
            model.save(tmp_path / "model")
            return load(tmp_path / "model")
        return pickle.loads(pickle.dumps(model)) if request.param == "pickle" else model

    return carry


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"monotonic_cst": {0: 1}}),
        ({"monotonic_cst": {1: 1}}, {"monotonic_cst": {1: -1}}),
        ({}, {"interaction_cst": "pairwise"}),
        ({"interaction_cst": "pairwise"}, {"interaction_cst": "no_interactions"}),
        ({"interaction_cst": [[1, 2]]}, {"interaction_cst": [[0, 1]]}),
        ({"derived_features": ["components"], "max_depth": 1}, {"interaction_cst": "pairwise"}),
        ({"derived_features": ["components"], "max_depth": 1}, {"monotonic_cst": {2: 1}}),
        ({}, {"loss": "absolute_error"}),
        ({"loss": "quantile"}, {"quantile": 0.9}),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, {"quantile": np.array([0.2, 0.9])}),
        ({"loss": "huber"}, {"alpha": 0.5}),
        ({"loss": "tweedie"}, {"tweedie_power": 1.2}),
        ({}, {"categorical_features": [0]}),
    ],
)
def test_a_promise_that_the_old_rounds_break_is_refused_by_name(before, after, carried):
    model = regressor(**before).fit(X, Y + 20)
    expected = model.predict(X)
    model = carried(model.set_params(n_estimators=9, **after))
    with pytest.raises(ValueError, match=f"warm_start.* {next(iter(after))} "):
        model.fit(X, Y + 20)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"monotonic_cst": {0: 1, 1: -1}}, {"monotonic_cst": [1, 0, 0]}),
        ({"interaction_cst": "no_interactions"}, {"interaction_cst": [[0, 1]]}),
        ({"max_depth": 2}, {"interaction_cst": "pairwise", "max_depth": 5}),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, {"quantile": (0.1, 0.9), "alpha": 0.5}),
    ],
)
def test_a_promise_that_the_old_rounds_keep_is_accepted(before, after, carried):
    model = carried(regressor(**before).fit(X, Y).set_params(n_estimators=9, **after))
    assert model.fit(X, Y).n_estimators_ == 9


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("interactions", [None, "pairwise", [["a", "b", "shop", "town"]]])
def test_a_constrained_fit_can_always_be_continued(loss, interactions):
    frame = pd.DataFrame(X, columns=list("abc")).mask(np.abs(X) < 0.1)
    frame["shop"], frame["town"] = (frame.index % 50).astype(str), (frame.index % 21).astype(str)
    frame["day"] = pd.date_range("2020-01-01", periods=len(X))
    derived = ["calendar", "category_statistics", "components", "pairs"]
    settings = {"monotonic_cst": {"c": -1}, "interaction_cst": interactions, "n_models": 2}
    make = partial(regressor, loss, derived_features=derived, **settings)
    resumed = make().fit(frame, Y).set_params(n_estimators=9).fit(frame, Y)
    assert_array_equal(resumed.predict(frame), make(n_estimators=9).fit(frame, Y).predict(frame))


def test_a_checkpoint_remembers_its_loss(tmp_path):
    regressor("quantile", checkpoint=tmp_path / "model", checkpoint_seconds=0).fit(X, Y)
    with pytest.raises(ValueError, match=r"quantile from 0\.5 to 0\.9"):
        load(tmp_path / "model").set_params(quantile=0.9).fit(X, Y)


def test_the_other_estimators_keep_their_objectives_too():
    grades, queries = np.digitize(Y, [0, 1]), {"qid": np.arange(len(Y)) // 10}
    for kind, change, arguments in (
        (AdaBoostClassifier, {"algorithm": "gentle"}, {}),
        (AdaBoostRegressor, {"loss": "square"}, {}),
        (GradientBoostingRanker, {"ndcg_at": 3}, queries),
    ):
        model = kind(n_estimators=2, warm_start=True, random_state=0).fit(X, grades, **arguments)
        with pytest.raises(ValueError, match=f"cannot change {next(iter(change))}"):
            model.set_params(**change).fit(X, grades, **arguments)


def batches(table, bounds):
    loaders = [partial(table.__getitem__, slice(*ends)) for ends in pairwise(bounds)]
    return Batches(loaders, Shard.whole(*np.diff(bounds)))


LABELS = np.arange(400) % 2
FIRST, SECOND = RANDOM.normal(size=(2, 400, 2)) + 10 * np.eye(2)[:, None] * LABELS[:, None]


@pytest.mark.parametrize(
    "form", [np.asarray, scipy.sparse.csc_array, partial(batches, bounds=[0, 90, 400])]
)
def test_new_features_with_the_same_labels_are_learned(form):
    model = GradientBoostingClassifier(warm_start=True, random_state=0).fit(form(FIRST), LABELS)
    assert model.fit(form(SECOND), LABELS).score(SECOND, LABELS) > 0.9


def test_new_validation_features_begin_early_stopping_afresh():
    model = regressor(early_stopping=True).fit(X, Y, X_val=X[:99], y_val=Y[:99])
    model.set_params(n_estimators=9).fit(X, Y, X_val=X[:99] + 0.5, y_val=Y[:99])
    assert np.isnan(model.history_["validation_loss"]).tolist() == [True] * 5 + [False] * 4


def with_checksum_of_format_1(model, X, y):
    rows = read_training_set(X, y, classify=True)
    model.model_ = replace(model.model_, rows_checksum=checksums_of(model, rows)[1])
    return model


def test_a_format_1_checkpoint_resumes_and_a_finished_model_learns_new_features():
    make = partial(GradientBoostingClassifier, early_stopping=True, warm_start=True, random_state=0)
    partway = with_checksum_of_format_1(make(n_estimators=3).fit(X, Y > 0), X, Y > 0)
    resumed, whole = partway.set_params(n_estimators=9), make(n_estimators=9)
    assert_array_equal(*(m.fit(X, Y > 0).history_["validation_loss"] for m in (resumed, whole)))
    noisy = LABELS ^ (np.arange(400) % 19 == 0)
    model = with_checksum_of_format_1(make(n_estimators=500).fit(FIRST, noisy), FIRST, noisy)
    assert model.fit(SECOND, noisy).score(SECOND, LABELS) > 0.9


@pytest.mark.parametrize("n_rows", [300, 50_000])
def test_a_tables_checksum_goes_by_its_values_alone(n_rows):
    def checksum(table):
        rows = read_training_set(table, np.zeros(n_rows), classify=False)
        return table_checksum(rows.table, 3, 0)

    cells = np.random.default_rng(1).integers(-1, 3, (n_rows, 3)).astype(np.float64)
    cells[::7, 1] = np.nan
    forms = [
        np.asfortranarray(cells, np.float32),
        np.where(np.isnan(cells), -np.nan, np.where(cells == 0, -0.0, cells)),
        pd.DataFrame(cells).astype({0: np.int8}),
        scipy.sparse.csr_array(cells),
        scipy.sparse.csc_array(cells),
        batches(cells, [0, 1, 1, 77, n_rows]),
    ]
    assert set(map(checksum, forms)) == {checksum(cells)}
    last_changed = np.vstack([cells[:-1], [9, 9, 9]])
    assert len(set(map(checksum, [cells, cells[::-1], cells[:, ::-1], last_changed]))) == 4
