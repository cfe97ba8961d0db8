"""The decorators that compile a function, and their flags.

Kernels never allocate, so they are compiled without Numba's reference counting, which costs
time on every array access and makes threads contend.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from stagewise.runtime import forking  # noqa: F401  (makes `fork` wait for the compiler)
from stagewise.runtime.cache import KernelCache
from stagewise.runtime.fingerprints import of_closure
from stagewise.runtime.linking import link_on_call

Function = TypeVar("Function", bound=Callable[..., Any])

FLAGS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    return cast(Function, compile_entry(function, nogil=True))


def brief_kernel(function: Function) -> Function:
    """A kernel that ends so soon that letting go of the GIL would cost more than it frees."""
    return cast(Function, compile_entry(function, nogil=False))


def subroutine(function: Function) -> Function:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    return link_on_call(_named_by_closure(function), forceinline=False, **FLAGS)


def inlined(function: Function) -> Function:
    """A subroutine for hot loops: it is always compiled into its caller."""
    return link_on_call(_named_by_closure(function), forceinline=True, **FLAGS)


def compile_entry(entry: Callable[..., Any], nogil: bool) -> Any:
    """Make `entry` a cached dispatcher that goes stale with any source file it draws on."""
    flags = FLAGS | {"nogil": nogil, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(_named_by_closure(entry), **flags)
    with contextlib.suppress(OSError):  # no source file: compile in each process
        dispatcher._cache = KernelCache(entry, flags)
    # Pausing under the lock keeps a fork, or a second thread, from finding collection paused.
    dispatcher.compile = global_compiler_lock(_collection_paused()(dispatcher.compile))
    return dispatcher


def _named_by_closure(function: Function) -> Function:
    """The name is all that tells specialisations apart, both in the cache and to the linker."""
    if function.__closure__:
        function.__qualname__ += f"_{of_closure(function)}"
    return function


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """Compiling makes so many objects that collecting garbage meanwhile adds a seventh to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
