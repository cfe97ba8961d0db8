"""Predicting and scoring, which need no cluster."""

import subprocess
import sys

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from oracles.clusters import CUTS, cut, messy_sample
from oracles.samples import as_classes, regression_sample, weights_around_one

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)

FRAME, Y = messy_sample()
MATRIX = regression_sample(len(Y))[0]
WORDS = np.array(["low", "middling", "high"])[as_classes(Y, 3)]
TWO_TARGETS = np.column_stack([Y, Y**2])
OTHER_CUTS = 0, 7, 300, 600
CLASSIFYING = "predict", "predict_proba", "predict_log_proba", "decision_function"
CASES = {
    "regressor": (GradientBoostingRegressor(), Y, ("predict", "predict_contributions", "encode")),
    "two targets": (GradientBoostingRegressor(), TWO_TARGETS, ("predict", "predict_interval")),
    "quantiles": (
        GradientBoostingRegressor("quantile", quantile=[0.1, 0.5, 0.9]),
        Y,
        ("predict", "predict_interval"),
    ),
    "two classes": (GradientBoostingClassifier(), Y > 4, CLASSIFYING),
    "three classes": (GradientBoostingClassifier(), WORDS, (*CLASSIFYING, "predict_contributions")),
    "AdaBoost": (AdaBoostClassifier(), WORDS.astype(object), CLASSIFYING),
    "LogitBoost": (LogitBoostClassifier(), as_classes(Y, 3), CLASSIFYING),
    "R2": (AdaBoostRegressor(), Y, ("predict", "predict_interval")),
}


def fitted(case, X):
    model, y, methods = CASES[case]
    model.set_params(n_estimators=5, random_state=0).fit(X, y)
    return model.calibrate(X, y) if "predict_interval" in methods else model


def never_computing():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("Something was computed."))


@pytest.mark.parametrize("case", CASES)
def test_a_frame_gives_a_lazy_frame_with_the_same_partitions(case):
    model, lazy = fitted(case, FRAME), cut(FRAME)
    for method in CASES[case][2]:
        with never_computing():
            result = getattr(model, method)(lazy)
        expected, computed = getattr(model, method)(FRAME), result.compute()
        assert result.map_partitions(len).compute().tolist() == np.diff(CUTS).tolist()
        assert computed.index.equals(FRAME.index)
        assert pd.DataFrame(computed).dtypes.equals(pd.DataFrame(result._meta).dtypes)
        assert computed.ndim == min(expected.ndim, 2)
        assert_array_equal(computed.to_numpy().reshape(expected.shape), expected)


@pytest.mark.parametrize("case", CASES)
def test_an_array_gives_a_lazy_array_with_the_same_row_chunks(case):
    model, lazy = fitted(case, MATRIX), cut(MATRIX).rechunk({1: 3})
    for method in CASES[case][2]:
        with never_computing():
            result = getattr(model, method)(lazy)
        expected = getattr(model, method)(MATRIX)
        assert (result.chunks[0], result.shape) == (lazy.chunks[0], expected.shape)
        assert result.dtype == expected.dtype
        assert_array_equal(result.compute(), expected)


def test_predictions_join_their_frame_and_name_their_columns():
    model, lazy = fitted("three classes", FRAME), dd.from_pandas(FRAME.set_axis(Y), 4)
    probabilities = model.predict_proba(lazy)
    assert list(probabilities.columns) == ["high", "low", "middling"]
    assert lazy.known_divisions and probabilities.divisions == lazy.divisions
    joined = lazy.assign(high=probabilities["high"]).compute()
    assert_array_equal(joined["high"], model.predict_proba(joined)[:, 0])


def test_probabilities_of_any_labels_can_be_written_to_parquet(tmp_path):
    fitted("two classes", FRAME).predict_proba(cut(FRAME)).to_parquet(tmp_path)
    assert list(pd.read_parquet(tmp_path).columns) == ["False", "True"]


