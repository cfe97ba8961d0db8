"""One pool of threads for the process, which kernels hand tasks to without the GIL.

The calling thread leads: it posts a job, invites helpers, and starts on the tasks itself. Tasks
are claimed one at a time, so a helper that is late, descheduled or lost to a `fork` is simply
not waited for. A second caller that finds the pool taken runs its own tasks alone.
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
    HELPER_PAUSES,
    LEADER_PAUSES,
    call_task,
    pause,
    task_launcher,
    wait,
    wake,
)
from stagewise.runtime.structs import Struct

MAX_THREADS = 256

# The board has a row per thread, each wider than a cache line, and a last row for the job.
_STATE, _LOCK, _NEXT_TASK, _LAST_TASK = 0, 1, 16, 17
_JOB = MAX_THREADS
_TAKEN, _TASK, _ARGUMENTS, _CREW, _FAILED = 0, 16, 17, 18, 19
_IDLE, _INVITED, _WORKING, _ASLEEP = range(4)
_NAP_MICROSECONDS, _FOREVER = 50, -1

_board = np.zeros((MAX_THREADS + 1, 32), np.int64)
_helpers: list[threading.Thread] = []
_hiring = threading.Lock()


class ThreadPool(Struct):
    """The right to use up to `size` threads."""

    board: np.ndarray
    size: int


def thread_pool(n_jobs: int | None) -> ThreadPool:
    """None means every core the process may use; -1 too, -2 all but one, and so on."""
    size = n_jobs if n_jobs and n_jobs > 0 else available_cores() + 1 + (n_jobs or -1)
    return _pool(min(max(size, 1), MAX_THREADS))


@functools.cache
def available_cores() -> int:
    """Honours affinity, container quotas, and the share that joblib gives each of its workers."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(joblib.cpu_count(), int(share) if share.isdigit() else MAX_THREADS))


def parallel_subroutine(task: Callable[..., None]) -> Callable[..., None]:
    """Like `parallel`, but for kernels to call, as `run(pool, n_tasks, (arguments))`."""
    return task_launcher(subroutine(task), _lead)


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
    with _hiring:
        if size > 1 and not _board[0, _LOCK]:
            _board[0, _LOCK] = _held_lock()
        while len(_helpers) < size - 1:
            thread = len(_helpers) + 1
            _board[thread, _LOCK] = _held_lock()
            _serve(_board, 0)  # compile here, where an error reaches the caller
            _helpers.append(threading.Thread(target=_serve, args=(_board, thread), daemon=True))
            _helpers[-1].start()
    return ThreadPool(board=_board, size=size)


def _held_lock() -> int:
    """A CPython lock: the one portable thing that compiled code can sleep on without the GIL."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return int(lock)


def _forget_helpers() -> None:
    global _hiring
    _hiring = threading.Lock()
    _board[:, _STATE] = _IDLE
    _board[_JOB] = 0
    _helpers.clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


@subroutine
def _lead(pool: ThreadPool, n_tasks: int, task: int, arguments: int) -> None:
    board, comm, failed = pool.board, min(pool.size, n_tasks), 0
    if comm > 1 and atomic_replace(board, (_JOB, _TAKEN), 0, 1):
        _post(board, comm, n_tasks, task, arguments)
        _claim_tasks(board, 0)
        _await_helpers(board, comm)
        failed = atomic_swap(board, (_JOB, _FAILED), 0)
        atomic_swap(board, (_JOB, _TAKEN), 0)
    else:
        for index in range(n_tasks):
            failed |= call_task(task, arguments, index, 0)
    if failed:
        raise RuntimeError("a task failed inside a kernel")


@subroutine
def _post(board: np.ndarray, comm: int, n_tasks: int, task: int, arguments: int) -> None:
    board[_JOB, _TASK], board[_JOB, _ARGUMENTS], board[_JOB, _CREW] = task, arguments, comm
    # Each thread starts on its own share, so that from job to job it finds its rows in its cache.
    for thread in range(comm):
        board[thread, _NEXT_TASK] = n_tasks * thread // comm
        board[thread, _LAST_TASK] = n_tasks * (thread + 1) // comm - 1
    for thread in range(1, comm):
        if atomic_swap(board, (thread, _STATE), _INVITED) == _ASLEEP:
            wake(board[thread, _LOCK])


@subroutine
def _claim_tasks(board: np.ndarray, thread: int) -> None:
    comm = board[_JOB, _CREW]
    for step in range(comm):
        owner = (thread + step) % comm
        while True:
            index = atomic_add(board, (owner, _NEXT_TASK), 1)
            if index > board[owner, _LAST_TASK]:
                break
            if call_task(board[_JOB, _TASK], board[_JOB, _ARGUMENTS], index, thread):
                atomic_swap(board, (_JOB, _FAILED), 1)


@subroutine
def _await_helpers(board: np.ndarray, comm: int) -> None:
    for thread in range(1, comm):
        atomic_replace(board, (thread, _STATE), _INVITED, _IDLE)
        pauses = 0
        while atomic_read(board, (thread, _STATE)) == _WORKING:
            pause()
            pauses += 1
            if pauses > LEADER_PAUSES:  # give up this core: the helper may be needing it
                wait(board[0, _LOCK], _NAP_MICROSECONDS)


@kernel
def _serve(board: np.ndarray, thread: int) -> None:
    """A helper's whole life. Thread 0 is the leader, and returns at once."""
    pauses = 0
    while thread:
        pause()
        pauses += 1
        invited = atomic_read(board, (thread, _STATE)) == _INVITED
        if invited and atomic_replace(board, (thread, _STATE), _INVITED, _WORKING):
            _claim_tasks(board, thread)
            atomic_swap(board, (thread, _STATE), _IDLE)
            pauses = 0
        elif pauses > HELPER_PAUSES:
            if atomic_replace(board, (thread, _STATE), _IDLE, _ASLEEP):
                wait(board[thread, _LOCK], _FOREVER)
            pauses = 0
