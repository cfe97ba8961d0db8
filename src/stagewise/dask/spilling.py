"""Checking each partition on its worker and spilling it to that worker's disk."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker

from stagewise.dask.alignment import IndexHash, hash_index
from stagewise.dask.targets import checked_partition
from stagewise.data.batches import NamedSpillFile
from stagewise.data.sources import open_source

_ROWS_IN_CHECKSUM = 8


class PartitionInfo(NamedTuple):
    """All that the client learns of a partition."""

    n_rows: int
    checksum: int  # of a sample of rows, to detect a recomputed partition that differs
    template: np.ndarray | None  # an empty array with the dtype and width of a vector argument
    index_hash: IndexHash | None

    @property
    def signature(self) -> tuple[int, int]:
        return self.n_rows, self.checksum


class SpilledPartition:
    """One argument's partition, on disk. Its pickle has the content, so Dask can move it."""

    def __init__(self, content: Any, info: PartitionInfo) -> None:
        self.load, self.info = NamedSpillFile(scratch_folder()).keep(content), info

    def __reduce__(self) -> tuple[Any, ...]:
        return SpilledPartition, (self.load(), self.info)


PartitionGroup = dict[str, SpilledPartition]  # by argument


def spill_partitions(
    number: int, arguments: Sequence[str], has_labels: bool, *parts: Any
) -> PartitionGroup:
    """Nothing is written until all has been checked."""
    checked = {}
    for argument, part in zip(arguments, parts, strict=True):
        index_hash = hash_index(part)
        if argument.startswith("X"):
            refuse_sparse(part, argument)
            is_empty = getattr(part, "shape", ())[:1] == (0,)
            n_rows, template = 0 if is_empty else open_source(part, argument).n_rows, None
        else:
            part = checked_partition(part, number, argument, has_labels)
            n_rows, template = len(part), part[:0].copy()
        checked[argument] = part, PartitionInfo(n_rows, _checksum(part), template, index_hash)
    return {argument: SpilledPartition(*found) for argument, found in checked.items()}


def refuse_sparse(part: Any, argument: str) -> None:
    if hasattr(part, "nnz"):
        raise TypeError(f"{argument} has sparse blocks, but a fit on Dask needs dense ones.")


def scratch_folder() -> str | None:
    """Partitions are unpickled outside any task, where `get_worker` fails."""
    try:
        return get_worker().local_directory
    except ValueError:
        running = (worker for worker in Worker._instances if worker.status.name != "closed")
        return next((worker.local_directory for worker in running), None)


def _checksum(part: Any) -> int:
    if not (isinstance(part, np.ndarray) or hasattr(part, "iloc")):
        return 0
    sample = getattr(part, "iloc", part)[:: len(part) // _ROWS_IN_CHECKSUM + 1]
    return zlib.crc32(ascii(np.asarray(sample, object).tolist()).encode())
