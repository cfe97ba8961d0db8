"""The disk cache of kernels: one file for each, named by a hash of all that it depends on.

Numba's own cache overlooks edits to a callee and compile flags, runs whatever bytes it finds,
and has an index that an interrupted write can leave pointing at other code.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from stagewise.runtime.fingerprints import digest, of_sources

_PYTHON = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
_SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """An entry is `module.python.release.variant.kernel`: a checksum, then a pickle.

    The release covers the sources and the compiler. The variant covers the rest, so that other
    processors and settings can share a folder. Raises RuntimeError if no folder is writable.
    """

    def __init__(self, function: Callable[..., Any], flags: dict[str, Any]) -> None:
        code = function.__code__
        source = Path(code.co_filename)
        self._numba = CompileResultCacheImpl(function)
        self._folder = Path(self._numba.locator.get_cache_path())
        self._module = f"{source.stem}.{_PYTHON}"
        release = digest(of_sources(source), numba.__version__, llvmlite.__version__)
        self._release = f"{self._module}.{release}"
        self._kernel = function.__qualname__, code.co_firstlineno, flags

    @property
    def cache_path(self) -> str:
        return str(self._folder)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's cache first loads all of its library, which takes 0.4 s and no kernel needs.
        entry = self._entry(signature, context.codegen())
        if (content := _read(entry)) is None:
            _announce_compilation()
            return None
        return self._numba.rebuild(context, pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._numba.check_cachable(compiled):
            return
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            self._remove_other_releases()
        with contextlib.suppress(OSError):
            _write(self._entry(signature, compiled.codegen), dumps(self._numba.reduce(compiled)))

    def _entry(self, signature: Any, codegen: Any) -> Path:
        settings = [getattr(numba.config, name) or 0 for name in _SETTINGS], sys.flags.optimize
        variant = digest(self._kernel, signature, codegen.magic_tuple(), settings)
        return self._folder / f"{self._release}.{variant}.kernel"

    def _remove_other_releases(self) -> None:
        for entry in self._folder.glob(f"{self._module}.*.kernel"):
            if not entry.name.startswith(self._release):
                entry.unlink(missing_ok=True)


def _read(entry: Path) -> memoryview | None:
    try:
        stored = memoryview(entry.read_bytes())
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == _checksum(entry, content) else None


def _write(entry: Path, content: bytes) -> None:
    """The temporary file has the release's prefix, so one that a crash leaves is removed later."""
    temporary = entry.with_suffix(f".{uuid.uuid4().hex[:8]}.kernel")
    entry.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary.write_bytes(_checksum(entry, content) + content)
        temporary.replace(entry)
    finally:
        temporary.unlink(missing_ok=True)


def _checksum(entry: Path, content: bytes | memoryview) -> bytes:
    """It covers the name, so sound code under another entry's name is not run either."""
    checksum = hashlib.sha256(entry.name.encode())
    checksum.update(content)
    return checksum.digest()


@functools.cache
def _announce_compilation() -> None:
    print("stagewise: compiling kernels for this machine; later runs reuse them", file=sys.stderr)
