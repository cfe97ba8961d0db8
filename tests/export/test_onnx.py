import datetime

import numpy as np
import pandas as pd
import pytest
from oracles.explaining import adopting, deriving_regressor, messy_frame, messy_inputs, run_onnx

from stagewise import AdaBoostRegressor, GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.export.onnx.derived import derived_features
from stagewise.export.onnx.graph import Graph
from stagewise.export.onnx.inputs import declare_columns
from stagewise.export.onnx.model import to_onnx
from stagewise.model.derived import Derived

FRAME, TARGET = messy_frame()
UNSEEN = messy_frame(seed=1)[0].replace({"town": {"Lima": "Rome"}})


@pytest.mark.parametrize("counts", [[0, 0], [0, 4, 0, 29, 300], [2, 40]], ids=str)
def test_random_trees(random_model, counts):
    model, X, scores = random_model(counts, n_trees=70)
    inputs = {f"x{at}": X[:, at].copy() for at in range(len(counts))} if any(counts) else {"X": X}
    found = run_onnx(to_onnx(model), inputs)["prediction"]
    np.testing.assert_allclose(found.reshape(scores.shape), scores, rtol=0, atol=1e-13)


def test_no_trees(random_model):
    model, X, scores = random_model([0], n_trees=0)
    np.testing.assert_array_equal(run_onnx(to_onnx(model), {"X": X})["scores"], scores.squeeze())


def test_classifiers(classifier):
    found = run_onnx(classifier.to_onnx(), messy_inputs(UNSEEN))
    np.testing.assert_allclose(found["scores"], classifier.decision_function(UNSEEN), atol=1e-12)
    np.testing.assert_allclose(found["probabilities"], classifier.predict_proba(UNSEEN), atol=1e-12)
    assert found["label"].tolist() == classifier.predict(UNSEEN).tolist()


def test_the_weighted_median():
    model = AdaBoostRegressor(n_estimators=12, max_depth=4).fit(FRAME, TARGET)
    found = run_onnx(model.to_onnx(), messy_inputs(UNSEEN))["prediction"]
    np.testing.assert_array_equal(found, model.predict(UNSEEN))


def test_a_default_model():
    model = GradientBoostingRegressor(random_state=0).fit(FRAME, TARGET)
    assert model.encode(FRAME).shape[1] > FRAME.shape[1]
    found = run_onnx(model.to_onnx(), messy_inputs(UNSEEN))["prediction"]
    np.testing.assert_allclose(found, model.predict(UNSEEN), atol=1e-12)


def test_trees_on_every_kind_of_derived_feature():
    model, frame = deriving_regressor(FRAME, TARGET), pd.concat([FRAME, UNSEEN])
    frame.iloc[:2, 0] = np.inf, -np.inf
    found = run_onnx(model.to_onnx(), messy_inputs(frame))["prediction"]
    np.testing.assert_allclose(found, model.predict(frame), atol=1e-12)


def test_projections_of_a_matrix():
    X = FRAME[["size", "age"]].to_numpy()
    standards, directions = np.array([[-1, 1, 0.1, 0.7]] * 2), np.array([[0.6, 0.8]])
    derived = Derived(projected=np.arange(2), standards=standards, directions=directions)
    model = adopting(
        GradientBoostingRegressor(n_estimators=3, learning_rate=0.1).fit(X, TARGET), derived=derived
    )
    nodes = model.model_.forest.nodes
    nodes["feature"][nodes["feature"] == 0] = 2
    found = run_onnx(model.to_onnx(), {"X": X})["prediction"]
    np.testing.assert_allclose(found, adopting(model).predict(X), atol=1e-12)


_rng = np.random.default_rng(0)
_DAYS = np.arange("1595", "2405", dtype="M8[D]").astype("M8[us]")
_HALF_HOURS = np.arange("2023", "2024", 30, "M8[m]").astype("M8[ns]")
_NANOSECONDS = _rng.integers(-(2**62), 2**62, 300)


@pytest.mark.parametrize(
    "times",
    [
        _DAYS + _rng.choice([0, -1, 1, 59_999_999, 4 * 10**10], len(_DAYS)),
        np.arange(-(10**5), 10**5, 997).astype("M8[s]").astype("M8[us]"),
        np.concatenate([_NANOSECONDS, _NANOSECONDS + 1, _NANOSECONDS + 2]).view("M8[ns]"),
        np.concatenate([_HALF_HOURS, _HALF_HOURS - 1]),
    ],
    ids=["eight centuries", "around 1970", "nanoseconds apart", "as clocks change"],
)
@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe", "+05:45"])
def test_times_and_their_calendar_parts_agree_to_the_bit(times, zone):
    times = np.append(times, np.array("NaT", times.dtype))
    frame = pd.DataFrame({"t": pd.DatetimeIndex(times, tz="UTC").tz_convert(zone)})
    estimator = GradientBoostingRegressor(n_estimators=1, learning_rate=0.1).fit(
        frame[-999:], frame.index[-999:]
    )
    calendar = Derived(calendar=np.array([[0, part] for part in range(4)]))
    model, graph = adopting(estimator, derived=calendar).model_, Graph()
    columns = declare_columns(graph, model)
    features = graph.hstack(columns(0), *derived_features(columns, calendar, model.schema))
    graph.output("features", features, np.float64, 5)
    inputs = {f"t_{np.datetime_data(times.dtype)[0]}": times.view(np.int64)}
    np.testing.assert_array_equal(
        run_onnx(graph.finish(), inputs)["features"], estimator.encode(frame)
    )


def test_columns_may_have_the_names_of_outputs_and_steps():
    ids = 2**60 + np.arange(200) % 2
    frame = pd.DataFrame({"label": ["a", "b", "c", "d"] * 50, "constant0": pd.Categorical(ids)})
    frame["empty"] = pd.Categorical([None] * 200)
    labels = np.arange(200) % 4 > 0
    model = GradientBoostingClassifier(n_estimators=20, learning_rate=0.1).fit(frame, labels)
    text = frame["label"].to_numpy(object)
    found = run_onnx(model.to_onnx(), {"label": text, "constant0": ids, "empty": text})
    np.testing.assert_array_equal(found["label_"], labels, strict=True)


@pytest.mark.parametrize(
    ("column", "labels", "message"),
    [
        (pd.Categorical(["a", 1]), [0, 1], "none holds all the categories of 'c'"),
        (np.array([2**63 + 1, 2**63 + 2], np.uint64), [0, 1], "'c' as int64"),
        ([0.0, 1.0], [datetime.date(2020, 1, day) for day in (1, 2)], "labels are all text"),
    ],
)
def test_what_onnx_cannot_type_is_refused(column, labels, message):
    frame = pd.concat([pd.DataFrame({"c": column})] * 30)
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=0.1).fit(frame, labels * 30)
    with pytest.raises(ValueError, match=message):
        model.to_onnx()
