"""Recording a fit as the work that several threads would share, while one thread does it all.

The fit gets a pool of the size in question, so it cuts its work as it would for that many threads.
The pool's scheduler and `map` are swapped for ones that run everything in turn and note the times.
A second thread watches who holds the GIL. This needs Linux, and Python 3.11, the last version that
keeps the GIL's holder in a global variable.
"""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numba
import numpy as np

from stagewise.runtime.compiling import kernel, subroutine
from stagewise.runtime.instructions import atomic_read
from stagewise.runtime.jobs import call_task, task_address
from stagewise.runtime.threads import thread_pool
from stagewise.training import fold_ensemble

MOST_EVENTS = 50_000_000  # only the pages that are used take memory
_clock_gettime = numba.types.ExternalFunction("clock_gettime", numba.int32(numba.int32, numba.intp))
_gil_holder = numba.types.ExternalFunction("_PyThreadState_UncheckedGet", numba.intp())


class Serial(NamedTuple):
    microseconds: float
    holds_gil: bool


class Job(NamedTuple):
    tasks: list[float]  # microseconds


class Calls(NamedTuple):
    calls: list[list]  # the steps of each call of a `map`


@subroutine
def _note(log, label):
    """Append the time and a label. Row 0 counts the rows, and row 1 is the clock's."""
    _clock_gettime(time.CLOCK_MONOTONIC, log[1].ctypes.data)
    log[0, 0] += 1
    log[log[0, 0] + 1, 0], log[log[0, 0] + 1, 1] = log[1, 0] * 10**9 + log[1, 1], label


@subroutine
def _run_in_turn(n_tasks, n_threads, pool, task, arguments):
    _note(pool.control, n_tasks)
    for index in range(n_tasks):
        if call_task(task, arguments, index, 0):
            raise RuntimeError("a task failed")
        _note(pool.control, 0)


_address = task_address(_run_in_turn)


@kernel
def _recording_scheduler(pool):
    return _address((pool, np.int64(0), np.int64(0)))


@kernel
def _watch_gil(log):
    """Note each change, until the log's second cell is set."""
    was_held = True
    while not atomic_read(log, (0, 1)):
        is_held = _gil_holder() != 0
        if is_held != was_held:
            _note(log, is_held)
            was_held = is_held


@contextmanager
def _watching_gil():
    log = np.zeros((MOST_EVENTS, 2), np.int64)
    watcher = threading.Thread(target=_watch_gil, args=(log,))
    watcher.start()
    while not log[0, 0]:
        time.sleep(0.001)
    try:
        yield log
    finally:
        log[0, 1] = 1
        watcher.join()


def record(fit, n_threads):
    """The steps of `fit(n_threads)`, with the time of interrupts spread evenly over the tasks.

    Left in the task that it struck, each interrupt of the long recording would hold up all the
    threads. So a task gets the lesser of its times in two runs, scaled to keep the total.
    """
    earlier, steps = _record_once(fit, n_threads), _record_once(fit, n_threads)
    jobs = list(_jobs_in(steps))
    total = sum(sum(job.tasks) for job in jobs)
    for job, twin in zip(jobs, _jobs_in(earlier), strict=True):
        job.tasks[:] = map(min, job.tasks, twin.tasks)
    scale = total / (sum(sum(job.tasks) for job in jobs) or 1)
    for job in jobs:
        job.tasks[:] = [scale * task for task in job.tasks]
    return steps


def _jobs_in(steps):
    for step in steps:
        if isinstance(step, Job):
            yield step
        elif isinstance(step, Calls):
            for call in step.calls:
                yield from _jobs_in(call)


def _record_once(fit, n_threads):
    pool, marks = thread_pool(n_threads), []

    def map_in_turn(function, items):
        n_before, results = pool.n_callers, []
        pool.n_callers = min(n_before + max(len(items) - 1, 0), n_threads)
        marks.append((time.monotonic_ns(), "begin"))
        for item in items:
            marks.append((time.monotonic_ns(), "call"))
            results.append(function(item))
        marks.append((time.monotonic_ns(), "end"))
        pool.n_callers = n_before
        return results

    # Folds time both ways of advancing. On this clock, side by side is the quicker.
    clock = SimpleNamespace(perf_counter=lambda: -len(marks))
    real, jobs = (pool.control, pool.scheduler), np.zeros((MOST_EVENTS, 2), np.int64)
    pool.control, pool.scheduler, pool.map = jobs, _recording_scheduler(pool), map_in_turn
    try:
        with mock.patch.object(fold_ensemble, "time", clock), _watching_gil() as gil:
            start = time.monotonic_ns()
            fit(n_threads)
            stop = time.monotonic_ns()
    finally:
        pool.control, pool.scheduler = real
        del pool.map
    changes = [(at, bool(held)) for at, held in _rows(gil).tolist() if start < at < stop]
    events = [*marks, *changes, *_jobs_of(_rows(jobs)), (stop, True)]
    return _steps_of(sorted(events, key=lambda event: event[0]), start)


def _rows(log):
    return log[2 : log[0, 0] + 2]


def _jobs_of(rows):
    durations = (np.diff(rows[:, 0]) / 1000).tolist()
    firsts = np.flatnonzero(rows[:, 1])
    for first, (at, n_tasks) in zip(firsts.tolist(), rows[firsts].tolist(), strict=True):
        yield at, Job(durations[first : first + n_tasks])


def _steps_of(events, now):
    stack, holds_gil = [[]], True  # the steps of each open call, outermost first
    for at, event in events:
        if at > now:
            stack[-1].append(Serial((at - now) / 1000, holds_gil))
            now = at
        if isinstance(event, bool):
            holds_gil = event
        elif isinstance(event, Job):
            stack[-1].append(event)
            now += 1000 * sum(event.tasks)
        elif event == "begin":
            stack[-1].append(Calls([]))
            stack.append([])
        elif event == "call":
            stack[-1] = []
            stack[-2][-1].calls.append(stack[-1])
        else:
            stack.pop()
    return stack[0]
