"""Models that earlier versions saved must open whole."""

import json

import numpy as np
import pytest
from stored.cases import HERE, cases, observe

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
