"""`explain`, `export`, a validation table, and what a fit learns from `--time`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import stagewise
from stagewise import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.cli import explaining

N_ROWS = 300
PLAIN = "--rounds 30 --learning-rate 0.5"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    age, code = random.normal(size=N_ROWS).round(2), random.choice(["01", "02", "x"], N_ROWS)
    cost = (age + (code == "01") + random.normal(size=N_ROWS)).round(2)
    columns = {"age": age, "code": code, "cost": cost, "w": random.integers(1, 4, N_ROWS)}
    labels = {"label": np.where(cost > 0, "yes", "no"), "tier": np.digitize(cost, [0, 1])}
    return pd.DataFrame(columns | labels | {"old": age > 1, "died": cost > -1})


@pytest.fixture
def fit(run, frame):
    def fit(flags, command=run):
        named = [name for name in frame if name in ["age", "code", *flags.split()]]
        frame[named].to_csv("t.csv", index=False)
        return command("fit", "t.csv", "--model", "m", *flags.split())

    return fit


@pytest.mark.parametrize(
    ("flags", "suffixes"),
    [
        ("label", [""]),
        ("tier", ["_0", "_1", "_2"]),
        ("cost --offset w", [""]),
        ("cost --target w", ["_cost", "_w"]),
        ("old --target died --task classification", ["_old", "_died"]),
        ("cost --loss quantile --quantile 0.2 --quantile 0.8", ["_0.2", "_0.8"]),
    ],
)
def test_explain_writes_the_librarys_contributions(run, fit, frame, flags, suffixes):
    fit(f"{PLAIN} --holdout 0 --target {flags}")
    frame[["code", "age"]].to_csv("new.csv", index=False)
    run("explain", "m", "new.csv", "--output", "out.parquet", "--keep", "age")
    output, stems = pd.read_parquet("out.parquet"), ["contribution_age", "contribution_code"]
    assert list(output) == ["age", *(stem + s for s in suffixes for stem in [*stems, "base_value"])]
    expected = stagewise.load("m").predict_contributions(frame)
    assert_array_equal(output.iloc[:, 1:], expected.reshape(N_ROWS, -1))


def test_explain_keeps_rows_in_step_and_text_as_text(run, fit, frame, in_batches, monkeypatch):
    assert "Saved" in fit(f"{PLAIN} --holdout 0 --target label")
    frame["=id"] = [f"=A{row}" for row in range(N_ROWS)]
    frame.to_csv("new.csv", index=False)
    in_batches(128)
    monkeypatch.setattr(explaining, "batch_rows", lambda n_columns: 50)
    assert "the class yes" in run("explain", "m", "new.csv", "--output", "out.csv", "--keep", "=id")
    output = pd.read_csv("out.csv", index_col="'=id")
    assert list(output.index) == list("'" + frame["=id"])
    assert_allclose(output.sum(axis=1), stagewise.load("m").decision_function(frame), atol=1e-9)


def test_export_writes_what_the_name_says(run, fit, frame):
    onnxruntime = pytest.importorskip("onnxruntime")
    fit(f"{PLAIN} --holdout 0 --target cost --set n_models=3")
    model = stagewise.load("m")
    run("export", "m", "--output", "m.onnx", "--coverage", "0.8")
    inputs = {"age": frame.age.to_numpy(), "code": frame.code.to_numpy(object)}
    predicted, _, *ends = onnxruntime.InferenceSession("m.onnx").run(None, inputs)
    assert_allclose(predicted.ravel(), model.predict(frame))
    assert_allclose(ends, model.predict_interval(frame, 0.8).T)
    run("export", "m", "--output", "m.json")
    assert json.loads(Path("m.json").read_text("utf-8")) == json.loads(model.to_json())


def test_what_cannot_be_explained_or_exported(fit, fail):
    fit(f"{PLAIN} --holdout 0 --target cost --algorithm r2")
    assert "median" in fail("explain", "m", "t.csv", "--output", "out.csv")
    assert "is an input" in fail("explain", "m", "t.csv", "--output", "t.csv")
    assert "is an input" in fail("export", "m", "--output", "m")
    assert "end it in .onnx or .json" in fail("export", "m", "--output", "m.pmml")
    assert "at its defaults" in fail("export", "m", "--output", "m.onnx", "--coverage", "0.9")
    assert "ends in .onnx" in fail("export", "m", "--output", "m.json", "--coverage", "0.9")
    assert sorted(path.name for path in Path().iterdir()) == ["m", "t.csv"]


@pytest.mark.parametrize("n_rows_in_a_batch", [None, 64])
def test_a_validation_table_stops_and_scores_the_fit(run, frame, in_batches, n_rows_in_a_batch):
    """Its own layout, and codes that look like numbers there, make no difference."""
    training, validation = frame[:200], frame[200:].query("code != 'x'")
    training[["age", "code", "w", "label"]].to_csv("t.csv", index=False)
    other = validation.iloc[:, ::-1].assign(code=validation.code.astype(int))
    other.to_csv("v.csv", index=False, sep=";", decimal=",")
    if n_rows_in_a_batch:
        in_batches(n_rows_in_a_batch)
    flags = f"{PLAIN} --target label --weight w --validation v.csv"
    printed = run("fit", "t.csv", "--model", "m", *flags.split())
    model = GradientBoostingClassifier(n_estimators=30, learning_rate=0.5, random_state=0)
    given = {"X_val": validation, "y_val": validation.label, "sample_weight_val": validation.w}
    model.fit(training[["age", "code"]], training.label, training.w, **given)
    assert model.n_estimators_ < 30
    assert_array_equal(stagewise.load("m").predict_proba(frame), model.predict_proba(frame))
    loss = log_loss(validation.label, model.predict_proba(validation), sample_weight=validation.w)
    assert float(re.search(r"log loss +(\S+)", printed)[1]) == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "tier --query w",
        "cost --offset w",
        "tier --group w --algorithm real",
        "cost --time w",
        "w --event died",
        "old --target died --task classification",
    ],
)
def test_a_validation_table_goes_with_each_role(fit, frame, flags):
    frame[:100].to_parquet("v.parquet")
    assert "On 100 validation rows" in fit(f"{PLAIN} --validation v.parquet --target {flags}")


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"label": "maybe"}, "", "validation table: column 'label', row 2: 'maybe' is not one of"),
        ({"age": "old"}, "", "validation table: column 'age', row 2"),
        ({}, "--cv 3", "pass only one"),
        ({}, "--set checkpoint=v.csv", "is an input"),
    ],
)
def test_a_validation_table_that_cannot_work(fit, fail, frame, change, flags, message):
    frame.assign(**change).to_csv("v.csv", index=False)
    assert message in fit(f"--target label --validation v.csv {flags}", fail)


@pytest.fixture
def with_weekends(frame):
    days = np.random.default_rng(1).integers(0, 200, N_ROWS)
    frame.insert(0, "day", pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))
    frame["cost"] += 4 * (frame.day.dt.day_of_week > 4)
    frame["shop"] = days // 5


def test_time_is_the_librarys_time_column(fit, frame, with_weekends):
    fit("--target cost --time day --rounds 20")
    model = GradientBoostingRegressor(n_estimators=20, time_column="day", random_state=0)
    model.fit(frame[["day", "age", "code"]], frame.cost)
    assert_array_equal(stagewise.load("m").predict(frame), model.predict(frame))


@pytest.mark.parametrize("flags", ["", "--group shop"])
def test_a_time_gives_its_calendar_unless_it_is_ignored(fit, frame, with_weekends, flags):
    flags += " --target cost --time day --rounds 20 --holdout 0"
    fit(flags)
    later = frame.assign(day=frame.day + pd.Timedelta(weeks=40))
    assert stagewise.load("m").score(later, frame.cost) > 0.6
    fit(f"{flags} --ignore day")
    assert list(stagewise.load("m").feature_names_in_) == ["age", "code"]
