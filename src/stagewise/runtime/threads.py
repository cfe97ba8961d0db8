"""One pool of threads for the process, which kernels hand tasks to without the GIL.

Kernels reach `scheduler.py` by its address, so it is compiled once and not into each of them.
"""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import joblib
import numpy as np

from stagewise.runtime.compiling import compile_entry, subroutine
from stagewise.runtime.jobs import call_task, stack_address, task_launcher
from stagewise.runtime.structs import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256


class ThreadPool(Struct):
    """The right to use up to `size` threads."""

    size: int
    control: np.ndarray = np.empty((0, 0), np.int64)  # the scheduler's state
    scheduler: int = 0  # its address
    n_callers: int = 1  # how many calls of `map` are sharing the threads

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call a Python function on each item, side by side, and return the results in order.

        Threads with no call to run work on the others' kernels. The calls must not wait for each
        other. An error stops more from starting, and is raised once the running ones have ended.
        """
        if min(self.size, len(items)) < 2:
            return [function(item) for item in items]
        from stagewise.runtime.background import map_calls

        return map_calls(self, function, items)


_ONE_THREAD = ThreadPool(size=1)


def thread_pool(n_jobs: int | None) -> ThreadPool:
    """None means every core the process may use; -1 too, -2 all but one, and so on."""
    size = n_jobs if n_jobs and n_jobs > 0 else available_cores() + 1 + (n_jobs or -1)
    return _pool_starter()(min(size, MAX_THREADS)) if size > 1 else _ONE_THREAD


@functools.cache
def _pool_starter() -> Callable[[int], ThreadPool]:
    """Imported late: the scheduler imports this file, and one thread does not need it."""
    from stagewise.runtime.background import start_pool

    return start_pool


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


@subroutine
def _run_job(pool: ThreadPool, n_tasks: int, task: int, arguments: int) -> None:
    n_threads, failed = min(pool.size, n_tasks), 0
    if n_threads > 1:
        job = stack_address((pool, task, arguments))
        failed = call_task(pool.scheduler, job, n_tasks, n_threads)
    else:
        for index in range(n_tasks):
            failed |= call_task(task, arguments, index, 0)
    if failed:
        raise RuntimeError("a task failed inside a kernel")
