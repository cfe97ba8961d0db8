"""What fitted models make of orders, zones, free text, new categories and very wide frames."""

import cProfile
import datetime as dt
import pickle
import pstats
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import stagewise as sw
from stagewise.data.batches import Batches
from stagewise.data.free_text import is_free_text
from stagewise.runtime.shard import Shard

each_library = pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas], ids=["pandas", "polars", "arrow"]
)


def regressor(**parameters):
    plain = {"n_estimators": 30, "learning_rate": 0.5, "random_state": 0}
    return sw.GradientBoostingRegressor(**plain | parameters)


def in_batches(frame):
    parts = frame[:100], frame[100:]
    return Batches([part.copy for part in parts], Shard.whole(*map(len, parts)))


def test_calendar_features_follow_the_columns_clock_through_daylight_saving():
    times = pd.Series(pd.date_range("2024-01-01", periods=8784, freq="h", tz="America/New_York"))
    y = times.dt.hour == 9
    model = regressor(derived_features=["calendar"]).fit({"t": times}, y)
    later = pd.Series(pd.date_range("2031-01-01", periods=8760, freq="h", tz=times.dt.tz))
    for same in (later, later.dt.tz_convert("UTC"), later.dt.tz_localize(None), later.astype(str)):
        assert_allclose(model.predict({"t": same}), later.dt.hour == 9, atol=1e-3)
    assert model.predict({"t": "2031-07-01T13:00Z"}) == pytest.approx(1, abs=1e-3)


SIZES = ["tiny", "small", "medium", "large", "huge"]
RANKS = np.tile([0, 1, 3, 4, 4], 100)
ORDERED = pd.DataFrame({"size": pd.Categorical.from_codes(RANKS, SIZES, ordered=True)})


@pytest.mark.parametrize(
    "X",
    [
        ORDERED,
        pa.Table.from_pandas(ORDERED),
        pl.DataFrame({"size": ORDERED["size"].tolist()}, {"size": pl.Enum(SIZES)}),
        in_batches(ORDERED),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordered_category_can_be_monotone(X, sign):
    y = sign * np.array([0, 6, 0, 2, 9.0])[RANKS]
    model = pickle.loads(pickle.dumps(regressor(monotonic_cst={"size": sign}).fit(X, y)))
    predicted = sign * model.predict({"size": SIZES})
    assert (np.diff(predicted) >= 0).all()
    assert_allclose(predicted[[0, 1, 3, 4]], [0, 4, 4, 9], atol=0.5)
    assert [sign * model.predict({"size": size})[0] for size in SIZES] == predicted.tolist()
    assert model.predict({"size": "new"}) == model.predict({"size": None})
    assert model.partial_dependence(ORDERED, "size")[0].tolist() == [*SIZES[:2], *SIZES[3:]]


def test_constraints_take_integer_labels():
    X = pd.DataFrame({2021: np.zeros(200), 2022: np.arange(200.0)})
    model = regressor(monotonic_cst={2022: -1}).fit(X, X[2022])
    assert np.ptp(model.predict(X)) == 0


@pytest.mark.parametrize(
    "labels",
    [[True, False], [3, 7], [b"a", b"b"], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]],
)
def test_labels_in_an_object_column_are_scored(labels):
    X, y = np.arange(100.0)[:, None] % 2, pd.Series(labels * 50, dtype=object)
    model = sw.GradientBoostingClassifier(n_estimators=2).fit(X, y)
    assert model.score(X, y) == model.score(X, y.astype(str)) == 1
    assert list(model.staged_score(X, y[::-1])) == [0, 0]
    assert model.score(X[:2], y[[0, 0]], [3, 1]) == 0.75


def test_labels_of_another_kind_are_not_scored_as_wrong():
    X = np.arange(100.0)[:, None] % 2
    with pytest.raises(ValueError, match=r"y cannot be used.* numbers"):
        sw.GradientBoostingClassifier(n_estimators=2).fit(X, ["a", "b"] * 50).score(X, [0, 1] * 50)


@each_library
def test_a_warning_when_most_values_of_a_used_column_are_unexpectedly_new(form):
    X = pd.DataFrame({"used": list("abcd") * 100, "idle": "a"})
    model = regressor().fit(form(X), X["used"] == "a")
    with pytest.warns(UserWarning, match="Column 'used' of X has 400 of its 400 values .* 'A'"):
        model.predict(form(X.assign(used=X["used"].str.upper())))
    ids = pd.DataFrame({"id": ["a"] * 100 + [f"id{number}" for number in range(300)]})
    with warnings.catch_warnings(action="error"):
        model.predict(form(X.assign(idle="A")))
        model.predict(form(X.assign(used=["A", "b", None, None] * 100)))
        regressor().fit(ids, ids["id"] == "a").predict(form(ids + "new"))


NOTES = {
    "long": [f"Patient {n} says that the pain came back after the stairs" for n in range(400)],
    "repeated": ["Rang about the late invoice", "she will not pay", "Moved to Leeds."],
    "short": [f"Ask Ann{n}" for n in range(400)],
    "short and repeated": [f"owes money {n}" for n in range(100)],
    "mostly blank": ["none"] * 390 + [f"asked for refund of order {n}" for n in range(10)],
    "among words": [f"ok{n}" for n in range(30)] + [f"he left at {n} for home" for n in range(6)],
    "unspaced": [f"顧客{n}は請求書について電話しました" for n in range(4)],
}


@each_library
@pytest.mark.parametrize("notes", NOTES.values(), ids=NOTES)
def test_free_text_is_learned_from_but_not_stored(notes, form, tmp_path):
    X, y = pd.DataFrame({"note": np.resize(notes, 400)}), np.arange(400) % len(notes) % 3
    model = regressor(min_samples_leaf=1).fit(form(X), y)
    model.save(tmp_path / "model")
    stored = (tmp_path / "model").read_bytes(), pickle.dumps(model), model.to_json().encode()
    for note in set(notes) - {"none"}:
        assert note not in repr(model.schema_)
        assert not any(note.encode("unicode_escape") in content for content in stored)
    codes = X.assign(note=X["note"].rank(method="dense").map("c{:05}".format))
    expected = regressor(min_samples_leaf=1).fit(codes, y).predict(codes)
    assert_array_equal(sw.load(tmp_path / "model").predict(form(X)), expected)
    assert model.predict({"note": notes[1]}) == expected[1]


@pytest.mark.parametrize(
    ("labels", "n_rows"),
    [
        ([f"SKU-{n}" for n in range(1000)], 1000),
        ([f"shop {n}" for n in range(100)], 300),
        ([f"Director of Sales Region {n}" for n in range(150)], 500),
        (["Acme Inc.", "Bolt Ltd.", "New York"], 3),
        (["some high school", "never married", "other"], 100),
        (["東京都", "大阪府"], 100),
    ],
)
def test_labels_and_codes_are_not_free_text(labels, n_rows):
    assert not is_free_text(labels, n_rows)


def shops(numbers, repeats=30):
    numbers = np.tile(numbers, repeats)
    return pd.DataFrame({"shop": [f"s{number}" for number in numbers]}), numbers * 7 % 10.0


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, in_batches])
@pytest.mark.parametrize("derived", [None, ["category_statistics"]])
@pytest.mark.parametrize(("n_old", "n_new"), [(4, 4), (4, 100), (300, 20)])
def test_a_warm_start_learns_new_categories_and_keeps_its_old_trees(n_old, n_new, derived, form):
    (old, old_y), (new, new_y) = shops(range(n_old)), shops(range(n_old - 2, n_old + n_new))
    model = regressor(warm_start=True, derived_features=derived).fit(form(old), old_y)
    both = pd.concat([old, new, pd.DataFrame({"shop": [None]})])
    known = model.schema_.columns[0].categories
    with warnings.catch_warnings(action="ignore"):
        before = model.predict(both)
    model = pickle.loads(pickle.dumps(model.set_params(n_estimators=60).fit(form(new), new_y)))
    assert model.score(new, new_y) > 0.99
    assert_allclose(list(model.staged_predict(both))[29], before, atol=1e-12)
    assert (model.schema_.columns[0].categories[:n_old] == known) == (n_old < 255)


