"""The rows on which generated features are screened. Every worker gets the same ones."""

import numpy as np

from stagewise.backends.protocol import Array, Backend
from stagewise.data.training import TrainingSet
from stagewise.features.projections import SAMPLE_ROWS, sample_rows, standardise
from stagewise.model.derived import CENTRE, SPREAD

_ROWS_FOR_MEANS = 100_000
_ROWS_FOR_A_MEAN = 20  # with fewer, a training row's own value shows in it, unlike a new row's


class RowSample:
    """Some columns' cells, and the residuals as rows by outputs. Means come from more rows."""

    def __init__(
        self, training: TrainingSet, columns: list[int], residuals: Array, backend: Backend
    ) -> None:
        counts, added = training.schema.category_counts, list(residuals)
        if training.weights is not None:
            added.append(training.weights / backend.bounds(training.weights)[1])
        table = backend.with_columns(training.table, np.stack(added, dtype=np.float32))
        positions = [*columns, *range(len(counts), len(counts) + len(added))]
        most = _ROWS_FOR_MEANS if counts[columns].any() else SAMPLE_ROWS
        sample = backend.sample_columns(table, positions, sample_rows(training.n_rows, most))

        self._weights = 1.0 if training.weights is None else sample.pop()
        self._all_cells = dict(zip(columns, sample, strict=False))
        self._all_standardised = {
            at: found
            for at in columns
            if not counts[at] and (found := standardise(self._all_cells[at]))
        }
        rows = sample_rows(len(sample[0]), SAMPLE_ROWS)
        self.cells = {at: cells[rows].astype(np.float64) for at, cells in self._all_cells.items()}
        self.residuals = np.column_stack(sample[len(columns) :])[rows].astype(np.float32)
        # Of the numeric columns that vary: the results of `standardise`.
        self.standardised = {
            at: (own, values[rows]) for at, (own, values) in self._all_standardised.items()
        }

    def codes(self, column: int) -> np.ndarray:
        """From 0, for missing."""
        return self.cells[column].astype(np.int32) + 1

    def group_means(self, column: int, groups: int) -> np.ndarray | None:
        """A numeric column's `Combinations.means`, unless all its categories get the same."""
        standard, values = self._all_standardised[column]
        codes = self._all_cells[groups].astype(np.int64) + 1
        weights = self._weights * ~np.isnan(self._all_cells[column])
        sums, totals = np.bincount(codes, weights * values), np.bincount(codes, weights)
        has_mean = np.bincount(codes, weights > 0) >= _ROWS_FOR_A_MEAN
        has_mean[0] = False
        if not has_mean.any():
            return None
        means = np.full(len(sums), sums.sum() / totals.sum())
        means[has_mean] = sums[has_mean] / totals[has_mean]
        means = 2 * (standard[CENTRE] / 2 + standard[SPREAD] / 2 * means)  # halves cannot overflow
        return means if standardise(means[self.codes(groups)]) else None
