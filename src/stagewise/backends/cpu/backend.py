"""The CPU back end: this process's threads, and through the shard's communicator, other workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stagewise.backends import sampling
from stagewise.backends.cpu import pointwise, quantiles, ranking
from stagewise.backends.cpu.concordance import concordance
from stagewise.backends.cpu.dataset import CpuDataset
from stagewise.backends.cpu.risk_sets import CpuRiskSets
from stagewise.backends.protocol import LeafDerivatives, Leaves, Ndcg
from stagewise.backends.row_ranks import RankedRows, all_rows, rank_rows
from stagewise.backends.target_encoding import TargetEncoder
from stagewise.backends.text_encoding import TextEncoder
from stagewise.data.training import TrainingSet
from stagewise.formulas.losses import Formula
from stagewise.inference.derived import derive, extended
from stagewise.inference.predictor import Predictor
from stagewise.inference.trees.medians import weighted_medians
from stagewise.model import batched
from stagewise.model.batched import FitTable
from stagewise.model.derived import Derived
from stagewise.model.schema import Schema
from stagewise.model.table import Table
from stagewise.runtime import sums
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool

_CELLS_PER_THREAD = 250_000  # with fewer, more threads do little for one booster
_LEAST_CELLS = 50_000  # with fewer, further boosters would only wait for the GIL


@dataclass(frozen=True)
class CpuBackend:
    pool: ThreadPool
    shard: Shard

    def for_rows(self, training: TrainingSet) -> "CpuBackend":
        return CpuBackend(self.pool, training.shard)

    def dataset(self, *rows: Any, **options: Any) -> CpuDataset:
        return CpuDataset(self, *rows, **options)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if self.shard.comm.size > 1:  # workers must make their exchanges in the same order
            return [function(item) for item in items]
        return self.pool.map(function, items)

    def n_boosters_to_fill(self, training: TrainingSet) -> int:
        n_cells = training.n_rows * training.schema.n_features
        if self.shard.comm.size > 1 or n_cells < _LEAST_CELLS:
            return 1
        return max(self.pool.size * _CELLS_PER_THREAD // max(n_cells, _CELLS_PER_THREAD), 1)

    def count(self, values: np.ndarray) -> int:
        return int(self.shard.comm.sum(np.count_nonzero(values)))

    def sum(self, values: np.ndarray) -> float:
        return sums.add_up(values, self.shard.comm)

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> float:
        return sums.average(values, weights, self.shard.comm)

    def bounds(self, values: np.ndarray) -> tuple[float, float]:
        return self.shard.comm.bounds(values)

    def order_statistics(self, values: np.ndarray, ranks: Sequence[int]) -> list[float]:
        return quantiles.order_statistics(values, ranks, self.shard.comm)

    def sum_by(self, codes: np.ndarray, values: np.ndarray | None, n_codes: int) -> np.ndarray:
        return sums.class_totals(codes, values, n_codes, self.shard.comm)

    def max_by(self, codes: np.ndarray, integers: np.ndarray, n_codes: int) -> np.ndarray:
        maxima = np.full(n_codes, np.iinfo(np.int64).min)
        np.maximum.at(maxima, codes, integers)
        return self.shard.comm.max(maxima)

    def leaf_sums(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return sums.add_up_runs(values, starts, self.shard.comm)

    def leaf_quantiles(
        self, values: np.ndarray, weights: np.ndarray, starts: np.ndarray, levels: Any
    ) -> np.ndarray:
        comm = self.shard.comm
        return quantiles.group_quantiles(values, weights, starts, levels, self.pool, comm)

    def leaf_derivatives(
        self, formula: Formula, parameter: float, leaves: Leaves
    ) -> LeafDerivatives:
        return pointwise.leaf_derivatives(formula, parameter, *leaves, self.pool, self.shard.comm)

    def ndcg(
        self, groups: np.ndarray, grades: np.ndarray, weights: np.ndarray, cutoff: int
    ) -> Ndcg:
        queries = ranking.new_queries(groups, grades, weights, cutoff, self.pool)
        return partial(ranking.mean_ndcg, queries, self.pool)

    def risk_sets(self, y: np.ndarray, weights: np.ndarray) -> CpuRiskSets:
        return CpuRiskSets(y, weights, self.pool)

    def concordance(self, y: np.ndarray, weights: np.ndarray, risks: np.ndarray) -> float:
        return concordance(y, weights, risks)

    def weighted_medians(self, predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_medians(predictions, weights, self.pool)

    def gather(self, values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        return all_rows(values, self.shard if where is None else self.shard.where(where))

    def scatter(self, values: np.ndarray) -> np.ndarray:
        return values[self.shard.numbers()]

    def shuffle_by_class(
        self, labels: np.ndarray, n_classes: int, key: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return sampling.shuffle_by_class(labels, n_classes, key, self.shard)

    def map_rows(self, table: FitTable, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        return batched.joined(table, function)

    def sample_columns(
        self, table: FitTable, columns: list[int], rows: np.ndarray
    ) -> list[np.ndarray]:
        return batched.sample_columns(table, columns, rows)

    def sample_values(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sample, numbers = np.zeros(len(rows), values.dtype), self.shard.numbers()
        is_own = np.isin(numbers, rows)
        sample[rows.searchsorted(numbers[is_own])] = values[is_own]
        return self.shard.comm.all_reduce(sample, np.add)

    def with_derived(self, table: FitTable, derived: Derived, schema: Schema) -> FitTable:
        def extend(rows: slice, batch: Table) -> Table:
            return extended(batch, derive(batch, derived, schema, self.pool))

        return batched.mapped(table, extend, derived.n_features) if derived.n_features else table

    def with_columns(self, table: FitTable, columns: np.ndarray) -> FitTable:
        def extend(rows: slice, batch: Table) -> Table:
            return extended(batch, columns[:, rows])

        return batched.mapped(table, extend, len(columns))

    def predict(self, predictor: Predictor, table: Table) -> np.ndarray:
        return predictor.scores(table, self.pool)

    def ranked_rows(self, training: TrainingSet) -> RankedRows:
        return rank_rows(training.table, training.schema.category_counts, self.pool)

    def target_encoder(
        self, training: TrainingSet, pairs: list[tuple[int, int]], statistics: np.ndarray
    ) -> TargetEncoder:
        groups = training.groups, training.groups_are_times
        return TargetEncoder(training.table, pairs, statistics, *groups)

    def text_encoder(
        self, training: TrainingSet, column: int, targets: Sequence[np.ndarray]
    ) -> TextEncoder:
        return TextEncoder(training, column, targets, self.pool)
