"""Writing a table's codes into the tiles that were laid out for them."""

from typing import NamedTuple

import numpy as np

from stagewise.backends.cpu.binning.coding import (
    Entries,
)
from stagewise.backends.cpu.binning.sources import DenseSource, SparseSource, StreamedSource
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 1024


class Store(NamedTuple):
    first_column: int
    tile: np.ndarray  # row, column
    copy: np.ndarray  # column, row; empty if the table has none


class Contents(NamedTuple):
    """The `plain` features have the table's first columns, and the bundles the rest."""

    plain: np.ndarray
    bundles: list[list[int]]
    entries: Entries
    features: np.ndarray


def fill_from_source(
    stores: list[Store], source: DenseSource | SparseSource, contents: Contents, pool: ThreadPool
) -> None:
    for first, tile, copy in stores:
        slab = copy if len(copy) else np.empty(tile.shape[::-1], tile.dtype)
        own = contents.plain[first : first + len(slab)]
        source.code(own, slab[: len(own)])
        for position in range(len(own), len(slab)):
            _fill_bundle(slab[position], first + position, contents)
        _transpose_block(pool, -(-len(tile) // _BLOCK), slab, tile)


def fill_from_batches(
    stores: list[Store], source: StreamedSource, contents: Contents, pool: ThreadPool
) -> None:
    for places, batch in source.batches():
        for first, tile, copy in stores:
            own = contents.plain[first : first + tile.shape[1]]
            slab = np.empty((len(own), len(places)), tile.dtype)
            batch.code(own, slab)
            _scatter_block(pool, -(-len(places) // _BLOCK), slab, places, tile, copy)
    for first, tile, copy in stores:
        for position in range(max(len(contents.plain) - first, 0), tile.shape[1]):
            _fill_bundle(tile[:, position], first + position, contents)
            copy[position : position + 1] = tile[:, position]
    source.bins.has_missing[:] = source.comm.any(source.bins.has_missing)


def _fill_bundle(column: np.ndarray, number: int, contents: Contents) -> None:
    plain, bundles, entries, features = contents
    bundle = bundles[number - len(plain)]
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
