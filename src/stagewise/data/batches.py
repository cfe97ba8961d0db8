"""A table that is too large to hold, as batches that are loaded one at a time."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stagewise.runtime.share import Share

_ALIGNMENT = 64


@dataclass(frozen=True)
class Batches:
    """Stands for X in `fit`, whose other arguments then have an entry for each of the own rows."""

    loaders: Sequence[Callable[[], Any]]  # one for each own partition; a fit calls them often
    share: Share
    folder: str | None = None  # for temporary files


class Shelved:
    """A value in a private temporary file, which lasts as long as this object. Call it to load it.

    Its arrays come back mapped, so they take memory only where they are read, and while in use.
    """

    def __init__(self, value: Any, folder: str | None = None) -> None:
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._spans: list[slice] = []
        folder = folder or tempfile.gettempdir()
        try:
            with tempfile.NamedTemporaryFile(prefix="stagewise-", dir=folder, delete=False) as file:
                self._path = Path(file.name)
                weakref.finalize(self, self._path.unlink, missing_ok=True)
                for part in [memoryview(outline), *(buffer.raw() for buffer in buffers)]:
                    self._spans.append(slice(file.tell(), file.tell() + len(part)))
                    file.write(part)
                    file.write(bytes(-len(part) % _ALIGNMENT))
        except OSError as error:
            raise OSError(
                f"Cannot write a temporary file in {folder}: {error.strerror}."
            ) from error

    def __call__(self) -> Any:
        with self._path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        outline, *buffers = (content[span] for span in self._spans)
        return pickle.loads(outline, buffers=buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A shelved value belongs to the process that shelved it.")
