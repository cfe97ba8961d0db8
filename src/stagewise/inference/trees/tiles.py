"""Reading a block of a dense table as floats, a tile of several columns at a time."""

import numpy as np

from stagewise.inference.columns import ADDRESS, CELL_TYPE, FLOAT32, FLOAT64, STRIDE, read_column
from stagewise.inference.trees.blocks import COLUMN_STRIDE
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import prefetch, read_at

TILE_COLUMNS = 128
_RUN = 16  # rows taken from one column before moving to the next
_PREFETCH_GAP = 48  # bytes; a column closer than this to the last shares its cache line


@subroutine
def read_tile(directory: np.ndarray, first: int, start: int, n_rows: int, tile: np.ndarray) -> None:
    """Put columns from `first` on into `tile`, `COLUMN_STRIDE` apart.

    Going down a whole column of a row-major matrix would fetch each cache line many times over,
    so columns of floats are read side by side.
    """
    end, n_in_runs = min(first + TILE_COLUMNS, len(directory)), n_rows - n_rows % _RUN
    for column in range(first, end):
        skipped = n_in_runs if _holds_floats(directory, column) else 0
        offset = (column - first) * COLUMN_STRIDE
        read_column(directory, column, start + skipped, tile[offset + skipped : offset + n_rows])
    for row in range(0, n_in_runs, _RUN):
        fetched = 0
        for column in range(max(first, 0), end):  # tells the compiler that no index is negative
            if not _holds_floats(directory, column):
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
def _holds_floats(directory: np.ndarray, column: int) -> bool:
    cell_type = directory[column, CELL_TYPE]
    return (cell_type == FLOAT32) | (cell_type == FLOAT64)


@inlined
def _prefetch_run(anchor: np.ndarray, address: int, stride: int) -> None:
    """`prefetch` takes an array and any index, so an address is given relative to some array."""
    offset, shift = address - np.int64(anchor.ctypes.data), 2 if anchor.itemsize == 4 else 3
    for step in range(_RUN):
        prefetch(anchor, (offset + step * stride) >> shift)
