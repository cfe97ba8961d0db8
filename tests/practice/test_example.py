import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagewise


def test_the_insurance_example_saves_a_balanced_tariff(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/insurance.py")
    example["write_policies"](tmp_path / "policies.csv", 4000)
    example["build_tariff"](tmp_path / "policies.csv", tmp_path / "frequency.model")
    policies = pd.read_csv(tmp_path / "policies.csv").query("exposure > 0")
    tariff = stagewise.load(tmp_path / "frequency.model")
    expected = tariff.predict(policies, offset=np.log(policies.exposure))
    assert expected.sum() == pytest.approx(policies.claims.sum(), rel=0.1)
    assert expected[policies.claims > 0].mean() > 1.3 * expected.mean()
