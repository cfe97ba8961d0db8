"""How the binned table is stored.

column  a code for every row: one feature's bins, or those of a bundle of exclusive features
tile    up to 32 columns, row by row, so that a histogram reads one cache line for each row
list    the few rows of a feature that are off its default bin; such a feature has no column
"""

import itertools
from collections.abc import Sequence

import numpy as np

from stagewise.backends.cpu.binning.bundling import (
    find_bundles,
)
from stagewise.backends.cpu.binning.coding import (
    Entries,
    code_type,
    starts_of,
)
from stagewise.backends.cpu.binning.cutting import Bins
from stagewise.backends.cpu.binning.filling import (
    Contents,
    Store,
    fill_from_batches,
    fill_from_source,
)
from stagewise.backends.cpu.binning.sources import DenseSource, SparseSource, StreamedSource
from stagewise.model.batched import BatchedTable, FitTable, shard_of
from stagewise.model.table import SparseTable
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool

LANES = 16  # every column's histogram is padded to a multiple of this
TILE_COLUMNS = 32
BYTE_PITCH = 256 + LANES  # not a power of two, or the same bin of all columns would share a set
NOWHERE = -1
_TILE_BINS = TILE_COLUMNS * BYTE_PITCH
# Partitioning is quicker on a second, column-major copy, but matters only beside few columns.
_MOST_COLUMNS_TO_COPY = 64
_MOST_BATCHED_CELLS_TO_COPY = 2**28  # past this, memory counts for more

FEATURE = np.dtype([("column", "i8"), ("first_code", "i8"), ("default_bin", "i8"), ("list", "i8")])
COLUMN = np.dtype([("start", "i8"), ("stride", "i8"), ("first_bin", "i8"), ("n_bins", "i8")])
TILE = np.dtype(
    [(name, "i8") for name in ["start", "first_column", "width", "pitch", "first_bin", "n_bins"]]
    + [("first_member", "i8"), ("n_members", "i8")]
)


class BinnedTable(Struct):
    bins: Bins
    n_rows: int
    codes: np.ndarray  # all tiles, then the column-major copy if there is one
    features: np.ndarray  # FEATURE; a feature with a column to itself has no default bin
    columns: np.ndarray  # COLUMN
    tiles: np.ndarray  # TILE
    members: np.ndarray  # the features that have a column, in column order
    listed: np.ndarray  # the features that have a list
    list_starts: np.ndarray
    list_rows: np.ndarray
    list_codes: np.ndarray


def bin_tables(
    tables: Sequence[FitTable], bins: Bins, pool: ThreadPool, order: np.ndarray | None = None
) -> BinnedTable:
    """Bin the tables, end to end. With `order`, row i of the result is row `order[i]` of those."""
    n_rows = sum(table.n_rows for table in tables) if order is None else len(order)
    source, comm = _open(tables, order, bins, pool), shard_of(tables[0]).comm
    is_whole = not isinstance(source, StreamedSource)
    plain, entries = source.sort_features(n_rows)
    bundles = (
        find_bundles(entries, bins.n_bins, n_rows, is_whole, comm) if len(entries.features) else []
    )
    features, n_codes = _place_features(plain, entries, bundles, bins.n_bins)
    is_listed = (features["column"][entries.features] == NOWHERE) & (np.diff(entries.starts) > 0)
    lists = entries.take(is_listed)
    features["list"][lists.features] = np.arange(len(lists.features))
    members = np.concatenate([plain, *(entries.features[bundle] for bundle in bundles)])

    columns, tiles = _place_columns(n_codes, features["column"][members], n_rows, code_type(bins))
    is_affordable = is_whole or n_rows * len(columns) <= _MOST_BATCHED_CELLS_TO_COPY
    n_copies = 2 if len(columns) <= _MOST_COLUMNS_TO_COPY and is_affordable else 1
    codes = np.empty((n_copies * len(columns), n_rows), code_type(bins))
    copy = codes[len(columns) :]
    stores = [
        Store(first, codes[first:][:width].reshape(n_rows, width), copy[first:][:width])
        for first, width in tiles[["first_column", "width"]].tolist()
    ]
    if isinstance(source, StreamedSource):
        fill_from_batches(stores, source, Contents(plain, bundles, entries, features), pool)
    else:
        fill_from_source(stores, source, Contents(plain, bundles, entries, features), pool)
    if n_copies == 2:
        columns["start"], columns["stride"] = (len(columns) + np.arange(len(columns))) * n_rows, 1
    return BinnedTable(
        bins=bins,
        n_rows=n_rows,
        codes=codes.ravel(),
        features=features,
        columns=columns,
        tiles=tiles,
        members=members,
        listed=lists.features,
        list_starts=lists.starts,
        list_rows=lists.rows,
        list_codes=lists.codes,
    )


def _open(
    tables: Sequence[FitTable], order: np.ndarray | None, bins: Bins, pool: ThreadPool
) -> DenseSource | SparseSource | StreamedSource:
    whole = [table for table in tables if not isinstance(table, BatchedTable)]
    if len(whole) < len(tables):
        return StreamedSource(tables, order, bins, pool)
    return (SparseSource if isinstance(whole[0], SparseTable) else DenseSource)(
        whole, order, bins, pool
    )


def _place_features(
    plain: np.ndarray, entries: Entries, bundles: list[list[int]], n_bins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's place, and how many codes each column uses."""
    features = np.full(len(n_bins), np.array((NOWHERE, 0, NOWHERE, NOWHERE), FEATURE))
    features["column"][plain] = np.arange(len(plain))
    features["default_bin"][entries.features] = entries.default_bins
    n_codes = (n_bins[plain] + 1).tolist()
    for bundle in bundles:
        members = entries.features[bundle]
        first_codes = starts_of(n_bins[members] + 1) + (len(bundle) > 1)
        features["column"][members], features["first_code"][members] = (
            len(n_codes),
            first_codes[:-1],
        )
        n_codes.append(first_codes[-1])
    return features, np.array(n_codes, np.int64)


def _place_columns(
    n_codes: np.ndarray, column_of_member: np.ndarray, n_rows: int, dtype: np.dtype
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
        width, members = stop - first, column_of_member.searchsorted([first, stop])
        histogram = first_bins[first], first_bins[stop] - first_bins[first]
        tiles[number] = first * n_rows, first, width, pitch, *histogram, members[0], np.ptp(members)
        columns["start"][first:stop] = first * n_rows + np.arange(width)
        columns["stride"][first:stop] = width
    return columns, tiles
