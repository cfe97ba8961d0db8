"""Zones, orders, integer labels, new categories and object labels on a cluster."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import stagewise as sw


def test_a_cluster_reads_columns_as_one_machine_does(client):
    rows = np.arange(600)
    X = pd.DataFrame(
        {
            2021: pd.date_range("2024-03-25", periods=600, freq="h", tz="Europe/Paris"),
            2022: pd.Categorical.from_codes(rows % 3, ["small", "medium", "large"], ordered=True),
            2023: [f"shop{row % 2 if row < 300 else row % 7}" for row in rows],
        }
    )
    y = (X[2021].dt.hour + rows % 3 * 4 + rows % 7 * 3 > 24).rename("y")
    options = {"monotonic_cst": {2022: 1}, "derived_features": ["calendar"], "random_state": 0}
    here, there = (sw.GradientBoostingClassifier(warm_start=True, **options) for _ in range(2))
    for n_estimators, part in (5, slice(300)), (10, slice(300, None)):
        here.set_params(n_estimators=n_estimators).fit(X[part], y[part])
        there.set_params(n_estimators=n_estimators)
        there.fit(dd.from_pandas(X[part], 3), dd.from_pandas(y[part], 3))
    assert there.schema_ == here.schema_
    assert len(there.schema_.columns[2].categories) == 7
    turned = dd.from_pandas(X[[2023, 2021, 2022]], 2)
    assert_array_equal(there.predict_proba(turned).compute(), here.predict_proba(X))
    assert there.score(turned, y.astype(object)) == here.score(X, y)
