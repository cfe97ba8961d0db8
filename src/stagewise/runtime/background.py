"""The pool's background threads, and the Python calls that they run between compiled tasks."""

import collections
import contextlib
import contextvars
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagewise.runtime import scheduler
from stagewise.runtime.threads import ThreadPool

_control = np.zeros(scheduler.CONTROL_SHAPE, np.int64)
_threads: list[threading.Thread] = []
_starting = threading.Lock()
# What the requested threads are to call. Each returns the flag that its thread then lowers.
_requests: collections.deque[Callable[[], np.ndarray]] = collections.deque()
_callers: set[int] = set()  # the threads that are running a call of `map_calls`


@functools.cache
def start_pool(size: int) -> ThreadPool:
    pool = ThreadPool(control=_control, size=size)
    pool.scheduler = scheduler.scheduler_address(pool)
    scheduler.serve(_control, 0, np.zeros(1, np.int64))  # compile where an error reaches the caller
    with _starting:
        if not _threads:
            _control[: scheduler.N_SLOTS, scheduler.LOCK] = [
                _held_lock() for _ in range(scheduler.N_SLOTS)
            ]
        while (thread := len(_threads) + 1) < size:
            _control[scheduler.FIRST_THREAD + thread, scheduler.LOCK] = _held_lock()
            _threads.append(threading.Thread(target=_run_thread, args=(thread,), daemon=True))
            _threads[-1].start()
    return pool


def map_calls(pool: ThreadPool, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """See `ThreadPool.map`."""
    calls = _Calls(pool, function, items)
    requests = [functools.partial(calls.assist, n) for n in range(len(calls.locks))]
    try:
        _requests.extend(requests)
        scheduler.request_threads(_control, len(requests), pool.size)
        calls.run_pending()
        while scheduler.serve_while_busy(_control, calls.are_busy):
            pass
        for lock in calls.locks:
            with lock:
                pass
    finally:  # after Ctrl-C, calls that are running end on their own
        calls.pending.clear()
        for request in requests:
            with contextlib.suppress(ValueError):  # it was answered
                _requests.remove(request)
    return calls.take_results()


class _Calls:
    def __init__(self, pool: ThreadPool, function: Callable[[Any], Any], items: Sequence[Any]):
        self.pool, self.context = pool, contextvars.copy_context()  # it has NumPy's error state
        self.pending = collections.deque((n, function, item) for n, item in enumerate(items))
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        # For each background thread. The caller spins on the flags, and then sleeps on the locks.
        self.locks = [threading.Lock() for _ in range(min(pool.size, len(items)) - 1)]
        self.are_busy = np.zeros(len(self.locks), np.int64)

    def assist(self, number: int) -> np.ndarray:
        with self.locks[number]:
            self.are_busy[number] = 1
            self.context.copy().run(self.run_pending)
        return self.are_busy[number:]

    def run_pending(self) -> None:
        thread = threading.get_ident()
        is_nested = thread in _callers
        try:
            _callers.add(thread)
            self.pool.n_callers = len(_callers)
            while self._run_next():
                pass
        finally:
            if not is_nested:
                _callers.discard(thread)
            self.pool.n_callers = max(len(_callers), 1)

    def take_results(self) -> list[Any]:
        """They are handed over, or an error would be in a cycle with its own traceback."""
        results, errors, self.results, self.errors = self.results, self.errors, {}, {}
        if errors:
            raise errors.pop(min(errors))
        return [results[number] for number in range(len(results))]

    def _run_next(self) -> bool:
        try:
            number, function, item = self.pending.popleft()
        except IndexError:
            return False
        try:
            self.results[number] = function(item)
        except BaseException as error:
            self.pending.clear()
            self.errors[number] = error
        return True


def _run_thread(thread: int) -> None:
    is_busy = np.zeros(1, np.int64)
    while True:
        scheduler.serve(_control, thread, is_busy)
        with contextlib.suppress(IndexError):  # the request was withdrawn
            is_busy = _requests.popleft()()


def _held_lock() -> int:
    """A CPython lock: the one portable thing that compiled code can sleep on without the GIL."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return int(lock)


def _forget_threads() -> None:
    global _starting
    _starting = threading.Lock()
    _control[: scheduler.FIRST_THREAD + len(_threads) + 1] = 0
    _threads.clear()
    _requests.clear()
    _callers.clear()
    start_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
