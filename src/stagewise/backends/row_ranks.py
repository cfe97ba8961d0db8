"""A compact copy of a training table for comparing rows: ranks of its most varied columns."""

from dataclasses import dataclass, replace

import numpy as np

from stagewise.backends import neighbours
from stagewise.model.batched import FitTable, joined, sample_columns, shard_of
from stagewise.model.table import SparseTable, Table
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool

_SAMPLE_ROWS, _MOST_CANDIDATES, _MOST_COLUMNS = 8192, 256, 32


@dataclass(frozen=True)
class RankedRows:
    """Of the whole table, on every worker."""

    hashes: np.ndarray  # equal for rows that are equal in all their columns
    codes: np.ndarray  # column, row; see `neighbours.rank_codes`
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
        columns = _dense_columns(batch, candidates[chosen])
        known = [tallies[at][0] for at in chosen]
        pairs = zip(map(_ordered, columns), known, strict=True)
        return np.array([neighbours.rank_codes(*pair, pool) for pair in pairs]).T

    spans = np.ones((len(chosen), 2 * len(drawn) + 1, 2), np.float32)
    for own, at in zip(spans, chosen, strict=True):
        edges = np.append(0, tallies[at][1].cumsum()).repeat(2) / len(drawn)
        # Even codes are values between those of the sample, and count as one row.
        own[: len(edges) - 1] = np.column_stack([edges[:-1], edges[1:]])
        own[: len(edges) - 1 : 2, 1] += 1 / len(drawn)
    codes = np.ascontiguousarray(all_rows(joined(table, codes_of), shard).T)
    is_category = category_counts[candidates[chosen]] > 0
    return RankedRows(row_hashes(table, n_columns), codes, spans, is_category, pool)


def row_hashes(table: FitTable, n_columns: int) -> np.ndarray:
    """Equal for rows whose cells are all equal. A zero adds nothing, so sparse rows hash alike."""
    factors = np.random.default_rng(0).integers(2**64, size=n_columns, dtype=np.uint64) | 1

    def hashes_of(batch: Table) -> np.ndarray:
        hashes = np.zeros(batch.n_rows, np.uint64)
        if isinstance(batch, SparseTable):
            cells = batch.matrix.tocoo()
            np.add.at(hashes, cells.row, _bits(cells.data) * factors[cells.col])
        else:
            for column, factor in zip(batch.columns, factors, strict=True):
                hashes += _bits(column) * factor
        return hashes

    return all_rows(joined(table, hashes_of), shard_of(table))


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
