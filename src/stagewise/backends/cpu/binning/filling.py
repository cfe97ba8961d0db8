"""Writing a table's codes into the tiles that were laid out for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.backends.cpu.binning.coding import (
    Entries,
    code_dense,
)
from stagewise.backends.cpu.binning.cutting import Bins
from stagewise.backends.cpu.binning.sources import DenseSource, SparseSource, as_dense
from stagewise.model.batched import FitTable, placed_batches, share_of
from stagewise.runtime.team import Team, parallel

_BLOCK = 1024


class Store(NamedTuple):
    first_column: int
    tile: np.ndarray  # row, column
    copy: np.ndarray  # column, row; empty if the table has none


def fill_from_source(
    store: Store,
    source: DenseSource | SparseSource,
    plain: np.ndarray,
    bundles: list[list[int]],
    entries: Entries,
    features: np.ndarray,
    team: Team,
) -> None:
    """The `plain` features have the table's first columns, and the bundles the rest."""
    first, tile, copy = store
    slab = copy if len(copy) else np.empty(tile.shape[::-1], tile.dtype)
    own = plain[first : first + len(slab)]
    source.code(own, slab[: len(own)])
    for position in range(len(own), len(slab)):
        _fill_bundle(slab[position], bundles[first + position - len(plain)], entries, features)
    _transpose_block(team, -(-len(tile) // _BLOCK), slab, tile)


def fill_from_batches(
    stores: list[Store],
    tables: Sequence[FitTable],
    order: np.ndarray | None,
    bins: Bins,
    team: Team,
) -> None:
    """Each feature has the column of its own number."""
    for places, batch in placed_batches(tables, order):
        for first, tile, copy in stores:
            slab = np.empty((tile.shape[1], batch.n_rows), tile.dtype)
            code_dense([as_dense(batch)], first + np.arange(len(slab)), bins, team, slab)
            _scatter_block(team, -(-batch.n_rows // _BLOCK), slab, places, tile, copy)
    bins.has_missing[:] = share_of(tables[0]).crew.any(bins.has_missing)


def _fill_bundle(
    column: np.ndarray, bundle: list[int], entries: Entries, features: np.ndarray
) -> None:
    column[:] = entries.default_bins[bundle[0]] if len(bundle) == 1 else 0
    for member in bundle:
        span = slice(entries.starts[member], entries.starts[member + 1])
        first_code = int(features["first_code"][entries.features[member]])
        column[entries.rows[span]] = entries.codes[span] + first_code


@parallel
def _transpose_block(block: int, thread: int, slab: np.ndarray, tile: np.ndarray) -> None:
    for column in range(len(slab)):
        for row in range(block * _BLOCK, min(block * _BLOCK + _BLOCK, len(tile))):
            tile[np.uint64(row), column] = slab[column, np.uint64(row)]


@parallel
def _scatter_block(
    block: int,
    thread: int,
    slab: np.ndarray,
    places: np.ndarray,
    tile: np.ndarray,
    copy: np.ndarray,
) -> None:
    own = places[block * _BLOCK : block * _BLOCK + _BLOCK]
    for column in range(len(slab)):
        codes = slab[column][block * _BLOCK :]
        for row in range(len(own)):
            tile[np.uint32(own[row]), column] = codes[row]
        for row in range(len(own) if len(copy) else 0):
            copy[column, np.uint32(own[row])] = codes[row]
