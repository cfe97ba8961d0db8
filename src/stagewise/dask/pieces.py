"""What a worker makes of a partition: it checks it, writes it to its disk, and lets go of it."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker

from stagewise.dask.alignment import Labelling, labelling_of
from stagewise.dask.targets import checked_partition
from stagewise.data.batches import NamedSpillFile
from stagewise.data.sources import open_source

_ROWS_IN_FINGERPRINT = 8


class Outline(NamedTuple):
    """All that the client learns of a partition."""

    n_rows: int
    fingerprint: int  # shows that a partition which was computed again has other rows
    no_rows: np.ndarray | None  # the type and width of targets, weights or offsets
    labelling: Labelling | None


class Piece:
    """One argument's partition, on disk. Its pickle has the content, so Dask can move it."""

    def __init__(self, content: Any, outline: Outline) -> None:
        self.load, self.outline = NamedSpillFile(scratch_folder()).keep(content), outline

    def __reduce__(self) -> tuple[Any, ...]:
        return Piece, (self.load(), self.outline)


Bundle = dict[str, Piece]  # by argument


def take_in(number: int, arguments: Sequence[str], has_labels: bool, *parts: Any) -> Bundle:
    """Nothing is written until all has been checked."""
    checked = {}
    for argument, part in zip(arguments, parts, strict=True):
        labelling = labelling_of(part)
        if argument.startswith("X"):
            refuse_sparse(part, argument)
            is_empty = getattr(part, "shape", ())[:1] == (0,)
            n_rows, no_rows = 0 if is_empty else open_source(part, argument).n_rows, None
        else:
            part = checked_partition(part, number, argument, has_labels)
            n_rows, no_rows = len(part), part[:0].copy()
        checked[argument] = part, Outline(n_rows, _fingerprint(part), no_rows, labelling)
    return {argument: Piece(*found) for argument, found in checked.items()}


def refuse_sparse(part: Any, argument: str) -> None:
    if hasattr(part, "nnz"):
        raise TypeError(f"{argument} has sparse blocks, but a fit on Dask needs dense ones.")


def scratch_folder() -> str | None:
    """A pickle is opened outside any task, where Dask does not say which worker it is for."""
    try:
        return get_worker().local_directory
    except ValueError:
        running = (worker for worker in Worker._instances if worker.status.name != "closed")
        return next((worker.local_directory for worker in running), None)


def _fingerprint(part: Any) -> int:
    if not (isinstance(part, np.ndarray) or hasattr(part, "iloc")):
        return 0
    sample = getattr(part, "iloc", part)[:: len(part) // _ROWS_IN_FINGERPRINT + 1]
    return zlib.crc32(ascii(np.asarray(sample, object).tolist()).encode())
