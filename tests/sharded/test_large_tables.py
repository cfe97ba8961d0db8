"""Workers draw the subsample for trials, and the sample for each tree, as one machine does."""

import numpy as np
import pandas as pd

from stagewise import GradientBoostingClassifier
from stagewise.training import large_tables


def test_the_automatic_fit_of_a_large_table(check_sharded, monkeypatch):
    scaled = {"FEWEST_ROWS": 800, "TRIAL_ROWS": 900, "_SAMPLE_PER_ROOT": 11}
    for name, value in (
        scaled | {"_LEAST_SAMPLE": 0, "_SAMPLE_PER_LEAF": 1, "_FEWEST_INFORMATIVE": 10}
    ).items():
        monkeypatch.setattr(large_tables, name, value)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["a", "b", "c"])
    y = (X.a + X.b * X.c + rng.normal(size=len(X)) > 0).to_numpy()
    model = GradientBoostingClassifier(n_models=1, n_iter_no_change=3, derived_features=None)
    assert check_sharded(model, X, y).chosen_parameters_["subsample"] < 1
