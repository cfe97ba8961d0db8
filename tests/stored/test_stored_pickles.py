"""Pickles that earlier versions wrote must open with `pickle.load`."""

import json
import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stored.cases import CHECKED, HERE, TABLE
from stored.pickles import X, cases, predictions

FOLDER = HERE / "format_1" / "pickles"


@pytest.mark.parametrize("name", cases())
def test_a_stored_pickle_predicts_what_it_did_and_pickles_again(name):
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    assert type(model) is type(cases()[name][0])
    assert_allclose(predictions(name, model), expected, rtol=1e-12)
    again = pickle.dumps(model)
    assert b"stagewise.boosting" not in again and b"old_pickles" not in again
    assert_array_equal(predictions(name, pickle.loads(again)), predictions(name, model))


@pytest.mark.parametrize("name", ["regressor", "samme", "external_gentle", "external_logitboost"])
def test_a_stored_pickle_goes_on_to_the_model_of_a_longer_fit(name):
    longer, y, _ = cases()[name]
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    model.set_params(n_estimators=6, warm_start=True).fit(X, y)
    longer.set_params(n_estimators=6).fit(X, y)
    assert model.n_estimators_ == 6
    assert_allclose(predictions(name, model), predictions(name, longer), rtol=1e-6)


def test_a_stored_pickle_opens_before_anything_is_imported():
    code = (
        "import pickle, sys; sys.path.insert(0, sys.argv[1]); "
        "print(len(pickle.load(open(sys.argv[2], 'rb'))))"
    )
    command = [sys.executable, "-c", code, HERE.parent, FOLDER / "external_real.pickle"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "3\n"


def test_stored_entries_of_estimators_predict_and_print():
    trees = pickle.loads((FOLDER / "weak_trees.pickle").read_bytes())
    expected = json.loads((FOLDER / "weak_trees.json").read_text())
    assert [tree.predict(TABLE[CHECKED]).tolist() for tree in trees] == expected
    assert all(str(tree).startswith("if ") for tree in trees)
