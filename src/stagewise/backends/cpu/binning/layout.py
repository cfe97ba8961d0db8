"""How the binned table is stored.

code            what is stored for a cell: its bin, plus an offset if its feature is in a bundle
column          a code for every row, of one dense feature or of a bundle of exclusive ones
tile            up to 32 columns, row-major, so that a histogram reads one cache line for each row
default bin     the bin of a feature's commonest value, or of zero in a sparse matrix
sparse feature  has no column, only an entry (row, code) for each row outside its default bin
"""

import itertools
from collections.abc import Sequence
from copy import copy

import numpy as np

from stagewise.backends.cpu.binning.binners import BatchedBinner, DenseBinner, SparseBinner
from stagewise.backends.cpu.binning.bundles import find_bundles
from stagewise.backends.cpu.binning.codes import Entries, code_type, starts_of
from stagewise.backends.cpu.binning.filling import Contents, TileView, fill_from_batches, fill_tiles
from stagewise.model.batched import BatchedTable, FitTable, shard_of
from stagewise.model.table import SparseTable
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.bins import Bins

LANES = 16  # every column's histogram is padded to a multiple of this
TILE_COLUMNS = 32
# The pitch is the distance between columns' packed sums. Powers of two collide in the CPU cache.
BYTE_PITCH = 256 + LANES
NOWHERE = -1
_TILE_BINS = TILE_COLUMNS * BYTE_PITCH
# Partitioning is quicker on a second, column-major copy, which matters only if columns are few.
_MOST_COLUMNS_TO_COPY = 64
_MOST_BATCHED_CELLS_TO_COPY = 2**28  # past this, memory matters more

FEATURE = np.dtype([(name, "i8") for name in ["column", "first_code", "default_bin", "sparse"]])
COLUMN = np.dtype([("start", "i8"), ("stride", "i8"), ("first_bin", "i8"), ("n_bins", "i8")])
TILE = np.dtype(
    [(name, "i8") for name in ["start", "first_column", "width", "pitch", "first_bin", "n_bins"]]
)


class BinnedTable(Struct):
    bins: Bins
    n_rows: int
    codes: np.ndarray  # all tiles, then the column-major copy if there is one
    features: np.ndarray  # FEATURE; a feature with a column to itself has no default bin
    columns: np.ndarray  # COLUMN
    tiles: np.ndarray  # TILE
    dense_features: np.ndarray  # in column order
    sparse_features: np.ndarray
    sparse_starts: np.ndarray  # of each sparse feature's entries in the next two
    sparse_rows: np.ndarray
    sparse_codes: np.ndarray


def bin_tables(
    tables: Sequence[FitTable], bins: Bins, pool: ThreadPool, order: np.ndarray | None = None
) -> BinnedTable:
    """Bin the tables, end to end. With `order`, row i of the result is row `order[i]` of those."""
    n_rows = sum(table.n_rows for table in tables) if order is None else len(order)
    binner, comm = _binner_for(tables, order, bins, pool), shard_of(tables[0]).comm
    is_whole = not isinstance(binner, BatchedBinner)
    plain, entries = binner.classify_features(n_rows)
    bundles = find_bundles(entries, bins.n_bins, n_rows, is_whole, comm)
    features, n_codes = _place_features(plain, entries, bundles, bins.n_bins)
    is_sparse = (features["column"][entries.features] == NOWHERE) & (np.diff(entries.starts) > 0)
    sparse = entries.take(is_sparse)
    features["sparse"][sparse.features] = np.arange(len(sparse.features))
    dense_features = np.concatenate([plain, *(entries.features[bundle] for bundle in bundles)])

    columns, tiles = _place_columns(n_codes, n_rows, code_type(bins))
    can_copy = is_whole or n_rows * len(columns) <= _MOST_BATCHED_CELLS_TO_COPY
    n_copies = 2 if len(columns) <= _MOST_COLUMNS_TO_COPY and can_copy else 1
    codes = np.empty((n_copies * len(columns), n_rows), code_type(bins))
    by_column = codes[len(columns) :]
    views = [
        TileView(first, codes[first:][:width].reshape(n_rows, width), by_column[first:][:width])
        for first, width in tiles[["first_column", "width"]].tolist()
    ]
    contents = Contents(plain, bundles, entries, features)
    if isinstance(binner, BatchedBinner):
        fill_from_batches(views, binner, contents, pool)
    else:
        fill_tiles(views, binner, contents, pool)
    if n_copies == 2:
        columns["start"], columns["stride"] = (len(columns) + np.arange(len(columns))) * n_rows, 1
    return BinnedTable(
        bins=bins,
        n_rows=n_rows,
        codes=codes.ravel(),
        features=features,
        columns=columns,
        tiles=tiles,
        dense_features=dense_features,
        sparse_features=sparse.features,
        sparse_starts=sparse.starts,
        sparse_rows=sparse.rows,
        sparse_codes=sparse.codes,
    )


