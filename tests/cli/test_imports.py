"""A command imports only what it needs, and predicts as the estimator does."""

import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from stored.cases import HERE, OFFSET, TABLE, WIDER

import stagewise
from stagewise.estimators.predicting import responses
from stagewise.estimators.saved import KINDS, load_to_predict
from stagewise.model.file import ModelFileError, read_model, write_model

STORED = HERE / "format_2"
ORDINARY = ["fold_ensemble", "multiclass", "quantiles", "ranker", "samme", "logitboost", "r2"]


def imported_by(*commands):
    """The modules that a new process has once it has run the commands."""
    script = (
        "import sys; from stagewise.cli import main\n"
        f"assert not any(map(main, {[list(map(str, command)) for command in commands]}))\n"
        "print(); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.fixture
def prediction(tmp_path):
    """The command that predicts with a stored model."""
    table = WIDER.assign(offset=OFFSET, y=TABLE["other"]).head(100)
    table.to_csv(tmp_path / "new.csv", index=False)

    def prediction(name, *flags):
        output = tmp_path / f"{name}.csv"
        return "predict", STORED / f"{name}.model", tmp_path / "new.csv", "--output", output, *flags

    return prediction


def test_help_and_version_import_no_numerical_library():
    modules = imported_by(["--help"], ["--version"], ["fit", "--help"])
    assert not modules & {"numpy", "numba", "pyarrow", "duckdb", "sklearn"}


def test_the_version_is_the_installed_one(run):
    assert run("--version") == f"stagewise {version('stagewise')}\n"


def test_predict_imports_nothing_that_only_fitting_needs(prediction):
    modules = imported_by(*map(prediction, ORDINARY))
    assert not modules & {"sklearn", "pandas", "scipy.sparse", "stagewise.backends"}


def test_other_models_and_evaluate_do_without_scikit_learn_and_pandas(prediction, run, tmp_path):
    commands = [
        prediction("wider", "--keep", "moment"),
        prediction("calibrated", "--coverage", 0.8),
        prediction("poisson_offset", "--offset", "offset"),
    ]
    scoring = "evaluate", STORED / "squared_error.model", tmp_path / "new.csv", "--target", "y"
    assert not imported_by(*commands, scoring) & {"sklearn", "pandas"}
    for command in commands:  # this process has pandas
        written = command[4].read_text()
        run(*command)
        assert command[4].read_text() == written


def test_fit_does_without_pandas_and_saves_the_same_model(prediction, run, tmp_path):
    flags = "--target", "y", "--rounds", 3, "--learning-rate", 0.1, "--threads", 1
    command = "fit", tmp_path / "new.csv", *flags, "--model"
    unused = {"pandas", "dask", "matplotlib", "stagewise.estimators.adaboost"}
    assert not imported_by([*command, tmp_path / "without"]) & unused
    run(*command, tmp_path / "with")
    assert (tmp_path / "without").read_bytes() == (tmp_path / "with").read_bytes()


@pytest.mark.parametrize("name", ORDINARY)
def test_an_opened_file_predicts_and_refuses_as_its_estimator_does(name):
    opened, estimator = (
        load(STORED / f"{name}.model") for load in (load_to_predict, stagewise.load)
    )
    assert_array_equal(responses(opened, TABLE), responses(estimator, TABLE))
    with pytest.raises(ValueError, match=f"lacks columns that {type(estimator).__name__} was"):
        opened.predict(pd.DataFrame({"number": [1.0]}))


@pytest.mark.parametrize("load", [load_to_predict, stagewise.load])
@pytest.mark.parametrize("estimator", ["AdaBoostClassifier", "Booster"])
def test_a_file_must_name_an_estimator_for_its_task(load, estimator, tmp_path):
    header, arrays = read_model(STORED / "r2.model")
    write_model(tmp_path / "m", header | {"estimator": estimator}, arrays)
    with pytest.raises(ModelFileError, match="does not describe"):
        load(tmp_path / "m")


def test_a_file_can_name_every_public_estimator():
    public = [getattr(stagewise, name) for name in stagewise.__all__]
    estimators = {kind.__name__: kind for kind in public if isinstance(kind, type)}
    assert estimators.keys() == KINDS.keys()
    assert all(issubclass(estimators[name], methods) for name, (_, methods) in KINDS.items())
