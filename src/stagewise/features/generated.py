"""Proposing ratios, products, statistics within groups and category crosses, on a row sample."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from stagewise.backends.protocol import Array, Backend
from stagewise.data.training import TrainingSet
from stagewise.features.constraints import Constraints
from stagewise.features.projections import standardise
from stagewise.features.sample import RowSample
from stagewise.features.screening import quantile_bins, screen
from stagewise.formulas.units import unit_for
from stagewise.model.combinations import (
    DIFFERENCE,
    GROUP_DEVIATION,
    GROUP_MEAN,
    PRODUCT,
    RATIO,
    SUM,
    Combinations,
)
from stagewise.model.derived import HIGH, LOW, SPREAD, Derived
from stagewise.model.fitted import Model
from stagewise.model.table import DenseTable
from stagewise.runtime.forking import cached_property

ARITHMETIC, GROUP_STATISTICS, CROSSES = "arithmetic", "group_statistics", "crosses"
LARGE_TABLE = 100_000

_NUMERIC_COLUMNS, _CATEGORY_COLUMNS, _MOST_OUTPUTS = 12, 6, 8
_MOST_ARITHMETIC, _MOST_GROUP_STATISTICS, _MOST_CROSS_FEATURES = 12, 6, 12
# Trees imitate a ratio badly, so weak evidence earns it a trial, unless trials are costly.
_WEAK_Z, _STRONG_Z = 1.0, 3.0
# On a small table, luck has a hand in which features lead, and boosters that all lean on them err
# alike. So more features are taken, and each booster of an ensemble gets two in every five.
_SMALL_TABLE, _MOST_TO_SHARE, _Z_TO_SHARE = 10_000, 24, 0.0
_WIDEST_SPREAD_RATIO = 8  # beyond it, a sum only restates its larger term
_RIDGE = 0.01

Operands = tuple[int, int, int]  # as in `Combinations`


def withheld(model: Model, n_rows: int, booster: int, n_boosters: int) -> list[int]:
    """The features that this booster of an ensemble leaves to the others."""
    derived = model.derived
    if n_boosters == 1 or n_rows >= _SMALL_TABLE:
        return []
    first = len(model.category_counts) - derived.n_supervised - len(derived.combinations)
    arithmetic = np.flatnonzero(derived.combinations.operands[:, 0] < GROUP_MEAN)
    return (first + arithmetic[(2 * arithmetic + booster) % 5 < 3]).tolist()


class FeatureGenerator:
    """Screens the combinations of the most important columns."""

    def __init__(
        self,
        training: TrainingSet,
        constraints: Constraints,
        backend: Backend,
        ranked_columns: np.ndarray,
        residuals: Array,
    ) -> None:
        """`residuals` has a quick model's weighted pseudo-residuals, as outputs by rows."""

        def first_free(columns: np.ndarray, count: int) -> list[int]:
            free = (at for at in columns.tolist() if constraints.may_combine([at]))
            return list(itertools.islice(free, count))

        self._schema, self._constraints, self._backend = training.schema, constraints, backend
        self._n_rows, self._n_outputs = training.n_rows, len(residuals)
        is_category = training.schema.category_counts[ranked_columns] > 0
        self._categorical = first_free(ranked_columns[is_category], _CATEGORY_COLUMNS)
        columns = first_free(ranked_columns[~is_category], _NUMERIC_COLUMNS) + self._categorical
        self._sample = sample = RowSample(training, columns, residuals[:_MOST_OUTPUTS], backend)
        self._numeric = list(sample.standardised)
        self._known = [quantile_bins(sample.cells[at]) for at in self._numeric]
        self._known += map(sample.codes, self._categorical)

    def combinations(self, kinds: Collection[str]) -> Combinations:
        chosen = self.arithmetic if ARITHMETIC in kinds else []
        chosen = chosen + (self.group_statistics if GROUP_STATISTICS in kinds else [])
        if not chosen:
            return Combinations()
        fits = zip(*map(self._regression, chosen, self._compute(chosen)), strict=True)
        standards, slopes = map(np.array, fits)
        return replace(self._with_means(chosen), standards=standards, slopes=slopes)

    @cached_property
    def arithmetic(self) -> list[Operands]:
        varied = [at for at in self._numeric if len(np.unique(self._sample.cells[at])) > 2]
        candidates = [each for pair in self._pairs(varied) for each in self._operations(*pair)]
        if self._n_rows < _SMALL_TABLE:
            return self._best(candidates, _MOST_TO_SHARE, _Z_TO_SHARE)
        least_z_score = _STRONG_Z if self._n_rows > LARGE_TABLE else _WEAK_Z
        return self._best(candidates, _MOST_ARITHMETIC, least_z_score)

    @cached_property
    def group_statistics(self) -> list[Operands]:
        candidates = [(how, *pair) for pair in self._means for how in (GROUP_MEAN, GROUP_DEVIATION)]
        return self._best(candidates, _MOST_GROUP_STATISTICS, _STRONG_Z)

    @cached_property
    def crosses(self) -> list[tuple[int, int]]:
        """Pairs of columns for a `TargetEncoder`, which makes a count and each output's mean."""
        if not (pairs := self._pairs(self._categorical)):
            return []
        codes = self._sample.codes
        keys = (codes(first).astype(np.int64) << 32 | codes(second) for first, second in pairs)
        bins = [np.unique(each, return_inverse=True)[1].astype(np.int32) for each in keys]
        most = max(_MOST_CROSS_FEATURES // (self._n_outputs + 1), 1)
        best = screen(bins, self._known, self._sample.residuals, most, _STRONG_Z)
        return [pairs[at] for at in best]

    def _pairs(self, columns: list[int]) -> list[tuple[int, int]]:
        return list(filter(self._constraints.may_combine, itertools.combinations(columns, 2)))

    def _operations(self, first: int, second: int) -> Iterator[Operands]:
        n_times = sum(self._schema.column(at).kind == "datetime" for at in (first, second))
        if n_times == 2:
            yield DIFFERENCE, first, second
        if n_times:
            return
        yield PRODUCT, first, second
        n_zeros = [np.count_nonzero(self._sample.cells[at] == 0) for at in (first, second)]
        yield (RATIO, first, second) if n_zeros[0] >= n_zeros[1] else (RATIO, second, first)
        narrow, wide = sorted(self._sample.standardised[at][0][SPREAD] for at in (first, second))
        if wide / _WIDEST_SPREAD_RATIO < narrow:
            yield from ((SUM, first, second), (DIFFERENCE, first, second))

    @cached_property
    def _means(self) -> dict[tuple[int, int], np.ndarray]:
        """By numeric column and column of categories."""
        pairs = itertools.product(self._numeric, self._categorical)
        found = {p: self._sample.group_means(*p) for p in pairs if self._constraints.may_combine(p)}
        return {pair: means for pair, means in found.items() if means is not None}

    def _best(self, candidates: list[Operands], most: int, least_z_score: float) -> list[Operands]:
        if not candidates:
            return []
        features = self._compute(candidates)
        bins = list(map(quantile_bins, features))
        best = screen(bins, self._known, self._sample.residuals, most, least_z_score)
        return [candidates[at] for at in best if standardise(features[at])]

    def _with_means(self, operands: list[Operands]) -> Combinations:
        """Enough to compute the features, though not to explain them."""
        means = [self._means[a, b] if how >= GROUP_MEAN else np.zeros(0) for how, a, b in operands]
        units = np.array(list(itertools.starmap(self._units, operands)))
        return Combinations(np.array(operands, np.int64), units).with_means(means)

    def _units(self, operation: int, *columns: int) -> list[float]:
        standards = (self._sample.standardised[at][0] for at in columns if at in self._numeric)
        units = [unit_for(max(-own[LOW], own[HIGH])) for own in standards]
        return units if operation in (PRODUCT, RATIO) else [min(units)] * 2

    def _compute(self, operands: list[Operands]) -> list[np.ndarray]:
        """The features, in the sampled rows."""
        cells, combinations = self._sample.cells, self._with_means(operands)
        places = {column: place for place, column in enumerate(cells)}
        combinations.operands[:, 1:] = [(places[a], places[b]) for _, a, b in operands]
        table = DenseTable(list(cells.values()), len(self._sample.residuals))
        wider = self._backend.with_derived(table, Derived(combinations=combinations), self._schema)
        assert isinstance(wider, DenseTable)
        return list(wider.columns[len(cells) :])

    def _regression(self, operands: Operands, feature: np.ndarray) -> tuple[tuple, np.ndarray]:
        """A feature's `Combinations.standards` and `slopes`."""
        (operation, first, second), sample = operands, self._sample
        found = [sample.standardised[first], sample.standardised.get(second), standardise(feature)]
        if operation >= GROUP_MEAN:
            found[1] = standardise(self._means[first, second][sample.codes(second)])
        standards, values = zip(*filter(None, found), strict=True)
        products = (np.array(values)[:2, None] * values).mean(axis=2)
        return standards, np.linalg.solve(products[:, :2] + _RIDGE * np.eye(2), products[:, 2])
