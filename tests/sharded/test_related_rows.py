"""Groups, times and trends give the one-machine model on any workers."""

import numpy as np
import pandas as pd
import pytest

from stagewise import GradientBoostingRegressor

RNG = np.random.default_rng(0)
SHOPS = np.arange(600) // 6
FRAME = pd.DataFrame({"shop": SHOPS, "x": RNG.normal(size=600)})
DAYS = pd.date_range("2020-01-01", periods=600, freq="3D")
Y = FRAME.x.to_numpy() + RNG.normal(size=100)[SHOPS]


@pytest.mark.parametrize(
    "keys", [{"groups": (SHOPS % 41).astype(str)}, {"time": SHOPS / 7, "groups": SHOPS % 41}]
)
def test_given_keys(check_sharded, keys):
    check_sharded(GradientBoostingRegressor(learning_rate=0.5), FRAME, Y, **keys)


def test_an_id_is_found(check_sharded):
    model = check_sharded(GradientBoostingRegressor(learning_rate=0.5), FRAME, Y)
    assert model.chosen_parameters_["group_column"] == "shop"


def test_a_trend_is_found(check_sharded):
    frame, y = FRAME[["x"]].assign(day=DAYS), Y + np.arange(600) / 20
    model = check_sharded(GradientBoostingRegressor(learning_rate=0.5), frame, y)
    assert model.chosen_parameters_["trend_column"] == "day"
