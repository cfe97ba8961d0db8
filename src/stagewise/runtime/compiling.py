"""All compile policy: flags, the disk cache and what makes it stale.

Kernels never allocate, so they are compiled without Numba's reference counting, which costs
time on every array access and makes threads contend.
"""

import contextlib
import functools
import gc
import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from stagewise.runtime.linking import link_on_call

Function = TypeVar("Function", bound=Callable[..., Any])

FLAGS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_IMPORT = re.compile(r"^from (stagewise[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_PACKAGE_PARENT = Path(__file__).parents[2]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    return cast(Function, compile_entry(function, nogil=True))


def brief_kernel(function: Function) -> Function:
    """A kernel that ends so soon that letting go of the GIL would cost more than it frees."""
    return cast(Function, compile_entry(function, nogil=False))


def subroutine(function: Function) -> Function:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    return link_on_call(function, forceinline=False, **FLAGS)


def inlined(function: Function) -> Function:
    """A subroutine for hot loops: it is always compiled into its caller."""
    return link_on_call(function, forceinline=True, **FLAGS)


def compile_entry(entry: Callable[..., Any], nogil: bool) -> Any:
    """Make `entry` a cached dispatcher that goes stale with any source file it draws on."""
    dispatcher = numba.njit(entry, nogil=nogil, no_cfunc_wrapper=True, **FLAGS)
    with contextlib.suppress(RuntimeError):  # no writable cache folder: compile in each process
        dispatcher._cache = _SourceKeyedCache(entry)
    dispatcher.compile = _collection_paused()(dispatcher.compile)
    return dispatcher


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


class _SourceKeyedCache(FunctionCache):
    """Numba's own cache overlooks edits to a callee in another file, and compile flags."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(Path(function.__code__.co_filename))

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return signature, codegen.magic_tuple(), bool(numba.config.BOUNDSCHECK)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The parent first loads all of Numba's library, which takes 0.4 s and no kernel needs.
        try:
            compiled = self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()  # a damaged index would also fail the save that follows
        if compiled is None:
            _announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            super().save_overload(signature, compiled)


@functools.cache
def _announce_compilation() -> None:
    print("stagewise: compiling kernels for this machine; later runs reuse them", file=sys.stderr)


@functools.cache
def _fingerprint(source: Path) -> str:
    """Hash a file and every module of this package that it imports, directly or not."""
    sources, unread = {source}, [source]
    while unread:
        found = _imported_sources(unread.pop()) - sources
        sources |= found
        unread += found
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


@functools.cache
def _imported_sources(source: Path) -> frozenset[Path]:
    modules = [
        _PACKAGE_PARENT.joinpath(*package.split("."), name)
        for package, names in _IMPORT.findall(source.read_text(encoding="utf-8"))
        for name in ["", *re.findall(r"\w+", names)]
    ]
    return frozenset(filter(Path.is_file, (module.with_suffix(".py") for module in modules)))
