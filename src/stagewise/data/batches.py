"""A table that is too large to hold, as batches that are loaded one at a time."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import cloudpickle

from stagewise.runtime.forking import cached_property
from stagewise.runtime.shard import Shard

_ALIGNMENT, _PREFIX = 64, "stagewise-"


@dataclass(frozen=True)
class Batches:
    """Passed to `fit` as X. The other arguments then have an entry for each local row."""

    loaders: Sequence[Callable[[], Any]]  # one for each local partition; a fit calls them often
    shard: Shard
    folder: str | None = None  # for temporary files


def cannot_spill(error: OSError, folder: str | None) -> OSError:
    advice = "" if folder else "; set TMPDIR to a folder with more room"
    place = folder or tempfile.gettempdir()
    return OSError(f"Cannot write a temporary file in {place}: {error.strerror}{advice}.")


class SpillFile:
    """Values in a private temporary file, which is unnamed, so a crash cannot leave it behind.

    Their arrays come back mapped, so they take memory only where they are read, and while in use.
    """

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def keep(self, value: Any) -> Callable[[], Any]:
        """Return a function that loads the value."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        spans = []
        try:
            with self._opened() as file:
                for part in [memoryview(pickled), *(buffer.raw() for buffer in buffers)]:
                    spans.append(slice(file.tell(), file.tell() + len(part)))
                    file.write(part)
                    file.write(bytes(-len(part) % _ALIGNMENT))
                file.flush()
        except OSError as error:
            raise cannot_spill(error, self._folder) from error
        return partial(self._load, spans)

    def _load(self, spans: list[slice]) -> Any:
        with self._opened() as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        pickled, *buffers = (content[span] for span in spans)
        return pickle.loads(pickled, buffers=buffers)

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(self._file)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix=_PREFIX, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.raw.close)  # type: ignore[attr-defined]
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A temporary file belongs to the process that wrote it.")


class NamedSpillFile(SpillFile):
    """Open only while in use, so there may be thousands. A killed process leaves it behind."""

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        return self._path.open("a+b")

    @cached_property
    def _path(self) -> Path:
        with tempfile.NamedTemporaryFile(prefix=_PREFIX, dir=self._folder, delete=False) as file:
            weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            return Path(file.name)
