"""A table as the trees see it: numbers only, in the schema's column order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

CELL_TYPES = tuple(map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]))


@dataclass(frozen=True, slots=True)
class DenseTable:
    """Columns that may share memory with the user's data, and are never written to.

    `columns` is a list of vectors, or the transpose of a rows-by-columns matrix. Any strides will
    do. Each has one of `CELL_TYPES` and holds values that float64 tells apart; NaN is missing.
    A column of categories holds their codes, and -1 where one is missing or unseen.
    """

    columns: Sequence[np.ndarray] | np.ndarray
    n_rows: int


@dataclass(frozen=True, slots=True)
class SparseTable:
    """Numeric columns whose absent cells are zero; CSR or CSC with no repeated index."""

    matrix: scipy.sparse.csr_array | scipy.sparse.csc_array

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])


Table = DenseTable | SparseTable


def take_rows(table: Table, rows: np.ndarray) -> Table:
    if isinstance(table, SparseTable):
        return SparseTable(table.matrix[rows])
    return DenseTable([column[rows] for column in table.columns], len(rows))
