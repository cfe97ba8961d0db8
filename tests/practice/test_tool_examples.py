"""The examples that use Stagewise from other tools."""

import os
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_optuna_prunes_some_trials(monkeypatch):
    pytest.importorskip("optuna")
    example = run("optuna_pruning.py", monkeypatch)
    study, pruned = example["study"], example["pruned"]
    assert len(pruned) >= 3 and min(trial.last_step for trial in pruned) == 25
    assert study.best_value < min(trial.value for trial in pruned)
    assert study.best_value < 1.5  # half the squared error; a constant's is 12


@pytest.mark.skipif(not find_spec("mlflow"), reason="needs MLflow")
def test_mlflow_gives_back_the_model_that_it_logged(tmp_path):
    """In its own process, which no setting can point at another store."""
    variables = {name: value for name, value in os.environ.items() if "MLFLOW" not in name}
    command = [sys.executable, EXAMPLES / "mlflow_tracking.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    losses, same_probabilities, same_labels = (line.split(":")[1] for line in printed.splitlines())
    assert 0 < float(losses.split()[0]) < 0.69
    assert same_probabilities == same_labels == " True"
    assert not list(tmp_path.iterdir())


def test_the_service_answers_rows_and_refuses_bad_ones(monkeypatch, capsys):
    pytest.importorskip("fastapi")
    example = run("http_service.py", monkeypatch)
    assert capsys.readouterr().out.startswith("200 [{'leaves': 0.9")
    model = example["churn_model"]()
    rows = [{"calls": 1, "plan": "plus"}, {"plan": "new", "calls": None, "extra": True}]
    expected = [
        {"leaves": pytest.approx(leaves), "stays": pytest.approx(stays)}
        for leaves, stays in model.predict_proba(pd.DataFrame(rows))
    ]
    with example["serving"](model) as post:
        assert post(rows) == (200, expected)
        assert post([]) == (200, [])
        for bad in {"plan": "plus"}, {"plan": "plus", "calls": "many"}, {"calls": [1]}:
            status, answer = post([rows[0], bad])
            assert status == 422 and "calls" in str(answer["detail"])
