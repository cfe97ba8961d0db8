"""One pool of threads for the process, which kernels hand tasks to without the GIL.

The caller is thread 0. It posts a job, invites the background threads, and starts on the tasks
itself. Tasks are claimed one at a time, so a thread that is late, descheduled or lost to a `fork`
is not waited for. A second caller that finds the pool taken runs its own tasks alone.
"""

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np

from stagewise.runtime.compiling import compile_entry, kernel, subroutine
from stagewise.runtime.instructions import atomic_add, atomic_read, atomic_replace, atomic_swap
from stagewise.runtime.jobs import (
    CALLER_PAUSES,
    THREAD_PAUSES,
    call_task,
    pause,
    task_launcher,
    wait,
    wake,
)
from stagewise.runtime.structs import Struct

MAX_THREADS = 256

# The control block has a row per thread, wider than a cache line, and a last row for the job.
_STATE, _LOCK, _NEXT_TASK, _LAST_TASK = 0, 1, 16, 17
_JOB = MAX_THREADS
_TAKEN, _TASK, _ARGUMENTS, _N_THREADS, _FAILED = 0, 16, 17, 18, 19
_IDLE, _INVITED, _WORKING, _ASLEEP = range(4)
_NAP_MICROSECONDS, _FOREVER = 50, -1

_control = np.zeros((MAX_THREADS + 1, 32), np.int64)
_threads: list[threading.Thread] = []
_starting = threading.Lock()


class ThreadPool(Struct):
    """The right to use up to `size` threads."""

    control: np.ndarray
    size: int


def thread_pool(n_jobs: int | None) -> ThreadPool:
    """None means every core the process may use; -1 too, -2 all but one, and so on."""
    size = n_jobs if n_jobs and n_jobs > 0 else available_cores() + 1 + (n_jobs or -1)
    return _pool(min(max(size, 1), MAX_THREADS))


@functools.cache
def available_cores() -> int:
    """Honours affinity, container quotas, and the limit that joblib gives each of its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(joblib.cpu_count(), int(limit) if limit.isdigit() else MAX_THREADS))


def parallel_subroutine(task: Callable[..., None]) -> Callable[..., None]:
    """Like `parallel`, but for kernels to call, as `run(pool, n_tasks, (arguments))`."""
    return task_launcher(subroutine(task), _run_job)


def parallel(task: Callable[..., None]) -> Callable[..., None]:
    """Turn `task(index, thread, *arguments)` into the kernel `run(pool, n_tasks, *arguments)`.

    `thread` is below `pool.size` and picks scratch space. Results must not depend on it.
    """
    # Numba types `*arguments` in slow Python at every call, so the parameters are spelled out.
    names = ", ".join(list(inspect.signature(task).parameters)[2:])
    source = f"def run(pool, n_tasks, {names}): launch(pool, n_tasks, ({names},))"
    scope: dict[str, Any] = {"launch": parallel_subroutine(task), "__name__": __name__}
    exec(compile(source, task.__code__.co_filename, "exec"), scope)
    scope["run"].__qualname__ = f"{task.__qualname__}.run"  # keys its cache entry
    return compile_entry(scope["run"], nogil=True)


@functools.cache
def _pool(size: int) -> ThreadPool:
    with _starting:
        if size > 1 and not _control[0, _LOCK]:
            _control[0, _LOCK] = _held_lock()
        while len(_threads) < size - 1:
            thread = len(_threads) + 1
            _control[thread, _LOCK] = _held_lock()
            _serve(_control, 0)  # compile here, where an error reaches the caller
            _threads.append(threading.Thread(target=_serve, args=(_control, thread), daemon=True))
            _threads[-1].start()
    return ThreadPool(control=_control, size=size)


def _held_lock() -> int:
    """A CPython lock: the one portable thing that compiled code can sleep on without the GIL."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return int(lock)


def _forget_threads() -> None:
    global _starting
    _starting = threading.Lock()
    _control[:, _STATE] = _IDLE
    _control[_JOB] = 0
    _threads.clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


@subroutine
def _run_job(pool: ThreadPool, n_tasks: int, task: int, arguments: int) -> None:
    control, n_threads, failed = pool.control, min(pool.size, n_tasks), 0
    if n_threads > 1 and atomic_replace(control, (_JOB, _TAKEN), 0, 1):
        _post(control, n_threads, n_tasks, task, arguments)
        _claim_tasks(control, 0)
        _await_threads(control, n_threads)
        failed = atomic_swap(control, (_JOB, _FAILED), 0)
        atomic_swap(control, (_JOB, _TAKEN), 0)
    else:
        for index in range(n_tasks):
            failed |= call_task(task, arguments, index, 0)
    if failed:
        raise RuntimeError("a task failed inside a kernel")


@subroutine
def _post(control: np.ndarray, n_threads: int, n_tasks: int, task: int, arguments: int) -> None:
    control[_JOB, _TASK], control[_JOB, _ARGUMENTS] = task, arguments
    control[_JOB, _N_THREADS] = n_threads
    # Each thread starts on its own range of tasks, whose rows are likely still in its cache.
    for thread in range(n_threads):
        control[thread, _NEXT_TASK] = n_tasks * thread // n_threads
        control[thread, _LAST_TASK] = n_tasks * (thread + 1) // n_threads - 1
    for thread in range(1, n_threads):
        if atomic_swap(control, (thread, _STATE), _INVITED) == _ASLEEP:
            wake(control[thread, _LOCK])


@subroutine
def _claim_tasks(control: np.ndarray, thread: int) -> None:
    n_threads = control[_JOB, _N_THREADS]
    for step in range(n_threads):
        owner = (thread + step) % n_threads
        while True:
            index = atomic_add(control, (owner, _NEXT_TASK), 1)
            if index > control[owner, _LAST_TASK]:
                break
            if call_task(control[_JOB, _TASK], control[_JOB, _ARGUMENTS], index, thread):
                atomic_swap(control, (_JOB, _FAILED), 1)


@subroutine
def _await_threads(control: np.ndarray, n_threads: int) -> None:
    for thread in range(1, n_threads):
        atomic_replace(control, (thread, _STATE), _INVITED, _IDLE)
        pauses = 0
        while atomic_read(control, (thread, _STATE)) == _WORKING:
            pause()
            pauses += 1
            if pauses > CALLER_PAUSES:  # give up this core: the other thread may need it
                wait(control[0, _LOCK], _NAP_MICROSECONDS)


@kernel
def _serve(control: np.ndarray, thread: int) -> None:
    """A background thread's loop. It returns at once for thread 0, which is how it is compiled."""
    pauses = 0
    while thread:
        pause()
        pauses += 1
        invited = atomic_read(control, (thread, _STATE)) == _INVITED
        if invited and atomic_replace(control, (thread, _STATE), _INVITED, _WORKING):
            _claim_tasks(control, thread)
            atomic_swap(control, (thread, _STATE), _IDLE)
            pauses = 0
        elif pauses > THREAD_PAUSES:
            if atomic_replace(control, (thread, _STATE), _IDLE, _ASLEEP):
                wait(control[thread, _LOCK], _FOREVER)
            pauses = 0
