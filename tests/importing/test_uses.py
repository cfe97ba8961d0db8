"""An imported model does what any other does, and a file that is not a model is refused."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import treelite
from lightgbm import LGBMClassifier, LGBMRegressor
from matplotlib.figure import Figure
from oracles.importing import assert_close, coded, frame, numbers, target
from sklearn.metrics import r2_score
from xgboost import XGBRegressor

from stagewise import import_model, load, plot
from stagewise.cli import main
from stagewise.importing.trees import rounding_limit

LIGHTGBM = {"n_estimators": 4, "min_data_per_group": 5, "n_jobs": 1, "verbose": -1}
XGBOOST = {"n_estimators": 4, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}


@pytest.fixture(scope="module", params=["categories", "zeros", "codes"])
def case(request):
    """The source, and rows that need something besides its trees to be read rightly."""
    if request.param == "categories":
        X, signal = frame(0)
        return LGBMRegressor(**LIGHTGBM).fit(X, signal), X
    if request.param == "zeros":
        X, signal = numbers(0)
        return LGBMRegressor(**LIGHTGBM, zero_as_missing=True).fit(X, signal), X
    X, signal, new = coded(0)
    return XGBRegressor(**XGBOOST, feature_types=["c", "q"], missing=-1).fit(X, signal), new


def test_saving_and_pickling(case, tmp_path):
    theirs, X = case
    (ours := import_model(theirs)).save(tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(ours)):
        assert copy.schema_ == ours.schema_
        assert_close(copy.predict(X), theirs.predict(X))
        with pytest.raises(ValueError, match="was imported"):
            copy.set_params(warm_start=True).fit(X, np.zeros(len(X)))


def test_exports(case):
    theirs, X = case
    ours, expected = import_model(theirs), theirs.predict(X)
    session = onnxruntime.InferenceSession(ours.to_onnx().SerializeToString())
    feed = {
        given.name: values.to_numpy(object, na_value="")
        if "string" in given.type
        else values.to_numpy(np.float64)
        for given, (_, values) in zip(
            session.get_inputs(), pd.DataFrame(X).astype(object).items(), strict=True
        )
    }
    assert_close(session.run(["prediction"], feed)[0], expected)
    with pytest.raises(ValueError, match="encoded=True"):
        ours.to_treelite()
    bare = ours.to_treelite(encoded=True)
    assert_close(treelite.gtil.predict(bare, ours.encode(X), nthread=1).ravel(), expected)
    assert set(ours.trees_to_frame()["round"]) == {0, 1, 2, 3}


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, signal = frame(0)
    theirs = LGBMClassifier(**LIGHTGBM).fit(X, y := target("two", signal))
    theirs.booster_.save_model("source.txt")
    X.assign(**{"has left": y}).to_csv("rows.csv", index=False)
    assert main(["import", "source.txt", "--model", "m", "--target", "has left"]) == 0
    assert main(["predict", "m", "rows.csv", "--output", "out.csv"]) == 0
    assert_close(pd.read_csv("out.csv").to_numpy()[:, 1:], theirs.predict_proba(X))
    assert main(["report", "m", "rows.csv", "--output", "report.html"]) == 0
    assert "Effect of town" in (tmp_path / "report.html").read_text()
    assert main(["import", "rows.csv", "--model", "m"]) == 1
    assert "not a LightGBM text model" in capsys.readouterr().err


def test_several_quantiles_are_scored_on_one_target(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = frame(0)
    levels = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
    theirs = XGBRegressor(**XGBOOST, **levels).fit(X, y)
    (ours := import_model(theirs)).save("m")
    assert ours.score(X, y) == pytest.approx(r2_score(y, np.median(theirs.predict(X), 1)), 1e-5)
    assert ours.suspect_rows(X, np.where(np.arange(len(y)) == 7, 1e6, y))[0] == 7
    assert len(plot.calibration(ours, X, y, ax=Figure().subplots()).lines[-1].get_xdata()) == 3
    X.assign(y=y).to_csv("rows.csv", index=False)
    assert main(["evaluate", "m", "rows.csv", "--target", "y"]) == 0
    assert "(aim: 0.9)" in capsys.readouterr().out


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The pickle was opened.",)


def test_other_files_are_refused(tmp_path):
    X, signal = numbers(0)
    light = LGBMRegressor(**LIGHTGBM).fit(X, signal).booster_
    extreme = XGBRegressor(**XGBOOST).fit(X, signal).get_booster()
    import_model(light).save(path := tmp_path / "file")
    for data, cause in [
        (path.read_bytes(), "stagewise.load"),
        (pickle.dumps(Trap()), "is a pickle"),
        (b"", "not a LightGBM text model"),
        (b'{"tree_info": []}', "not written by"),
        (b'{"learner": 3}', "not written by"),
        (light.model_to_string().encode()[:1500], "cut short"),
        (extreme.save_raw("json")[:1500], "cut short"),
        (extreme.save_raw("ubj")[:1500], "is damaged"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            import_model(path)


def test_a_rounding_limit_is_the_last_number_that_rounds_to_the_threshold_or_less():
    rng = np.random.default_rng(0)
    thresholds = rng.normal(size=1000) * 10.0 ** rng.integers(-46, 37, 1000)
    thresholds = np.concatenate([[0.0, 1.0, -1.0, 0.5], thresholds, thresholds.astype(np.float32)])
    limits = rounding_limit(thresholds)
    assert (limits.astype(np.float32) <= thresholds).all()
    assert (np.nextafter(limits, np.inf).astype(np.float32) > thresholds).all()
