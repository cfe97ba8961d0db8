"""Keeping `fork` from copying a lock that another thread holds, which nobody would release."""

import contextlib
import functools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

Value = TypeVar("Value")

_LONGEST_IMPORT_SECONDS = 30  # an import may itself be waiting for the thread that forks


class cached_property(functools.cached_property[Value]):  # noqa: TID251
    """Without the lock that Python 3.11 holds, for all instances, while it finds a value."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()


def _hold_compiler() -> None:
    global_compiler_lock.acquire()
    ffi.lib._lock.__enter__()  # freeing an LLVM object takes this one alone


def _release_compiler() -> None:
    ffi.lib._lock.__exit__()
    global_compiler_lock.release()


def _before_fork() -> None:
    """Wait until no other thread is compiling, loading a kernel or importing for this package."""
    deadline = time.monotonic() + _LONGEST_IMPORT_SECONDS
    _hold_compiler()
    while _is_another_thread_importing() and time.monotonic() < deadline:
        _release_compiler()  # the import may need it
        time.sleep(0.005)
        _hold_compiler()


def _is_another_thread_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_is_importing_for_us, frames.values()))


def _is_importing_for_us(innermost: FrameType) -> bool:
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if is_importing and str(frame.f_globals.get("__name__")).startswith("stagewise."):
            return True
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_compiler, after_in_child=_release_compiler
    )
