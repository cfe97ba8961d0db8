"""Writing a table's codes into the tiles that were laid out for them."""

from typing import NamedTuple

import numpy as np

from stagewise.backends.cpu.binning.binners import BatchedBinner, DenseBinner, SparseBinner
from stagewise.backends.cpu.binning.codes import Entries
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 1024


class TileView(NamedTuple):
    first_column: int
    tile: np.ndarray  # row, column
    copy: np.ndarray  # column, row; empty if the table has none


class Contents(NamedTuple):
    """The `plain` features have the table's first columns, and the bundles the rest."""

    plain: np.ndarray
    bundles: list[list[int]]
    entries: Entries
    features: np.ndarray


def fill_tiles(
    views: list[TileView], binner: DenseBinner | SparseBinner, contents: Contents, pool: ThreadPool
) -> None:
    for first, tile, copy in views:
        by_column = copy if len(copy) else np.empty(tile.shape[::-1], tile.dtype)
        own = contents.plain[first : first + len(by_column)]
        binner.code(own, by_column[: len(own)])
        for position in range(len(own), len(by_column)):
            _fill_bundle(by_column[position], first + position, contents)
        _transpose_block(pool, -(-len(tile) // _BLOCK), by_column, tile)


def fill_from_batches(
    views: list[TileView], binner: BatchedBinner, contents: Contents, pool: ThreadPool
) -> None:
    for places, batch in binner.batches():
        for first, tile, copy in views:
            own = contents.plain[first : first + tile.shape[1]]
            by_column = np.empty((len(own), len(places)), tile.dtype)
            batch.code(own, by_column)
            _scatter_block(pool, -(-len(places) // _BLOCK), by_column, places, tile, copy)
    for first, tile, copy in views:
        for position in range(max(len(contents.plain) - first, 0), tile.shape[1]):
            _fill_bundle(tile[:, position], first + position, contents)
            copy[position : position + 1] = tile[:, position]
    binner.bins.has_missing[:] = binner.comm.any(binner.bins.has_missing)


def _fill_bundle(column: np.ndarray, number: int, contents: Contents) -> None:
    plain, bundles, entries, features = contents
    bundle = bundles[number - len(plain)]
    column[:] = entries.default_bins[bundle[0]] if len(bundle) == 1 else 0
    for index in bundle:
        span = slice(entries.starts[index], entries.starts[index + 1])
        first_code = int(features["first_code"][entries.features[index]])
        column[entries.rows[span]] = entries.codes[span] + first_code


@parallel
def _transpose_block(block: int, thread: int, by_column: np.ndarray, tile: np.ndarray) -> None:
    for column in range(len(by_column)):
        for row in range(block * _BLOCK, min(block * _BLOCK + _BLOCK, len(tile))):
            tile[np.uint64(row), column] = by_column[column, np.uint64(row)]


@parallel
def _scatter_block(
    block: int,
    thread: int,
    by_column: np.ndarray,
    places: np.ndarray,
    tile: np.ndarray,
    copy: np.ndarray,
) -> None:
    own = places[block * _BLOCK : block * _BLOCK + _BLOCK]
    for column in range(len(by_column)):
        codes = by_column[column][block * _BLOCK :]
        for row in range(len(own)):
            tile[np.uint32(own[row]), column] = codes[row]
        if len(copy):
            for row in range(len(own)):
                copy[column, np.uint32(own[row])] = codes[row]
