import numpy as np
import pandas as pd
import pytest
from oracles.text import reviews

import stagewise
from stagewise.cli import main
from stagewise.io import files, store

X, Y = reviews(500)
X["day"] = pd.date_range("2020-01-01", periods=50).strftime("%d/%m/%Y")[np.arange(500) * 7 % 50]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("train.csv", index=False)


def fit(*flags):
    command = ["fit", "train.csv", "--target", "y", "--rounds", "30", "--model", "model", *flags]
    assert main(command) == 0
    return stagewise.load("model")


def predict(rows):
    rows.to_csv("new.csv", index=False)
    assert main(["predict", "model", "new.csv", "--output", "out.csv"]) == 0
    return pd.read_csv("out.csv").iloc[:, -1]


@pytest.mark.parametrize("is_batched", [False, True])
def test_text_is_found_and_named(is_batched, monkeypatch, capsys):
    if is_batched:
        monkeypatch.setattr(files, "BATCH_ROWS", 200)
        monkeypatch.setattr(store, "HELD_BYTES", 0)
    fit()
    assert "Read as text: review." in "".join(capsys.readouterr())
    new, y = reviews(200, seed=1)
    assert np.corrcoef(predict(new.assign(day="2020-01-20")), y)[0, 1] > 0.8


def test_categorical_columns_are_neither_text_nor_dates():
    columns = fit("--categorical", "review", "--categorical", "day").schema_.columns
    assert [(c.kind, c.is_text) for c in columns[1:]] == [("category", False)] * 2


def test_dates_are_read_in_the_order_that_the_model_learned():
    model = stagewise.GradientBoostingRegressor(n_estimators=5, learning_rate=1)
    model.fit(X, X.day.str[3:5].astype(int)).save("model")
    rows = X[:2].assign(day=["01/02/2020", "02/01/2020"])
    np.testing.assert_allclose(predict(rows), [2, 1], atol=1e-6)
