"""Workers that are killed, on a cluster of their own whose nannies start new ones."""

import logging
import os
import re
import threading
import time

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import futures_of, wait
from oracles.clusters import (
    cut,
    die,
    eventually,
    freeze,
    leftovers,
    local_client,
    messy_sample,
    pause_above,
    plant,
    state_of,
)
from oracles.samples import as_classes, regression_sample
from sklearn.base import clone

from stagewise import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.dask import cluster
from stagewise.dask import worker as worker_side
from stagewise.dask.attempt import Attempt
from stagewise.dask.communicator import WorkerCommunicator
from stagewise.dask.progress import ProgressRecorder
from stagewise.dask.spilling import SpilledPartition

pytestmark = pytest.mark.timeout(300)

FRAME, Y = messy_sample()
MATRIX, AMOUNTS = regression_sample(len(Y))
NOISY_LABELS = as_classes(Y + np.random.default_rng(0).normal(0, 6, len(Y)))  # for a short fit
PLAIN = GradientBoostingRegressor(n_estimators=12, learning_rate=0.1, subsample=0.8, random_state=0)
AUTOMATIC = GradientBoostingRegressor(n_models=1, learning_rate=0.4, random_state=0)


@pytest.fixture(scope="module")
def own_client():
    # Or the cluster closes a nanny whose worker is down again some seconds after an earlier kill.
    patience = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(patience), local_client() as client:
        yield client


@pytest.fixture
def client(own_client, caplog):
    assert eventually(lambda: len(own_client.nthreads()) == 2, 60)
    caplog.set_level(logging.WARNING, "stagewise.dask")
    with own_client.as_current():
        yield own_client
    assert eventually(lambda: not leftovers(own_client)), leftovers(own_client)


def rounds_kept(caplog):
    return list(map(int, re.findall(r"Resuming the fit after (\d+) rounds", caplog.text)))


def plant_in(client, position, *fault):
    worker = sorted(client.nthreads())[position]
    client.run(plant, *fault, workers=[worker])
    return worker


@pytest.mark.parametrize(
    ("model", "y", "position", "moment", "kept"),
    [
        (PLAIN, Y, 0, (SpilledPartition, "__init__", 2), []),
        (PLAIN, Y, 1, (WorkerCommunicator, "join", 1), [0]),
        (AUTOMATIC, Y, 0, (WorkerCommunicator, "exchange", 300), [0]),
        (PLAIN, Y, 0, (ProgressRecorder, "before_round", 8), [7]),
        (GradientBoostingClassifier(), NOISY_LABELS, 1, (ProgressRecorder, "before_round", 8), [7]),
        (AdaBoostClassifier(n_estimators=12), Y > 4, 1, (ProgressRecorder, "before_round", 8), [7]),
    ],
    ids=["loading", "connecting", "search", "rounds", "defaults", "AdaBoost"],
)
def test_a_killed_worker_does_not_change_the_model(
    client, caplog, model, y, position, moment, kept
):
    victim = plant_in(client, position, *moment, die)
    np.random.seed(0)
    resumed = clone(model).fit(cut(FRAME), cut(y))
    assert victim not in client.nthreads()
    assert rounds_kept(caplog) == kept
    np.random.seed(0)
    assert state_of(resumed) == state_of(clone(model).fit(FRAME, y))


def test_a_kill_during_the_refit_keeps_the_history_of_validation(client, caplog):
    expected = clone(AUTOMATIC).fit(FRAME, Y)
    plant_in(
        client,
        0,
        ProgressRecorder,
        "before_round",
        len(expected.history_["validation_loss"]) + 4,
        die,
    )
    assert state_of(clone(AUTOMATIC).fit(cut(FRAME), cut(Y))) == state_of(expected)
    assert rounds_kept(caplog) == [3]


