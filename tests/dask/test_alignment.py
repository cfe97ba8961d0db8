"""Rows that Dask has put in different orders are refused, and those that it has not are fitted."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from oracles.clusters import cut, state_of

from stagewise import GradientBoostingRegressor

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=600), "key": RNG.integers(0, 9, 600)})
FRAME["y"], FRAME["ones"] = 2 * FRAME.x, 1.0
SIDE = pd.DataFrame({"key": range(9), "z": RNG.normal(size=9)})
SHUFFLES = {
    "merge": lambda rows: rows.merge(dd.from_pandas(SIDE, 3), on="key", broadcast=False),
    "set_index": lambda rows: rows.set_index("key"),
}


def model():
    return GradientBoostingRegressor(n_estimators=30, learning_rate=0.3, random_state=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(FRAME, 6).to_parquet(path, compute_kwargs={"scheduler": "sync"})
    return path


@pytest.mark.parametrize("method", ["p2p", "tasks", "disk"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffle_must_be_shared(client, folder, shuffle, method):
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": client}):
        rows = SHUFFLES[shuffle](dd.read_parquet(folder))
        X, y = rows[["x"]], rows.y
        fitted = model().fit(X, y)
        assert fitted.score(FRAME[["x"]], FRAME.y) > 0.98 and fitted.score(X, y) > 0.98
        for apart in (X.values, y.values), (X, y.values), (X, FRAME.y), (X, y, rows.ones.values):
            for call in model().fit, fitted.score:
                with pytest.raises(ValueError, match="not come out of the same shuffle"):
                    call(*apart)


def test_arrays_match_if_they_come_from_one_array_or_a_persisted_frame(client, folder):
    with dask.config.set(scheduler=client):
        rows = SHUFFLES["merge"](dd.read_parquet(folder))
        both, held = rows[["x", "y"]].values, rows.persist()
        for X, y in (both[:, :1], both[:, 1]), (held[["x"]].values, held.y.values):
            assert model().fit(X, y).score(FRAME[["x"]].to_numpy(), FRAME.y) > 0.98


def test_rechunking_an_array_is_no_shuffle(client):
    X, y = FRAME[["x", "key"]].to_numpy(), FRAME.y.to_numpy()
    fitted = model().fit(cut(X).rechunk((250, 2), method="p2p"), y)
    assert state_of(fitted) == state_of(model().fit(X, y))


def test_one_index_in_two_orders(client):
    mixed = FRAME.sample(frac=1, random_state=0)
    X, expected = dd.from_pandas(mixed[["x"]], 4), model().fit(FRAME[["x"]], FRAME.y)
    for y in mixed.y, cut(mixed.y):
        for call in model().fit, expected.score:
            with pytest.raises(ValueError, match="X and y have the same index in different orders"):
                call(X, y)
    for y in FRAME.y, cut(FRAME.y), FRAME.y.set_axis(FRAME.index + 7):
        assert state_of(model().fit(X, y)) == state_of(expected)


def test_a_lazy_prediction_checks_its_columns_and_its_offset_at_once(folder):
    fitted = model().fit(FRAME[["x"]], FRAME.y, offset=FRAME.ones)
    rows = SHUFFLES["merge"](dd.read_parquet(folder))
    with pytest.raises(ValueError, match=r"lacks columns .* 'x'"):
        fitted.predict(rows[["z"]], offset=rows.ones)
    with pytest.raises(ValueError, match="not come out of the same shuffle"):
        fitted.predict(rows[["x"]], offset=rows.ones.values)
