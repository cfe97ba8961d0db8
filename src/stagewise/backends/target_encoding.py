"""Ordered target statistics (after Prokhorenkova et al. 2018): each category's mean and count.

A training row must not see its own target, so it gets the mean of the rows that come before it
in a random order, averaged over a few orders. Validation rows and new rows get the mean of all the
training rows. Where rows come in groups, a row sees none of its own group; where they have times,
it sees only earlier times.

Such means need all of a category's rows in one place. So on a cluster each category has an owner,
a worker to which its rows' numbers and residuals are sent.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stagewise.backends.sampling import draw_lots, random_order
from stagewise.formulas.draws import derive_key
from stagewise.model.batched import FitTable, joined, shard_of
from stagewise.model.derived import NO_COLUMN, Derived
from stagewise.model.table import DenseTable
from stagewise.runtime.compiling import kernel
from stagewise.runtime.routes import Route
from stagewise.runtime.sums import add_up_runs

_N_ORDERS = 4
_LEAST_Z_SCORE = 2.0
_PRIOR_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class _Owned:
    """The rows whose categories this worker owns."""

    route: Route
    numbers: np.ndarray
    statistics: np.ndarray
    units: np.ndarray | None


class _Grouping(NamedTuple):
    pair: tuple[int, int]
    owned: _Owned
    keys: np.ndarray
    groups: np.ndarray  # for each of the owned rows, a position in `keys`


class TargetEncoder:
    def __init__(
        self,
        table: FitTable,
        pairs: list[tuple[int, int]],
        statistics: np.ndarray,
        units: np.ndarray | None = None,
        units_are_times: bool = False,
    ) -> None:
        """Keep those of the `pairs` of columns that predict anything. The second may be NO_COLUMN.

        `statistics` has, for each output and row, the weighted residual and the weight. `units`
        numbers each row's group or time.
        """
        self.shard, self.units, self.units_are_times = shard_of(table), units, units_are_times
        self._statistics, self._width = statistics, len(statistics) + 1
        shuffled = functools.lru_cache(1)(lambda owned: self._shuffled(owned, 0))
        self._groupings = [
            grouping
            for grouping in self._group(table, pairs)
            if self._is_predictive(grouping, shuffled(grouping.owned))
        ]

    def added_to(self, derived: Derived) -> Derived:
        """With lookups learned from all the rows."""
        if not self._groupings:
            return derived
        keys, values = zip(*map(self._lookup, self._groupings), strict=True)
        return replace(
            derived,
            grouped=np.array([grouping.pair for grouping in self._groupings], np.int64),
            key_counts=np.array(list(map(len, keys)), np.int64),
            keys=np.concatenate(keys),
            values=np.vstack(values),
        )

    def encode(self, is_training: np.ndarray, seed: int) -> np.ndarray:
        """The lookups' features for the table's own rows, learning only from some."""

        @functools.lru_cache(1)
        def training_rows(owned: _Owned) -> tuple[np.ndarray, list[np.ndarray]]:
            flags = owned.route.send(is_training)
            orders = [self._shuffled(owned, derive_key(seed, n)) for n in range(_N_ORDERS)]
            return flags, [order[flags[order]] for order in orders]

        # Scaled up to the whole table's, as the stored counts are.
        count_scale = self.shard.n_rows / self.shard.comm.sum(int(is_training.sum()))
        features = np.empty((len(self._groupings) * self._width, len(is_training)), np.float32)
        for number, grouping in enumerate(self._groupings):
            (flags, orders), groups = training_rows(grouping.owned), grouping.groups
            values, ordered = self._learn(grouping, orders)
            found = np.empty((self._width, len(groups)), np.float32)
            found[:-1] = np.where(flags, ordered, values[groups, :-1].T)
            found[-1] = (values[groups, -1] - flags) * count_scale
            features[number * self._width :][: self._width] = grouping.owned.route.answer(found.T).T
        return features

    def _group(self, table: FitTable, pairs: list[tuple[int, int]]) -> Iterator[_Grouping]:
        comm, numbers, owned = self.shard.comm, self.shard.numbers(), None
        for pair in pairs:
            keys = joined(table, functools.partial(_keys, first=pair[0], second=pair[1]))
            if owned is None or comm.size > 1:  # one worker owns every category, and shuffles once
                route = Route((keys + (keys >> 32)) % comm.size, comm)
                statistics = route.send(self._statistics.swapaxes(0, 1)).swapaxes(0, 1)
                units = None if self.units is None else route.send(self.units)
                owned = _Owned(route, route.send(numbers), np.ascontiguousarray(statistics), units)
            keys, groups = np.unique(owned.route.send(keys), return_inverse=True)
            yield _Grouping(pair, owned, keys, groups.astype(np.int32))

    def _lookup(self, grouping: _Grouping) -> tuple[np.ndarray, np.ndarray]:
        own = self._learn(grouping, [grouping.owned.numbers.argsort(kind="stable")])[0]
        gathered = self.shard.comm.all_gather((grouping.keys, own))
        keys, values = map(np.concatenate, zip(*gathered, strict=True))
        order = keys.argsort(kind="stable")
        return keys[order], values[order]

    def _shuffled(self, owned: _Owned, key: int) -> np.ndarray:
        if (units := owned.units) is None:
            return random_order(owned.numbers, key)
        return np.lexsort([owned.numbers, units if self.units_are_times else draw_lots(units, key)])

    def _hide_own_unit(self, means: np.ndarray, order: np.ndarray, grouping: _Grouping) -> None:
        """Rows of one category and one unit all see what the first of them saw."""
        if (units := grouping.owned.units) is not None:
            keys = units[order] << 32 | grouping.groups[order]
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
            means[:, order] = means[:, order[firsts[places]]]

    def _is_predictive(self, grouping: _Grouping, order: np.ndarray) -> bool:
        """Whether earlier rows of a group predict later ones beyond chance. An id's do not."""
        products = self._learn(grouping, [order])[1] * grouping.owned.statistics[..., 0]
        starts = np.arange(len(products) + 1) * len(order)
        sums = add_up_runs(products.ravel(), starts, self.shard.comm)
        squares = add_up_runs(products.ravel() ** 2, starts, self.shard.comm)
        return bool((sums > _LEAST_Z_SCORE * np.sqrt(squares)).any())

    def _learn(
        self, grouping: _Grouping, orders: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's means and count, and each row's running means."""
        groups, values = grouping.groups, np.empty((len(grouping.keys), self._width), np.float32)
        ordered = np.zeros((self._width - 1, len(groups)))
        for order in orders:
            means = np.zeros_like(ordered)
            for output, statistics in enumerate(grouping.owned.statistics):
                totals = np.zeros((len(values), 2))
                _add_running_means(order, groups, statistics, _PRIOR_WEIGHT, totals, means[output])
                values[:, output] = totals[:, 0] / (totals[:, 1] + _PRIOR_WEIGHT)
            self._hide_own_unit(means, order, grouping)
            ordered += means
        values[:, -1] = np.bincount(groups[orders[0]], minlength=len(values))
        return values, ordered / len(orders)


def _keys(table: DenseTable, first: int, second: int) -> np.ndarray:
    high = table.columns[first].astype(np.int64) + 1 << 32
    return high if second == NO_COLUMN else high | table.columns[second].astype(np.int64) + 1


@kernel
def _add_running_means(
    order: np.ndarray,
    groups: np.ndarray,
    statistics: np.ndarray,
    prior: float,
    totals: np.ndarray,
    means: np.ndarray,
) -> None:
    """Add to each row's mean that of the rows of its group that come before it in `order`.

    A row's statistics are its weighted residual and its weight. `totals` starts at zero, and ends
    with each group's sums of them.
    """
    for row in order:
        group = groups[row]
        means[row] += totals[group, 0] / (totals[group, 1] + prior)
        totals[group, 0] += statistics[row, 0]
        totals[group, 1] += statistics[row, 1]
