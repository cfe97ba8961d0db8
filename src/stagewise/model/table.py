"""A table as the trees see it: numbers only, in the schema's column order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    import scipy.sparse

CELL_TYPES = tuple(map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]))


@dataclass(frozen=True, slots=True)
class Texts:
    """The strings of one column. They are arrays, so that a spilled batch loads them lazily."""

    codes: np.ndarray  # each row's position among the cells; a missing one is the empty cell
    utf8: np.ndarray  # the cells, end to end
    starts: np.ndarray  # counted in characters

    @classmethod
    def of(cls, codes: np.ndarray, cells: Sequence[str]) -> Self:
        utf8 = np.frombuffer("".join(cells).encode(errors="surrogatepass"), np.uint8)
        return cls(codes, utf8, np.cumsum([0, *map(len, cells)]))

    def cells(self) -> list[str]:
        whole = str(self.utf8.data, "utf-8", "surrogatepass")
        return [whole[start:stop] for start, stop in pairwise(self.starts.tolist())]

    def lengths(self) -> np.ndarray:
        """Of each row's cell."""
        return np.diff(self.starts)[self.codes]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows])


@dataclass(frozen=True, slots=True)
class DenseTable:
    """Columns that may share memory with the user's data, and are never written to.

    `columns` is a list of vectors, or the transpose of a rows-by-columns matrix. Any strides will
    do. Each has one of `CELL_TYPES` and holds values that float64 tells apart; NaN is missing.
    A column of categories holds their codes, and -1 where one is missing or unseen.
    """

    columns: Sequence[np.ndarray] | np.ndarray
    n_rows: int
    texts: Mapping[int, Texts] = field(default_factory=dict)  # of the schema's `text_columns`


@dataclass(frozen=True, slots=True)
class SparseTable:
    """Numeric columns, as CSR or CSC with no repeated index."""

    matrix: "scipy.sparse.csr_array | scipy.sparse.csc_array"
    absent: float = 0.0  # what the other cells hold; NaN only for some imported models

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    def dense(self) -> np.ndarray:
        """Rows by columns, as float64."""
        stored, cells = self.matrix.tocoo(), np.full(self.matrix.shape, self.absent)
        cells[stored.row, stored.col] = stored.data
        return cells


Table = DenseTable | SparseTable


def take_rows(table: Table, rows: np.ndarray) -> Table:
    if isinstance(table, SparseTable):
        return SparseTable(table.matrix[rows], table.absent)
    texts = {at: each.take(rows) for at, each in table.texts.items()}
    return DenseTable([column[rows] for column in table.columns], len(rows), texts)