def blank_copy(table: BinnedTable) -> BinnedTable:
    """Tiles with room for any of the rows. Only what is written to them takes memory."""
    columns = table.columns.copy()
    for start, first, width in table.tiles[["start", "first_column", "width"]].tolist():
        columns["start"][first : first + width] = start + np.arange(width)
        columns["stride"][first : first + width] = width
    blank = copy(table)
    blank.columns, blank.codes = columns, np.empty(len(columns) * table.n_rows, table.codes.dtype)
    return blank


def _binner_for(
    tables: Sequence[FitTable], order: np.ndarray | None, bins: Bins, pool: ThreadPool
) -> DenseBinner | SparseBinner | BatchedBinner:
    whole = [table for table in tables if not isinstance(table, BatchedTable)]
    if len(whole) < len(tables):
        return BatchedBinner(tables, order, bins, pool)
    kind = SparseBinner if isinstance(whole[0], SparseTable) else DenseBinner
    return kind(whole, order, bins, pool)


def _place_features(
    plain: np.ndarray, entries: Entries, bundles: list[list[int]], n_bins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's place, and how many codes each column uses."""
    features = np.full(len(n_bins), np.array((NOWHERE, 0, NOWHERE, NOWHERE), FEATURE))
    features["column"][plain] = np.arange(len(plain))
    features["default_bin"][entries.features] = entries.default_bins
    n_codes = (n_bins[plain] + 1).tolist()
    for bundle in bundles:
        bundled = entries.features[bundle]
        first_codes = starts_of(n_bins[bundled] + 1) + (len(bundle) > 1)
        features["column"][bundled] = len(n_codes)
        features["first_code"][bundled] = first_codes[:-1]
        n_codes.append(first_codes[-1])
    return features, np.array(n_codes, np.int64)


def _place_columns(
    n_codes: np.ndarray, n_rows: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    columns = np.zeros(len(n_codes), COLUMN)
    padded = -(-n_codes // LANES) * LANES
    first_bins = starts_of(padded)
    columns["n_bins"], columns["first_bin"] = padded, first_bins[:-1]
    pitch = BYTE_PITCH if dtype == np.uint8 else padded.max(initial=0) + LANES
    n_tiles = -(-len(columns) // min(max(2 * _TILE_BINS // pitch, 1), TILE_COLUMNS))
    bounds = (np.arange(n_tiles + 1) * len(columns) // max(n_tiles, 1)).tolist()
    tiles = np.zeros(n_tiles, TILE)
    for number, (first, stop) in enumerate(itertools.pairwise(bounds)):
        width = stop - first
        histogram = first_bins[first], first_bins[stop] - first_bins[first]
        tiles[number] = first * n_rows, first, width, pitch, *histogram
        columns["start"][first:stop] = first * n_rows + np.arange(width)
        columns["stride"][first:stop] = width
    return columns, tiles
