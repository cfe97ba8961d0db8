"""A compact copy of a training table for comparing rows: ranks of its most varied columns."""

from dataclasses import dataclass, replace

import numpy as np

from stagewise.backends import neighbours
from stagewise.inference.columns import column_directory, read_column
from stagewise.model.batched import FitTable, joined, sample_columns, shard_of
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.compiling import inlined
from stagewise.runtime.instructions import reinterpret
from stagewise.runtime.lookups import stack_array
from stagewise.runtime.scalars import uint64
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

_SAMPLE_ROWS, _MOST_CANDIDATES, _MOST_COLUMNS = 8192, 256, 32
_BLOCK = 256


@dataclass(frozen=True)
class RankedRows:
    """Of the whole table, on every worker."""

    hashes: np.ndarray  # equal for rows that are equal in all their columns
    codes: np.ndarray  # column, row; see `rank_codes`
    spans: np.ndarray  # column, code; the fractions of the rows below the value, and up to it
    is_category: np.ndarray
    pool: ThreadPool

    def take(self, rows: np.ndarray) -> "RankedRows":
        codes = np.ascontiguousarray(self.codes[:, rows])
        return replace(self, hashes=self.hashes[rows], codes=codes)

    def nearest_to(self, anchors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each anchor's nearest rows, and the chance of a row being that near."""
        ranks = self.codes, self.spans, self.is_category
        found, masses = neighbours.nearest_to(ranks, anchors, count, self.pool)
        return found, np.maximum(masses, 1e-37).astype(np.float64) / neighbours.SCALE

    def clusters(self, columns: np.ndarray, n_links: int, largest: int) -> np.ndarray:
        """Number the groups that come of linking each row to its nearest in these columns."""
        ranks = self.codes[columns], self.spans[columns], self.is_category[columns]
        links = neighbours.likely_nearest(ranks, n_links, self.pool)
        return np.unique(neighbours.clusters(*links, largest), return_inverse=True)[1]


def rank_rows(table: FitTable, category_counts: np.ndarray, pool: ThreadPool) -> RankedRows:
    shard, n_columns = shard_of(table), len(category_counts)
    candidates = np.linspace(0, n_columns - 1, min(n_columns, _MOST_CANDIDATES)).astype(int)
    drawn = np.random.default_rng(0).choice(shard.n_rows, min(shard.n_rows, _SAMPLE_ROWS), False)
    sample = sample_columns(table, candidates.tolist(), np.sort(drawn))
    tallies = [np.unique(_ordered(cells), return_counts=True) for cells in sample]
    evenness = [-(counts * np.log(counts)).sum() for _, counts in tallies]  # orders as entropy does
    chosen = np.sort(np.argsort(np.negative(evenness), kind="stable")[:_MOST_COLUMNS])

    def codes_of(batch: Table) -> np.ndarray:
        columns = DenseTable(_dense_columns(batch, candidates[chosen]), batch.n_rows)
        return rank_codes(columns, [tallies[at][0] for at in chosen], pool).T

    spans = np.ones((len(chosen), 2 * len(drawn) + 1, 2), np.float32)
    for own, at in zip(spans, chosen, strict=True):
        edges = np.append(0, tallies[at][1].cumsum()).repeat(2) / len(drawn)
        # Even codes are values between those of the sample, and count as one row.
        own[: len(edges) - 1] = np.column_stack([edges[:-1], edges[1:]])
        own[: len(edges) - 1 : 2, 1] += 1 / len(drawn)
    codes = np.ascontiguousarray(all_rows(joined(table, codes_of), shard).T)
    is_category = category_counts[candidates[chosen]] > 0
    return RankedRows(row_hashes(table, n_columns, pool), codes, spans, is_category, pool)


def rank_codes(table: DenseTable, known: list[np.ndarray], pool: ThreadPool) -> np.ndarray:
    """Twice the number of a column's sorted `known` values below a cell, plus 1 if it is one."""
    codes, starts = (
        np.empty((len(known), table.n_rows), np.uint16),
        np.cumsum([0, *map(len, known)]),
    )
    n_blocks = -(-table.n_rows // _BLOCK)
    _rank_block(pool, n_blocks, column_directory(table), np.concatenate(known), starts, codes)
    return codes


@parallel
def _rank_block(
    block: int,
    thread: int,
    directory: np.ndarray,
    all_known: np.ndarray,
    starts: np.ndarray,
    codes: np.ndarray,
) -> None:
    """The rows' binary searches advance together, so that none waits for its own last step."""
    first, places = block * _BLOCK, stack_array(_BLOCK, np.uint64)
    values = stack_array(_BLOCK, np.float64)[: min(_BLOCK, codes.shape[1] - first)]
    for column in range(len(codes)):
        known, size = all_known[starts[column] :], uint64(starts[column + 1] - starts[column])
        read_column(directory, column, first, values)
        for row in range(len(values)):
            values[row], places[row] = _ordered_value(values[row]), 0
        while size > 1:
            half = size >> uint64(1)
            for row in range(len(values)):
                places[row] += half * uint64(known[places[row] + half] <= values[row])
            size -= half
        for row in range(len(values)):
            found, value = known[places[row]], values[row]
            codes[column, first + row] = 2 * places[row] + (found <= value) + (found < value)


def row_hashes(table: FitTable, n_columns: int, pool: ThreadPool) -> np.ndarray:
    """Equal for rows whose cells are all equal. A zero adds nothing, so sparse rows hash alike."""
    factors = np.random.default_rng(0).integers(2**64, size=n_columns, dtype=np.uint64) | 1

    def hashes_of(batch: Table) -> np.ndarray:
        hashes = np.zeros(batch.n_rows, np.uint64)
        if isinstance(batch, SparseTable):
            cells = batch.matrix.tocoo()
            np.add.at(hashes, cells.row, _bits(cells.data) * factors[cells.col])
        else:
            _hash_block(pool, -(-batch.n_rows // _BLOCK), column_directory(batch), factors, hashes)
        return hashes

    return all_rows(joined(table, hashes_of), shard_of(table))


@parallel
def _hash_block(
    block: int, thread: int, directory: np.ndarray, factors: np.ndarray, hashes: np.ndarray
) -> None:
    own = hashes[block * _BLOCK : block * _BLOCK + _BLOCK]
    values = stack_array(_BLOCK, np.float64)[: len(own)]
    for column in range(len(factors)):
        read_column(directory, column, block * _BLOCK, values)
        for row in range(len(own)):
            bits = reinterpret(_ordered_value(values[row]) + 0.0, np.uint64)
            own[row] += (bits ^ (bits >> uint64(32))) * factors[column]


@inlined
def _ordered_value(value: float) -> float:
    return value if value == value else -np.inf


def all_rows(values: np.ndarray, shard: Shard) -> np.ndarray:
    """From an entry for each of a worker's own rows to one for each row of the whole table."""
    if shard.comm.size == 1:
        return values
    parts = shard.comm.all_reduce(
        {first: values[rows] for rows, first in shard.runs() if rows.stop > rows.start}, dict.__or__
    )
    return np.concatenate([parts[first] for first in sorted(parts)])


def _dense_columns(table: Table, columns: np.ndarray) -> list[np.ndarray]:
    if isinstance(table, SparseTable):
        return list(table.matrix[:, columns].toarray().T)
    return [table.columns[column] for column in columns]


def _ordered(cells: np.ndarray) -> np.ndarray:
    """Missing values come first."""
    return np.fmax(cells, -np.inf, dtype=np.float64)


def _bits(cells: np.ndarray) -> np.ndarray:
    bits = (_ordered(cells) + 0.0).view(np.uint64)
    return bits ^ (bits >> 32)