def test_with_no_survivor_the_fit_resumes_from_the_copy_on_the_client(client, caplog):
    def die_once_the_client_has_a_checkpoint():
        (active,) = worker_side._active_fits.values()
        eventually(lambda: not active.recorder._checkpoints)
        time.sleep(0.5)
        die()

    X = cut(MATRIX, (0, len(MATRIX))).persist()
    wait(X)
    ((holder,),) = client.who_has(futures_of(X)).values()
    fault = ProgressRecorder, "before_round", 8, die_once_the_client_has_a_checkpoint
    client.run(plant, *fault, workers=[holder])
    resumed = clone(PLAIN).set_params(checkpoint_seconds=0).fit(X, AMOUNTS)
    assert state_of(resumed) == state_of(clone(PLAIN).fit(MATRIX, AMOUNTS))
    assert rounds_kept(caplog) == [7]


def test_a_frozen_worker_is_left_behind_once_the_scheduler_gives_it_up(client, caplog):
    pids = client.run(os.getpid)
    victim = plant_in(client, 0, ProgressRecorder, "before_round", 8, freeze)
    process = psutil.Process(pids[victim])

    async def remove(dask_scheduler):
        await dask_scheduler.remove_worker(victim, close=False, stimulus_id="time to live")

    def give_up():
        eventually(lambda: process.status() == psutil.STATUS_STOPPED, 240)
        client.run_on_scheduler(remove)

    threading.Thread(target=give_up).start()
    try:
        resumed = clone(PLAIN).fit(cut(MATRIX), AMOUNTS)
    finally:
        process.kill()
    assert state_of(resumed) == state_of(clone(PLAIN).fit(MATRIX, AMOUNTS))
    assert rounds_kept(caplog) == [7]


def test_lost_scattered_rows_end_the_fit(client):
    halves = zip(np.split(MATRIX, 2), client.nthreads(), strict=True)
    parts = [client.scatter(half, workers=[worker]) for half, worker in halves]
    X = da.concatenate([da.from_delayed(part, (300, 4), float) for part in parts])
    plant_in(client, 1, ProgressRecorder, "before_round", 3, die)
    with pytest.raises(RuntimeError, match="scattered data is lost"):
        clone(PLAIN).fit(X, AMOUNTS)
    for part in parts:  # the traceback may keep these for a while
        part.release()


def test_rows_that_come_out_differently_the_second_time_end_the_fit(client):
    X = cut(MATRIX).map_blocks(lambda rows: np.random.default_rng().permutation(rows))
    plant_in(client, 1, ProgressRecorder, "before_round", 3, die)
    with pytest.raises(RuntimeError, match="had other rows when Dask computed them again"):
        clone(PLAIN).fit(X, AMOUNTS)


def test_attempts_that_add_nothing_are_limited(monkeypatch):
    async def unreachable(*_, **__):
        raise OSError("a firewall is in the way")

    monkeypatch.setattr("stagewise.dask.communicator.connect", unreachable)
    with (
        local_client(processes=False) as client,
        client.as_current(),
        pytest.raises(RuntimeError, match=r"interrupted 4 times in a row.*a firewall"),
    ):
        clone(PLAIN).fit(cut(MATRIX), AMOUNTS)


def test_losing_the_last_worker_ends_the_fit(monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 0.5)
    with local_client(1, processes=False) as client, client.as_current():
        plant(ProgressRecorder, "before_round", 3, lambda: client.cluster.scale(0))
        with pytest.raises(RuntimeError, match="has had no workers"):
            clone(PLAIN).set_params(n_estimators=10**8).fit(cut(MATRIX), AMOUNTS)


@pytest.mark.parametrize("n_paused", [1, 2])
def test_a_worker_that_stays_paused_ends_the_fit(client, monkeypatch, n_paused):
    """Both are paused from the start, or one of them once it has its rows."""
    monkeypatch.setattr(cluster, "SECONDS_STALLED", 0.5)
    workers, submit = sorted(client.nthreads())[:n_paused], Attempt._submit

    def pause_at(fraction, status):
        client.run(pause_above, fraction, workers=workers)
        facts = client.scheduler_info
        assert eventually(lambda: {facts()["workers"][w]["status"] for w in workers} == {status})

    def pause():
        pause_at(1e-6, "paused")

    if n_paused == 2:
        pause()
    monkeypatch.setattr(Attempt, "_submit", lambda attempt: (pause(), submit(attempt)))
    X, y = regression_sample(600)
    try:
        with pytest.raises(MemoryError, match=f"{workers[0]} is paused"):
            GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(cut(X), y)
    finally:
        pause_at(0.8, "running")