def test_a_ranker_predicts_on_chunks_of_unknown_length():
    model = GradientBoostingRanker(n_estimators=3, learning_rate=0.1)
    model.fit(MATRIX, as_classes(Y, 3), qid=np.arange(len(Y)) // 20)
    lazy = cut(MATRIX)
    predicted = model.predict(lazy[lazy[:, 0] > 0])
    assert_array_equal(predicted.compute(), model.predict(MATRIX[MATRIX[:, 0] > 0]))


def test_the_graph_has_the_model_once_and_as_it_was():
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(MATRIX, Y)
    expected, lazy = model.predict(MATRIX), model.predict(cut(MATRIX))
    model.fit(MATRIX, -Y)
    assert sum("stagewise-model" in str(key) for key in lazy.__dask_graph__()) == 1
    assert_array_equal(lazy.compute(), expected)
    assert_array_equal(model.predict(cut(MATRIX)).compute(), model.predict(MATRIX))


def test_offsets_go_with_their_rows():
    offset, frame = np.linspace(-1, 1, len(Y)), pd.DataFrame(MATRIX)
    model = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1).fit(
        MATRIX, Y > 4, offset=offset
    )
    for X, given in (
        (cut(MATRIX), offset),
        (cut(MATRIX), cut(offset, OTHER_CUTS)),
        (cut(MATRIX), cut(pd.Series(offset))),
        (cut(frame), cut(pd.Series(offset))),
        (cut(frame), cut(offset)),
    ):
        for method in map(model.__getattribute__, CLASSIFYING):
            assert_array_equal(method(X, offset=given).compute(), method(MATRIX, offset=offset))
    with pytest.raises(ValueError, match="needs offset="):
        model.predict(cut(MATRIX))
    with pytest.raises(ValueError, match="offset has 599 rows, but X has 600"):
        model.predict(cut(MATRIX), offset=offset[1:])
    with pytest.raises(ValueError, match=r"offset has 1 partition.* and X has 6"):
        model.predict(cut(frame), offset=offset)
    shifted = cut(pd.Series(offset), (0, 1, 2, 3, 4, 5, 600))
    with pytest.raises(ValueError, match=r"A partition of X has .* but that of offset has"):
        model.predict(cut(frame), offset=shifted).compute()


@pytest.mark.parametrize("case", ["regressor", "two targets", "quantiles", "three classes", "R2"])
def test_score_is_that_of_the_whole_table(case):
    model, y, weights = fitted(case, FRAME), CASES[case][1], weights_around_one(len(Y))
    weights[: CUTS[1]] = 0
    lazy = cut(FRAME)
    assert model.score(lazy, cut(y)) == pytest.approx(model.score(FRAME, y), rel=1e-12)
    score = model.score(lazy, y, cut(pd.Series(weights), OTHER_CUTS))
    assert score == pytest.approx(model.score(FRAME, y, weights), rel=1e-12)


@pytest.mark.parametrize("y", [Y + 1e9, np.full(len(Y), 0.25)])
def test_score_of_a_distant_or_constant_target(y):
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(MATRIX, y)
    for target in y, y + 1:
        assert model.score(cut(MATRIX), target) == pytest.approx(model.score(MATRIX, target))


def test_score_names_what_is_wrong():
    model, lazy = fitted("regressor", MATRIX), cut(MATRIX)
    with pytest.raises(ValueError, match="X has 600 rows and y has 599"):
        model.score(lazy, Y[1:])
    with pytest.raises(ValueError, match="weights are all zero"):
        model.score(lazy, Y, np.zeros(len(Y)))
    with pytest.raises(ValueError, match="y has 2 columns"):
        model.score(lazy, TWO_TARGETS)


@pytest.mark.parametrize("X", [cut(MATRIX), cut(pd.DataFrame(MATRIX))])
def test_no_other_method_gathers_the_rows(X):
    regressor, classifier = fitted("R2", MATRIX), fitted("AdaBoost", MATRIX)
    for call in (
        lambda: next(regressor.staged_predict(X)),
        lambda: next(regressor.staged_score(X, Y)),
        lambda: next(regressor.staged_resampling_counts(X, Y)),
        lambda: regressor.calibrate(X, Y),
        lambda: regressor.partial_dependence(X, 0),
        lambda: regressor.suspect_rows(X, Y),
        lambda: regressor.estimators_[0].predict(X),
        lambda: next(classifier.staged_predict_proba(X)),
        lambda: next(classifier.staged_sample_weights(X, WORDS)),
        lambda: classifier.margins(X, WORDS),
    ):
        with never_computing(), pytest.raises(ValueError, match=r"X\.compute\(\)"):
            call()


def test_collections_without_rows_and_columns_are_refused():
    model = fitted("regressor", MATRIX)
    for X in dask.delayed(MATRIX), dask.bag.from_sequence([1]):
        with pytest.raises(TypeError, match="only a DataFrame, a Series or an Array"):
            model.predict(X)
    with pytest.raises(ValueError, match="rows by columns"):
        model.predict(da.ones(4))


def test_a_wrapper_that_could_hold_a_dask_array_but_does_not(monkeypatch):
    class Wrapper(np.ndarray):
        def __dask_graph__(self):
            return None

    model = fitted("regressor", MATRIX)
    assert_array_equal(model.predict(MATRIX.view(Wrapper)), model.predict(MATRIX))
    monkeypatch.delitem(sys.modules, "dask")
    assert_array_equal(model.predict(MATRIX.view(Wrapper)), model.predict(MATRIX))


def test_sparse_blocks_are_predicted():
    model = fitted("regressor", MATRIX)
    predicted = model.predict(cut(MATRIX).map_blocks(scipy.sparse.csr_array))
    assert_array_equal(predicted.compute(), model.predict(MATRIX))


def test_dask_is_not_imported_until_a_collection_arrives():
    script = "import sys, stagewise; stagewise.load; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
