"""Reading the columns of a dense table in place, whatever their types and strides.

Kernels see a directory of addresses rather than the arrays, so one compilation serves every table.
"""

import numpy as np

from stagewise.model.table import CELL_TYPES, DenseTable
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.instructions import read_at

ADDRESS, STRIDE, CELL_TYPE = range(3)
_TYPE_NUMBERS = {dtype: number for number, dtype in enumerate(CELL_TYPES)}
FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 = _TYPE_NUMBERS.values()


def column_directory(table: DenseTable) -> np.ndarray:
    """The ADDRESS, STRIDE and CELL_TYPE of each column, valid while the table is alive."""
    columns = table.columns
    if not isinstance(columns, np.ndarray):
        entries = [(c.ctypes.data, c.strides[0], _TYPE_NUMBERS[c.dtype]) for c in columns]
        return np.array(entries, np.int64)
    directory = np.empty((len(columns), 3), np.int64)
    directory[:] = columns.ctypes.data, columns.strides[1], _TYPE_NUMBERS[columns.dtype]
    directory[:, ADDRESS] += np.arange(len(columns)) * columns.strides[0]
    return directory


@subroutine
def read_column(directory: np.ndarray, column: int, start: int, out: np.ndarray) -> None:
    """Fill the float64 vector `out` with a column's values from row `start` on."""
    stride, cell_type = directory[column, STRIDE], directory[column, CELL_TYPE]
    first = directory[column, ADDRESS] + start * stride
    for row in range(len(out)):
        out[row] = read_cell(first + row * stride, cell_type)


@subroutine
def read_cell(address: int, cell_type: int) -> float:
    if cell_type == FLOAT32:
        value = np.float64(read_at(address, np.float32))
    elif cell_type == FLOAT64:
        value = read_at(address, np.float64)
    elif cell_type == INT8:
        value = np.float64(read_at(address, np.int8))
    elif cell_type == INT16:
        value = np.float64(read_at(address, np.int16))
    elif cell_type == INT32:
        value = np.float64(read_at(address, np.int32))
    elif cell_type == INT64:
        value = np.float64(read_at(address, np.int64))
    elif cell_type == UINT8:
        value = np.float64(read_at(address, np.uint8))
    elif cell_type == UINT16:
        value = np.float64(read_at(address, np.uint16))
    elif cell_type == UINT32:
        value = np.float64(read_at(address, np.uint32))
    else:
        value = np.float64(read_at(address, np.uint64))
    return value
