"""Models that earlier versions saved must open whole."""

import json
import pickle

import numpy as np
import pytest
from stored.cases import CHECKED, HERE, TABLE, cases, observe

from stagewise import load
from stagewise.model.file import FORMAT_VERSION

FILES = sorted(HERE.glob("format_*/*.model"))


def test_every_kind_is_stored_in_the_current_format():
    stored = {path.stem for path in FILES if path.parent.name == f"format_{FORMAT_VERSION}"}
    assert stored == set(cases())


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_predicts_what_it_did(path):
    model, expected = load(path), json.loads(path.with_suffix(".json").read_text())
    original = cases()[path.stem][0]
    assert type(model) is type(original)
    for name in {"n_estimators", "max_leaf_nodes", "loss", "algorithm"} & vars(original).keys():
        assert getattr(model, name) == getattr(original, name)
    seen = observe(path.stem, model)
    for key, values in expected.items():
        if np.array(values).dtype.kind == "f":
            np.testing.assert_allclose(seen[key], values, rtol=1e-12, err_msg=key)
        else:
            assert seen[key] == values


def test_format_1_reads_times_in_utc():
    model, rows = load(HERE / "format_1" / "fold_ensemble.model"), TABLE[CHECKED]
    assert len(model.model_.derived.calendar)
    zoned = rows.assign(day=rows["day"].dt.tz_localize("UTC").dt.tz_convert("Pacific/Honolulu"))
    for same in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(same.predict(zoned), model.predict(rows))
