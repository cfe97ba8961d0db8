"""The warning that one column alone predicts the target, and the one about new categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets

from stagewise import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    load,
)
from stagewise.model.file import ModelFileError, dumps, loads
from stagewise.model.fitted import Model

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG, N = np.random.default_rng(0), 1000
X = RNG.normal(size=N)
VALUES = X + RNG.normal(size=N)
LABELS, IS_RARE, IS_FLIPPED = VALUES > 0, VALUES > 2.7, np.arange(N) % 100 == 0
MANY = np.arange(N) % 20
NOISE, IDS = RNG.random(N), np.char.add("id", RNG.permutation(N).astype(str))


def fit(X, y, **arguments):
    is_numeric = np.asarray(y).dtype.kind == "f"
    kind = GradientBoostingRegressor if is_numeric else GradientBoostingClassifier
    model = kind(n_estimators=10, n_models=1, random_state=0, n_jobs=1)
    return model.fit(X, y, **arguments)


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (LABELS + NOISE, LABELS),
        ((LABELS ^ IS_FLIPPED) + NOISE, LABELS),
        (IS_RARE + NOISE / 2, IS_RARE),
        (np.where(LABELS, "left", np.where(NOISE > 0.5, "new", "old")), LABELS),
        (np.where(IS_RARE, NOISE, np.nan), IS_RARE),
        (np.where(LABELS, IDS, None), LABELS),
        (pd.to_datetime(np.where(LABELS, NOISE * 1e9, np.nan), unit="s"), LABELS),
        (MANY * 7 % 20, MANY),
        (np.exp(VALUES) * (1 + NOISE / 20), VALUES),
        (VALUES, np.exp(5 * VALUES)),
        (IS_RARE, IS_RARE * (1 + NOISE)),
    ],
)
def test_a_leak_is_named(column, y):
    with pytest.warns(UserWarning, match="The column 'after' alone predicts") as caught:
        fit(pd.DataFrame({"x": X, "after": column}), y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("column", [NOISE < 0.7, np.exp(VALUES)])
def test_an_event_or_its_time_is_a_leak(column):
    model = GradientBoostingSurvival(n_estimators=10, n_models=1, random_state=0, n_jobs=1)
    with pytest.warns(UserWarning, match="The column 'x1' alone predicts"):
        model.fit(np.column_stack([X, column]), np.column_stack([NOISE < 0.7, np.exp(VALUES)]))


def test_each_of_two_leaks_in_a_sparse_table_is_named():
    table = scipy.sparse.csr_array(np.column_stack([LABELS * NOISE, X, ~LABELS * NOISE]))
    with pytest.warns(UserWarning, match="Each of the columns"):
        assert set(fit(table, LABELS).model_.leaks) == {0, 2}


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (IDS, LABELS),
        (np.sort(IDS), np.sort(LABELS)),
        (RNG.permutation(N), VALUES),
        (NOISE, IS_RARE),
        (NOISE, np.arange(N) < 2),
        (LABELS ^ (NOISE < 0.05), LABELS),
        (VALUES + NOISE, VALUES),
    ],
)
def test_ids_rare_classes_and_strong_columns_are_no_leaks(column, y):
    assert not fit(pd.DataFrame({"x": X, "other": column}), y).model_.leaks


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_easy_tables_have_no_leak(name):
    assert not fit(*getattr(datasets, f"load_{name}")(return_X_y=True)).model_.leaks


def test_a_column_that_only_tells_groups_apart_is_no_leak():
    people = RNG.integers(0, 50, N)
    frame = pd.DataFrame({"height": NOISE[people], "x": X})
    assert not fit(frame, LABELS[people], groups=people).model_.leaks


def test_the_plain_algorithm_does_not_look():
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1)
    assert not model.fit(VALUES[:, None], VALUES).model_.leaks


def test_a_loaded_model_reports_its_leak(tmp_path):
    from stagewise.report import html_report

    frame = pd.DataFrame({"<after>": LABELS})
    with pytest.warns(UserWarning):
        fit(frame, LABELS).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert "column &#x27;&lt;after&gt;&#x27; alone" in html_report(model, frame[:50], LABELS[:50])
    header, arrays = loads(dumps(*model.model_.to_state()))
    with pytest.raises(ModelFileError, match="columns that it does not have"):
        Model.from_state(header | {"leaks": [1]}, arrays)


def test_new_groups_may_bring_new_ids_but_not_other_new_categories():
    people = RNG.integers(0, 50, N)
    frame = pd.DataFrame({"person": IDS[people], "visit": IDS[2 * people + (X > 0)], "plan": MANY})
    frame = frame.astype(str)
    y = VALUES[people] + X + MANY % 2
    model = GradientBoostingRegressor(n_estimators=20, learning_rate=0.3, max_features=0.3)
    model = pickle.loads(
        pickle.dumps(model.set_params(random_state=0).fit(frame, y, groups=people))
    )
    assert model.feature_importances_.all()
    model.predict(frame.assign(person="new", visit="new"))
    with pytest.warns(UserWarning, match="'plan'.* categories that no training row had"):
        model.predict(frame.assign(plan="new"))
