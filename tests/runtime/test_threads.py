import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from stagewise.runtime import scheduler
from stagewise.runtime import threads as threads_module
from stagewise.runtime.instructions import atomic_add
from stagewise.runtime.threads import available_cores, parallel, thread_pool


@parallel
def tally(task, thread, visits, threads, failing):
    if task == failing:
        raise ValueError("this task fails")
    threads[task] = thread
    atomic_add(visits, task, 1)


@parallel
def meet(task, thread, arrived, met):
    """Wait, but not for ever, until all the tasks are running at once."""
    atomic_add(arrived, 0, 1)
    for _ in range(2_000_000_000):
        if atomic_add(arrived, 0, 0) == len(met):
            met[task] = thread
            return


def run_tally(n_threads, n_tasks, failing=-1):
    visits, threads = np.zeros((2, n_tasks), np.int64)
    tally(thread_pool(n_threads), n_tasks, visits, threads, failing)
    assert (visits == 1).all() and (threads < n_threads).all()


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 7, 20_000])
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_every_task_runs_once(n_threads, n_tasks):
    for _ in range(20):
        run_tally(n_threads, n_tasks)


def test_background_threads_take_tasks():
    met = np.full(3, -1)
    meet(thread_pool(3), 3, np.zeros(1, np.int64), met)
    assert sorted(met) == [0, 1, 2]


def test_sleeping_threads_wake_each_other():
    pool, met = thread_pool(7), np.full(7, -1)
    time.sleep(0.05)
    meet(pool, 7, np.zeros(1, np.int64), met)
    assert sorted(met) == list(range(7))


def test_all_threads_go_to_sleep_after_a_job():
    run_tally(20, 20)
    states = thread_pool(20).control[scheduler.FIRST_THREAD + 1 :][:19, scheduler._STATE]
    deadline = time.monotonic() + 60
    while not (states == scheduler._ASLEEP).all():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@parallel
def outlast_the_caller(task, thread, counts):
    """The caller's task ends once the other has begun, and that goes on for milliseconds."""
    if thread:
        for _ in range(2_000_000):
            atomic_add(counts, 0, 1)
    for _ in range(2_000_000_000):
        if atomic_add(counts, 0, 0):
            return


def test_a_caller_that_sleeps_is_woken_when_the_last_task_ends():
    for _ in range(3):
        counts = np.zeros(1, np.int64)
        outlast_the_caller(thread_pool(2), 2, counts)
        assert counts[0] == 2_000_000


def test_python_calls_run_side_by_side_in_the_callers_context():
    barrier = threading.Barrier(3, timeout=60)

    def call(item):
        barrier.wait()
        return item, np.geterr()["over"]

    with np.errstate(over="raise"):
        assert thread_pool(3).map(call, "abcdef") == [(item, "raise") for item in "abcdef"]
    assert thread_pool(3).n_callers == 1


@pytest.mark.parametrize("n_threads", [1, 2, 5, 20])
def test_python_calls_may_run_kernels_and_further_calls(n_threads):
    def inner(n_tasks):
        run_tally(n_threads, n_tasks)
        return n_tasks

    pool, sizes = thread_pool(n_threads), [2, 3_000, 7, 500]
    assert pool.map(lambda _: pool.map(inner, sizes), range(40)) == [sizes] * 40


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_the_first_error_is_raised_once_the_running_calls_have_ended(kind):
    barrier, ended = threading.Barrier(3, timeout=60), []

    def call(item):
        barrier.wait()
        time.sleep(0.02 * (item == 0))
        ended.append(item)
        raise kind(item)

    with pytest.raises(kind, match="0"):
        thread_pool(3).map(call, range(9))
    assert sorted(ended) == [0, 1, 2]


def test_callers_may_overlap():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_tally, [2, 3] * 200, [3_000] * 400))


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_failed_task_raises_and_the_pool_works_on(n_threads):
    for failing in (0, 4_999):
        with pytest.raises(RuntimeError, match="task failed"):
            run_tally(n_threads, 5_000, failing)
        run_tally(n_threads, 5_000)


@pytest.mark.parametrize(("n_jobs", "size"), [(None, 4), (-1, 4), (-2, 3), (-9, 1), (1, 1), (5, 5)])
def test_n_jobs_has_scikit_learns_meaning(monkeypatch, n_jobs, size):
    monkeypatch.setattr(threads_module, "available_cores", lambda: 4)
    assert thread_pool(n_jobs).size == size


@pytest.mark.parametrize(("limit", "cores"), [("", 6), ("2", 2), ("64", 6), ("0", 1), ("many", 6)])
def test_a_quota_and_a_workers_limit_cap_the_cores(monkeypatch, limit, cores):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)  # joblib reads the container's quota
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert available_cores.__wrapped__() == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_affinity_is_honoured_and_background_threads_do_not_hold_up_the_exit():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from stagewise.runtime.threads import thread_pool\n"
        "print(thread_pool(None).size, thread_pool(3).size)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120).split() == [
        b"1",
        b"3",
    ]
