"""Forks, threads, worker processes, Ctrl-C and a full disk."""

import errno
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numpy.testing import assert_array_equal
from oracles.samples import regression_sample, scores_of
from sklearn.model_selection import GridSearchCV

from stagewise import load
from stagewise.runtime.threads import thread_pool

X, Y = regression_sample(9_000)  # enough rows for threads to share
BRIEF = {"n_estimators": 5, "n_jobs": 2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit(fixed):
    expected = fixed.scores(X, Y, **BRIEF)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(
            pool.apply_async(_scores, (fixed.new(**BRIEF), fixed.target(Y))).get(60), expected
        )
    assert_array_equal(fixed.scores(X, Y, **BRIEF), expected)


def _scores(estimator, y):
    return scores_of(estimator.fit(X, y), X)


def test_threads_can_fit_and_predict_at_once(fixed):
    shared = fixed.fit(X, Y, **BRIEF)

    def work(number):
        if number % 6 == 0:
            return fixed.scores(X, Y, **BRIEF)
        if number % 2:
            return shared.predict(X[number * 100 :])
        return [shared.predict(row[None])[0] for row in X[number::90]]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(24)))
    for number, result in enumerate(results):
        assert_array_equal(result, work(number))


def test_a_parallel_grid_search_equals_a_serial_one(fixed):
    searches = [
        GridSearchCV(
            fixed.new(n_estimators=5),
            {"max_depth": [1, 3]},
            cv=2,
            n_jobs=n_jobs,
            error_score="raise",
        )
        for n_jobs in (1, -1)
    ]
    with joblib.parallel_config("loky"):
        results = [search.fit(X, fixed.target(Y)).cv_results_ for search in searches]
    assert_array_equal(*(result["mean_test_score"] for result in results))


def test_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    size = joblib.delayed(lambda: thread_pool(None).size)
    assert joblib.Parallel(-1)([size(), size()]) == [1, 1]


def test_ctrl_c_stops_a_fit_and_the_estimator_can_be_fitted_again(fixed):
    expected = fixed.scores(X, Y, **BRIEF)
    endless = fixed.new(**BRIEF | {"n_estimators": 10**6, "learning_rate": 1e-3})
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            endless.fit(X, fixed.target(Y))
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    endless.set_params(**fixed.new(**BRIEF).get_params())
    assert_array_equal(_scores(endless, fixed.target(Y)), expected)


def test_a_save_that_runs_out_of_room_leaves_the_old_file(fixed, tmp_path):
    resource = pytest.importorskip("resource")
    old, new = fixed.fit(X, Y, n_estimators=1), fixed.fit(X, Y, **BRIEF)
    old.save(tmp_path / "model")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as raised:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
            new.save(tmp_path / "model")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert_array_equal(scores_of(load(tmp_path / "model"), X), scores_of(old, X))


def test_a_damaged_file_is_refused(fixed, tmp_path):
    fixed.fit(X, Y, **BRIEF).save(tmp_path / "model")
    data = (tmp_path / "model").read_bytes()
    middle = len(data) // 2
    for damaged in (b"", data[:-1], data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]):
        (tmp_path / "model").write_bytes(damaged)
        with pytest.raises(ValueError, match="model"):
            load(tmp_path / "model")
