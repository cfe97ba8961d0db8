"""Which rows of a table one worker holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.forking import cached_property


@dataclass(frozen=True, eq=False)
class Shard:
    """The table is a sequence of partitions, and a worker keeps its own end to end, in order.

    A row's number is its place in the whole table. Random draws are keyed by it.
    """

    sizes: np.ndarray  # of all workers' partitions
    own: np.ndarray  # this worker's partitions, as rising positions in `sizes`
    comm: Communicator = LOCAL

    @classmethod
    def whole(cls, *sizes: int) -> Self:
        """All the rows, in partitions of these sizes."""
        return cls(np.array(sizes, np.int64), np.arange(len(sizes)))

    @cached_property
    def n_rows(self) -> int:
        """In the whole table."""
        return int(self.sizes.sum())

    @cached_property
    def n_own(self) -> int:
        return int(self.sizes[self.own].sum())

    def runs(self) -> Iterator[tuple[slice, int]]:
        """Where this worker keeps each of its partitions, and the number of its first row."""
        firsts, start = self.sizes.cumsum() - self.sizes, 0
        for size, first in np.column_stack([self.sizes, firsts])[self.own].tolist():
            yield slice(start, start + size), first
            start += size

    def numbers(self) -> np.ndarray:
        """The numbers of this worker's rows."""
        runs = [np.arange(first, first + rows.stop - rows.start) for rows, first in self.runs()]
        return np.concatenate([np.empty(0, np.int64), *runs])

    def where(self, is_kept: np.ndarray) -> "Shard":
        """The shard of a table that has only the flagged rows."""
        sizes = np.zeros_like(self.sizes)
        sizes[self.own] = [np.count_nonzero(is_kept[rows]) for rows, _ in self.runs()]
        return Shard(self.comm.sum(sizes), self.own, self.comm)