@pytest.mark.parametrize(
    "values", [["a", "b"], [1.5, 2.5], pd.to_datetime(["2020", "2021"]), NOTES["repeated"][:2]]
)
@pytest.mark.parametrize("blank", [np.nan, None])
def test_a_warm_start_learns_a_column_that_was_empty(blank, values):
    X, y = pd.DataFrame({"c": [blank] * 200, "n": 1.0}), np.arange(200) % 2
    model = regressor(warm_start=True).fit(X, y)
    X = X.assign(c=np.tile(values, 100))[["n", "c"]]
    assert model.set_params(n_estimators=60).fit(X, 1 - y).score(X, 1 - y) > 0.99


@pytest.mark.parametrize("n_new", [4, 100])
@pytest.mark.parametrize(
    ("model", "more"),
    [
        (sw.GradientBoostingClassifier(), {}),
        (sw.LogitBoostClassifier(n_estimators=5), {"n_estimators": 30}),
        (sw.AdaBoostClassifier(n_estimators=5), {"n_estimators": 30}),
    ],
)
def test_default_classifiers_learn_new_categories_on_a_warm_start(model, more, n_new):
    (old, old_y), (new, new_y) = shops(range(4), 100), shops(range(4 + n_new), 50)
    noisy = (old_y > 4) ^ (np.arange(400) % 9 == 0)
    model = clone(model).set_params(warm_start=True, random_state=0).fit(old, noisy)
    assert model.set_params(**more).fit(new, new_y > 4).score(new, new_y > 4) == 1


def test_a_warm_start_adds_categories_in_the_columns_own_type_and_no_free_text():
    X = pd.DataFrame({"n": pd.Categorical([1, 2] * 50), "t": ["1", "2"] * 50, "note": "none"})
    model = regressor(warm_start=True).fit(X, X["n"] == 1)
    X = pd.DataFrame({"n": ["1", "3"] * 50, "t": [1, 3] * 50, "note": NOTES["long"][:100]})
    numbers, texts, notes = model.fit(X, X["t"] == 3).schema_.columns
    assert (numbers.categories, texts.categories) == ((1, 2, 3), ("1", "2", "3"))
    assert len(notes.categories) == 101
    assert b"Patient" not in pickle.dumps(model)


@each_library
@pytest.mark.parametrize("cells", [np.exp, np.signbit, lambda x: x > 1.5, lambda x: x.astype("U2")])
def test_the_work_on_a_frame_grows_in_step_with_its_columns(form, cells):
    def count_calls(n_columns):
        values = np.random.default_rng(0).normal(size=(100, n_columns))
        X = form(pd.DataFrame(cells(values)).add_prefix("c"))
        with cProfile.Profile() as profile:
            model = regressor(n_estimators=1, n_jobs=1).fit(X, values[:, 0])
            model.predict(X), model.predict(X[:1])
        return pstats.Stats(profile).total_calls

    count_calls(1400)  # compiles
    assert count_calls(2800) < 2.2 * count_calls(1400)
