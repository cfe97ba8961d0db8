"""A column of any length, as a chunk for each batch of the table's rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.io.database import evaluate
from stagewise.io.store import Chunk


@dataclass(frozen=True)
class ChunkedColumn:
    """Iterating loads one chunk at a time. There is at least one, and all have the same type."""

    chunks: Sequence[Chunk]

    def __iter__(self) -> Iterator[pa.ChunkedArray]:
        return (chunk.load() for chunk in self.chunks)

    def __len__(self) -> int:
        return sum(self.sizes)

    def __getitem__(self, index: int) -> Any:
        return self.take(np.array([index]))[0].as_py()

    @property
    def sizes(self) -> list[int]:
        return [chunk.size for chunk in self.chunks]

    @property
    def type(self) -> pa.DataType:
        return self.chunks[0].type

    @property
    def null_count(self) -> int:
        return sum(chunk.null_count for chunk in self.chunks)

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    def map(
        self, function: Callable[..., pa.ChunkedArray], *others: "ChunkedColumn"
    ) -> "ChunkedColumn":
        """Apply the function to each chunk, with the matching chunks of the other columns."""
        put = self.chunks[0].store.put
        return ChunkedColumn([put(function(*arrays)) for arrays in zip(self, *others, strict=True)])

    def evaluate(self, sql: str) -> "ChunkedColumn":
        """The value of an SQL expression for each `cell`."""
        return self.map(lambda cells: evaluate(cells, sql)[0])

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """An array with an entry for each row, as a view for each chunk."""
        return np.split(values, np.cumsum(self.sizes)[:-1])

    def filter(self, chosen: np.ndarray) -> "ChunkedColumn":
        chunks = [
            chunk if mask.all() else chunk.store.put(chunk.load().filter(mask))
            for chunk, mask in zip(self.chunks, self.split(chosen), strict=True)
            if mask.any()
        ]
        return ChunkedColumn(chunks)

    def take(self, sorted_rows: np.ndarray) -> pa.Array:
        taken, start = [], 0
        for chunk in self.chunks:
            first, last = np.searchsorted(sorted_rows, [start, start + chunk.size])
            if first < last:
                taken += chunk.load().take(sorted_rows[first:last] - start).chunks
            start += chunk.size
        return pa.concat_arrays(taken)

    def equals(self, other: "ChunkedColumn") -> bool:
        return all(map(pa.ChunkedArray.equals, self, other))

    def whole(self) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for array in self for chunk in array.chunks], self.type)

    def to_numpy(self, dtype: Any) -> np.ndarray:
        """All the values, with no second copy of them on the way."""
        values, start = np.empty(len(self), dtype), 0
        for array in self:
            values[start : start + len(array)] = array.to_numpy()
            start += len(array)
        return values

    def distinct(self) -> pa.Array:
        """The values that occur, without nulls."""
        found = [array.unique().drop_null() for array in self]
        if pa.types.is_dictionary(self.type):
            found = [array.dictionary_decode() for array in found]
        return pa.chunked_array(found).unique()


class Flagged(NamedTuple):
    n_rows: int
    first: int  # its position in the column, or -1


def flagged(flags: Iterable[Any]) -> Flagged:
    """From an Arrow or NumPy array of booleans for each chunk of a column. A null is false."""
    count, first, start = 0, -1, 0
    for chunk in map(np.asarray, flags):
        if found := int(np.count_nonzero(chunk)):
            first = first if count else start + int(chunk.argmax())
            count += found
        start += len(chunk)
    return Flagged(count, first)
