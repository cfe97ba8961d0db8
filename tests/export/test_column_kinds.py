"""Zones, ordered levels, free text, float32 categories, empty columns and integer labels."""

import hashlib
import json
from functools import cache

import numpy as np
import pandas as pd
import shap
import treelite
from matplotlib import dates
from matplotlib.figure import Figure
from oracles.explaining import run_onnx, scores_from

from stagewise import GradientBoostingRegressor, plot

ZONE, LEVELS = "America/New_York", ["low", "mid", "high", "top"]
NOTES = np.array([f"The customer rang about order {n} and was not pleased." for n in range(5)])

_rng = np.random.default_rng(0)
_hours, _level, _note, _dose = (_rng.integers(0, n, 400) for n in (9000, 4, 5, 3))
FRAME = pd.DataFrame(
    {
        "at": pd.Timestamp("2023", tz=ZONE) + pd.to_timedelta(_hours, "h"),
        "grade": pd.Categorical.from_codes(_level, LEVELS, ordered=True),
        "note": NOTES[_note],
        "dose": pd.Categorical(np.array([0, 1.2, 3.4], np.float32)[_dose]),
        "blank": np.nan,
    }
)
TARGET = _hours / 3000 + _level + 2 * (_note % 2) + 2 * (_dose == 1)
FRAME.loc[::17, ["at", "grade", "note"]] = None


@cache
def fitted(**options):
    model = GradientBoostingRegressor(
        n_estimators=40, learning_rate=0.1, monotonic_cst={"grade": 1}, **options
    )
    return model.fit(FRAME, TARGET)


def digest(text):
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:16]


def axes():
    return plot.panels(figure=Figure())[0]


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_onnx_reads_every_kind():
    rows = FRAME.assign(dose=np.array([-0.0, 1.2, 3.4, 1.3])[np.arange(400) % 4], blank=7.0)
    inputs = {
        "at_us": rows["at"].to_numpy("M8[us]").view(np.int64),
        "grade": rows["grade"].astype(object).fillna("?").to_numpy(),
        "note_digest": rows["note"].fillna("?").map(digest).to_numpy(object),
        "dose": rows["dose"].to_numpy(),
        "blank": rows["blank"].to_numpy(),
    }
    found = run_onnx(fitted().to_onnx(), inputs)["prediction"]
    np.testing.assert_allclose(found, fitted().predict(rows), atol=1e-12)


def test_onnx_matches_float32_values_to_float64_categories():
    X = pd.DataFrame({"dose": pd.Categorical([0.1, 1.2, 2.0**24] * 30)})
    model = GradientBoostingRegressor(n_estimators=9, learning_rate=0.1).fit(X, [0, 1, 5] * 30)
    doses = np.array([0.1, np.float32(1.2), 2**24, 2**24 + 1, 2**24 + 0.5, np.nan, np.inf])
    found = run_onnx(model.to_onnx(), {"dose": doses})["prediction"]
    np.testing.assert_allclose(found, model.predict(pd.DataFrame({"dose": doses})), atol=1e-12)


def test_onnx_needs_no_digests_of_text_that_no_tree_reads():
    X = pd.DataFrame({"x": TARGET, "note": [f"{NOTES[0]} {n}" for n in range(400)]})
    model = GradientBoostingRegressor(n_estimators=3, learning_rate=0.1).fit(X, TARGET)
    found = run_onnx(model.to_onnx(), {"x": TARGET, "note": X["note"].to_numpy(object)})
    np.testing.assert_allclose(found["prediction"], model.predict(X), atol=1e-12)


def test_onnx_and_effects_know_columns_by_their_integer_labels():
    X = pd.DataFrame({2021: TARGET, 2022: NOTES[_note].astype("U3"), 2023: _level * 1.0})
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(X, TARGET + _level)
    inputs = {str(label): X[label].to_numpy() for label in X}
    np.testing.assert_allclose(run_onnx(model.to_onnx(), inputs)["prediction"], model.predict(X))
    ax = plot.partial_dependence(model, X[X.columns[::-1]], 2023, ax=axes())
    assert (ax.get_title("left") or ax.get_title()) == "2023"
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), range(4))


def test_treelite_and_shap_take_the_encoded_matrix():
    model = fitted()
    X, expected = model.encode(FRAME), model.predict_contributions(FRAME)
    found = treelite.gtil.predict(model.to_treelite(encoded=True), X, nthread=1)
    np.testing.assert_allclose(found.ravel(), model.predict(FRAME), atol=1e-12)
    found = shap.TreeExplainer(model.to_shap(encoded=True)).shap_values(X)
    np.testing.assert_allclose(found, expected[:, :-1], atol=1e-11)


def test_json_says_how_to_read_each_column():
    document = json.loads(fitted().to_json())
    at, grade, note, *_ = document["columns"]
    assert (at["time_zone"], grade["categories"], note["has_digests"]) == (ZONE, LEVELS, True)
    rows = FRAME.assign(
        at=FRAME["at"].dt.tz_localize(None), note=FRAME["note"].map(digest, na_action="ignore")
    )
    np.testing.assert_allclose(scores_from(document, rows), fitted().predict(FRAME), atol=1e-12)


def test_explanations_show_the_users_own_values():
    model = fitted(max_depth=1)
    notes, scores = model.partial_dependence(FRAME, "note")
    assert sorted(notes) == NOTES.tolist()
    np.testing.assert_allclose(scores, [model.predict(FRAME.assign(note=n)).mean() for n in notes])
    assert model.partial_dependence(FRAME, "grade")[0].tolist() == LEVELS

    (ax,) = plot.shape_functions(model, FRAME, ["note"], ax=[axes()])
    assert all(name.startswith("The customer") for name in row_names(ax))
    names = row_names(plot.contributions(model, FRAME[1:2].assign(blank="text"), ax=axes()))
    assert {f"grade = {FRAME['grade'][1]}", "blank was empty in training"} <= set(names)
    assert any(name.startswith("note = The customer") for name in names)


def test_times_are_drawn_on_the_columns_clock():
    grid = pd.to_datetime(["2023-01-01 12:00", "2023-07-01 12:00"], utc=True)
    ax = plot.partial_dependence(fitted(), FRAME, "at", grid, ax=axes())
    expected = dates.date2num(np.array(["2023-01-01T07", "2023-07-01T08"], "M8[us]"))
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), expected)
    assert ax.get_xlabel() == ZONE
