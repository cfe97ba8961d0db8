"""Reading a block of a dense table as floats, a tile of several columns at a time."""

import numpy as np

from stagewise.inference.columns import (
    ADDRESS,
    CELL_TYPE,
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    STRIDE,
    read_column,
)
from stagewise.inference.trees.blocks import COLUMN_STRIDE
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import prefetch, read_at
from stagewise.runtime.simd import convert, store
from stagewise.runtime.vector_reads import load_at

TILE_COLUMNS = 128
_RUN = 16  # rows taken from one column before moving to the next
_PREFETCH_GAP = 48  # bytes; a column closer than this to the last shares its cache line


@subroutine
def read_tile(directory: np.ndarray, first: int, start: int, n_rows: int, tile: np.ndarray) -> None:
    """Put columns from `first` on into `tile`, `COLUMN_STRIDE` apart.

    Going down a whole column of a row-major matrix would fetch each cache line many times over,
    so such columns of floats are read side by side.
    """
    end, n_in_runs = min(first + TILE_COLUMNS, len(directory)), n_rows - n_rows % _RUN
    for column in range(first, end):
        values = tile[(column - first) * COLUMN_STRIDE :][:n_rows]
        is_in_runs = _is_interleaved(directory, column) or _read_contiguous(
            directory, column, start, values[:n_in_runs]
        )
        skipped = n_in_runs if is_in_runs else 0
        read_column(directory, column, start + skipped, values[skipped:])
    for row in range(0, n_in_runs, _RUN):
        fetched = 0
        for column in range(max(first, 0), end):  # tells the compiler that no index is negative
            if not _is_interleaved(directory, column):
                continue
            stride, offset = directory[column, STRIDE], (column - first) * COLUMN_STRIDE + row
            address = directory[column, ADDRESS] + (start + row) * stride
            if stride > 8 and abs(address - fetched) >= _PREFETCH_GAP:
                fetched = address
                _prefetch_run(tile, address + _RUN * stride, stride)
            if directory[column, CELL_TYPE] == FLOAT32:
                for step in range(_RUN):
                    tile[np.uint64(offset + step)] = read_at(address + step * stride, np.float32)
            else:
                for step in range(_RUN):
                    tile[np.uint64(offset + step)] = read_at(address + step * stride, np.float64)


@inlined
def _is_interleaved(directory: np.ndarray, column: int) -> bool:
    """Whether it holds floats that do not lie end to end."""
    cell_type, stride = directory[column, CELL_TYPE], directory[column, STRIDE]
    return ((cell_type == FLOAT32) & (stride != 4)) | ((cell_type == FLOAT64) & (stride != 8))


@inlined
def _read_contiguous(directory: np.ndarray, column: int, start: int, out: np.ndarray) -> bool:
    """Read a vector at a time, if the cells lie end to end and are of a type common in frames."""
    cell_type, stride = directory[column, CELL_TYPE], directory[column, STRIDE]
    for row in range(0, len(out), _RUN):
        address = directory[column, ADDRESS] + (start + row) * stride
        if cell_type == FLOAT32 and stride == 4:
            store(out, row, convert(load_at(address, np.float32, _RUN), out.dtype.type))
        elif cell_type == FLOAT64 and stride == 8:
            store(out, row, convert(load_at(address, np.float64, _RUN), out.dtype.type))
        elif cell_type == INT64 and stride == 8:
            store(out, row, convert(load_at(address, np.int64, _RUN), out.dtype.type))
        elif cell_type == INT8 and stride == 1:
            store(out, row, convert(load_at(address, np.int8, _RUN), out.dtype.type))
        else:
            return False
    return True


@inlined
def _prefetch_run(anchor: np.ndarray, address: int, stride: int) -> None:
    """`prefetch` takes an array and any index, so an address is given relative to some array."""
    offset, shift = address - np.int64(anchor.ctypes.data), 2 if anchor.itemsize == 4 else 3
    for step in range(_RUN):
        prefetch(anchor, (offset + step * stride) >> shift)
