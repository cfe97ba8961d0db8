"""The disk cache of kernels: one file for each, named by a hash of all that it depends on.

Numba's own cache overlooks edits to a callee and compile flags, runs whatever bytes it finds,
and has an index that an interrupted write can leave pointing at other code.
A wheel's precompiled kernels are entries of the same kind, for another target.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from stagewise.runtime.fingerprints import digest, of_sources
from stagewise.runtime.forking import cached_property
from stagewise.runtime.target import PRECOMPILED, Target, host_target, precompiled_targets

_SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_host_code_only = False


def require_host_code() -> None:
    """From now on, pass over the wheel's kernels unless they are for this very processor."""
    global _host_code_only
    _host_code_only = True


class KernelCache(NullCache):
    """An entry is `module.python.release.variant.kernel`: a checksum, then a pickle.

    The release covers the sources and the compiler. The variant covers the rest, so that other
    processors and settings can share a folder. Raises OSError if the function has no source file.
    """

    def __init__(self, function: Callable[..., Any], flags: dict[str, Any]) -> None:
        code = function.__code__
        self._function, self._source = function, Path(code.co_filename)
        self._sources = of_sources(self._source)
        self._kernel = function.__qualname__, code.co_firstlineno, flags

    @cached_property
    def _numba(self) -> Any:
        """Numba's choice of a folder to write to, or None if there is none."""
        with contextlib.suppress(RuntimeError):
            return CompileResultCacheImpl(self._function)
        return None

    @property
    def cache_path(self) -> str | None:
        return self._numba and self._numba.locator.get_cache_path()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's cache first loads all of its library, which takes 0.4 s and no kernel needs.
        for folder, target in self._places():
            if (content := _read(folder / self._name(signature, target))) is not None:
                return CompileResult._rebuild(context, *pickle.loads(content))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self.cache_path or not self._numba.check_cachable(compiled):
            return
        folder = Path(self.cache_path)
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            self._remove_other_releases(folder)
        with contextlib.suppress(OSError):
            _write(folder / self._name(signature, host_target()), dumps(compiled._reduce()))

    def _places(self) -> Iterator[tuple[Path, Target]]:
        """Where an entry may be, with code that is tuned to this machine first."""
        host = host_target()
        if self.cache_path:
            yield Path(self.cache_path), host
        if not numba.config.CACHE_DIR:  # a read-only installation's owner may have warmed it up
            yield self._source.with_name("__pycache__"), host
        for target in precompiled_targets():
            if target == host or not (_host_code_only or target.unmet_need(host)):
                yield PRECOMPILED, target

    def _name(self, signature: Any, target: Target) -> str:
        settings = [getattr(numba.config, name) or 0 for name in _SETTINGS]
        variant = digest(self._kernel, signature, target, settings)
        return f"{self._module(target)}.{self._release(target)}.{variant}.kernel"

    def _module(self, target: Target) -> str:
        return f"{self._source.stem}.{target.python}"

    def _release(self, target: Target) -> str:
        return digest(self._sources, target.compiler)

    def _remove_other_releases(self, folder: Path) -> None:
        module, release = self._module(host_target()), self._release(host_target())
        for entry in folder.glob(f"{module}.*.kernel"):
            if not entry.name.startswith(f"{module}.{release}"):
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
    targets = precompiled_targets()
    need = targets[-1].unmet_need(host_target()) if targets else None
    reason = f" (the precompiled ones need {need})" if need else ""
    message = f"stagewise: compiling kernels for this machine{reason}; later runs reuse them"
    print(message, file=sys.stderr)
