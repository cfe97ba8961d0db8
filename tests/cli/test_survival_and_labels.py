from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.survival import weibull_sample

import stagewise
from stagewise.cli import main

X, Y, _ = weibull_sample(300)
FRAME = pd.DataFrame({"a": X[:, 0], "days": Y["time"], "died": Y["event"], "b": (X[:, 0] > 1) * 1})
QUICK = "--model m --rounds 5 --learning-rate 0.3 --threads 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


def run(command):
    return main(command.split())


@pytest.mark.parametrize("flags", ["", "--loss aft --cv 2"])
def test_survival(flags, capsys):
    assert run(f"fit t.csv --target days --event died {QUICK} {flags}") == 0
    assert "concordance" in capsys.readouterr().out
    model, columns = stagewise.load("m"), FRAME[["a", "b"]]
    assert run("evaluate m t.csv") == 0
    figure = capsys.readouterr().out.split("concordance")[1].split()[0]
    assert float(figure) == pytest.approx(model.score(columns, Y), abs=1e-3)
    assert run("predict m t.csv --output p.csv --survival-at 0.5 --survival-at 2") == 0
    written = pd.read_csv("p.csv")
    assert_allclose(written.pop("prediction"), model.predict(columns))
    assert list(written) == ["survival_0.5", "survival_2"]
    assert_allclose(written, model.predict_survival_function(columns, [0.5, 2]))


def test_several_labels(capsys):
    assert run(f"fit t.csv --target died --target b --task classification {QUICK}") == 0
    assert "every label right" in capsys.readouterr().out
    model, columns = stagewise.load("m"), FRAME[["a", "days"]]
    assert run("evaluate m t.csv") == 0
    figure = capsys.readouterr().out.split("every label right")[1].split()[0]
    assert float(figure) == pytest.approx(model.score(columns, FRAME[["died", "b"]]), abs=1e-3)
    assert run("predict m t.csv --output p.csv") == 0
    written = pd.read_csv("p.csv")
    assert_array_equal(written[["prediction_died", "prediction_b"]], model.predict(columns))
    assert_allclose(written[["probability_died", "probability_b"]], model.predict_proba(columns))
    assert run("predict m t.csv --output p.csv --survival-at 1") == 1
    assert "needs a survival model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target days --event died", "concordance"),
        ("--target died --target b --loss log_loss", "<td>died</td>"),
        ("--target b --query died", "NDCG at 10"),
        ("--target a --target b --offset days", "b: R²"),
    ],
)
def test_the_report_reads_the_columns_of_the_fit(flags, words):
    assert run(f"fit t.csv {flags} {QUICK} --holdout 0 --leaves 2") == 0
    assert run("report m t.csv --output r.html") == 0
    page = Path("r.html").read_text("utf-8")
    assert words in page and "not shown" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target days --loss cox", "--loss cox needs --event"),
        ("--target days --event died --algorithm r2", "--event is for survival"),
        ("--target days --target a --event died", "a second --target"),
        ("--target a --event died", "is not a time of 0 or more"),
        ("--target days --event a", "is not 0, 1, true or false"),
        ("--target days --event never", "'never' has no events"),
        ("--target days --event sometimes", "is not 0, 1, true or false"),
        ("--target never --event died --loss aft", "above 0, as the aft loss needs"),
        ("--target b --target days --task classification", "is not 0, 1, true or false"),
    ],
)
def test_mistakes_are_named(flags, message, capsys):
    FRAME.assign(never=0, sometimes=np.where(X[:, 1] > 0, 1, np.nan)).to_csv("t.csv", index=False)
    assert run(f"fit t.csv {flags} {QUICK}") == 1
    assert message in capsys.readouterr().err
