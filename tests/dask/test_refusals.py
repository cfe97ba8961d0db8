"""What cannot work on a cluster is refused before any is needed."""

import asyncio
import sys

import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from oracles.clusters import LOCAL, cut
from oracles.samples import regression_sample
from sklearn.linear_model import LinearRegression

from stagewise import AdaBoostRegressor, GradientBoostingRanker, GradientBoostingRegressor

MATRIX, Y = regression_sample(600)
X = cut(MATRIX)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (GradientBoostingRegressor(time_limit=5), {}, "time_limit= does not work"),
        (GradientBoostingRegressor(blend=[{"n_estimators": 2, "weight": 1}]), {}, "blend= does"),
        (GradientBoostingRanker(), {"qid": Y}, "GradientBoostingRanker does not work"),
        (AdaBoostRegressor(LinearRegression()), {}, "estimator= does not work"),
        (GradientBoostingRegressor(scoring="r2"), {}, "scoring= other than"),
        (GradientBoostingRegressor(learning_rate=-1), {}, "'learning_rate' parameter"),
        (GradientBoostingRegressor(), {"X": X.map_blocks(scipy.sparse.csr_array)}, "sparse"),
        (GradientBoostingRegressor(), {"X": X[:, 0]}, "rows by columns"),
        (GradientBoostingRegressor(), {"X": MATRIX, "y": cut(Y)}, "y is a Dask .* but X is not"),
        (GradientBoostingRegressor(), {"y": None}, "requires y"),
        (GradientBoostingRegressor(), {"y_val": Y}, "need X_val"),
        (GradientBoostingRegressor(), {"y": np.r_[Y[1:], np.nan]}, "NaN .* row 599"),
        (GradientBoostingRegressor(), {}, r"needs a cluster. Start one with .*Client\(\)"),
    ],
)
def test_it_is_refused_by_name(model, arguments, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        model.fit(**{"X": X, "y": Y} | arguments)


def test_callbacks_are_refused():
    class Callback:
        setup = teardown = on_fit_task_begin = on_fit_task_end = lambda *_, **__: None

    with pytest.raises(ValueError, match="A callback does not work"):
        GradientBoostingRegressor().fit(X, Y, callbacks=[print])
    pytest.importorskip("sklearn.callback")
    with pytest.raises(ValueError, match="A callback does not work"):
        GradientBoostingRegressor().set_callbacks(Callback()).fit(X, Y)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"stagewise\[dask\]"):
        GradientBoostingRegressor().fit(X, Y)


@pytest.mark.timeout(60)
def test_an_asynchronous_client_is_refused():
    async def fit():
        async with Client(asynchronous=True, processes=False, n_workers=0, **LOCAL):
            GradientBoostingRegressor().fit(X, Y)

    with pytest.raises(RuntimeError, match="asynchronous Client"):
        asyncio.run(fit())
