"""Local Dask clusters, tables in uneven partitions, and faults to plant in a worker."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from oracles.samples import regression_sample

from stagewise.dask import worker as worker_side
from stagewise.model.file import dumps

CUTS = 0, 90, 90, 250, 251, 420, 600  # an empty partition, and one with a single row
LOCAL = {
    "threads_per_worker": 1,
    "silence_logs": False,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # it serves HTTP regardless
}


@contextmanager
def local_client(n_workers=2, **options):
    settings = LOCAL | options
    if options != {"processes": False}:
        settings["host"] = "127.0.0.1"
    with (
        LocalCluster(n_workers=n_workers, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def messy_sample(n_rows=CUTS[-1], seed=0):
    """Missing values, dates, and text whose last word only the last rows have."""
    X, y = regression_sample(n_rows, seed=seed, n_values=1000)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.loc[rng.random(n_rows) < 0.1, "b"] = np.nan
    frame["word"] = [*rng.choice(["one", "two", "three"], n_rows - 40), *["late"] * 40]
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n_rows), "D")
    return frame, y + frame["word"].str.len().to_numpy()


def cut(values, cuts=CUTS):
    """A Dask frame, series or array, to match."""
    if isinstance(values, np.ndarray):
        return da.from_array(values, (tuple(np.diff(cuts)), *values.shape[1:]))
    parts = [dask.delayed(values.iloc[start:stop]) for start, stop in pairwise(cuts)]
    return dd.from_delayed(parts, meta=values.iloc[:0])


def state_of(estimator):
    return dumps(*estimator.model_.to_state())


def eventually(is_true, seconds=10):
    deadline = time.monotonic() + seconds
    while not is_true() and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_true()


def leftovers(client):
    """Whatever a fit has left on the cluster."""
    tasks = client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))
    on_workers = client.run(_leftovers, on_error="return").values()
    return [*tasks, *filter(None, on_workers)]


def _leftovers(dask_worker):
    files = [path.name for path in Path(dask_worker.local_directory).glob("stagewise-*")]
    sockets = psutil.Process().net_connections()
    ports = {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}
    own_ports = {dask_worker.port, dask_worker.http_server.port}
    threads = [thread.name for thread in threading.enumerate() if "Dask-Default" in thread.name]
    return [
        *files,
        *worker_side._active_fits,
        *ports - own_ports,
        *threads[dask_worker.state.nthreads :],
    ]


def plant(kind, method, n_calls, fault):
    """For `client.run`: `fault` happens once, on the method's call number `n_calls`."""
    original, calls = getattr(kind, method), count(1)

    def planted(*arguments, **options):
        if next(calls) == n_calls:
            setattr(kind, method, original)
            fault()
        return original(*arguments, **options)

    setattr(kind, method, planted)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def pause_above(fraction, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = fraction
