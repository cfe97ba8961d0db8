"""Columns of many categories as numbers: each category's mean residual, and its count.

A training row must not see its own target, so it gets the mean of the rows that come before it
in a random order, averaged over a few orders (after Prokhorenkova et al. 2018). Validation rows
and new rows get the mean of all the training rows. Where rows come in groups, a row sees none
of its own group; where they have times, it sees only earlier times.

Such means need all of a category's rows in one place. So in a crew each category has a home, to
which its rows' numbers and residuals are sent.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stagewise.backends.cpu.sampling import draw_lots, random_order
from stagewise.backends.cpu.sums import add_up_runs
from stagewise.formulas.draws import derive_key
from stagewise.inference.derived import add_running_means, group_keys
from stagewise.model.batched import FitTable, joined, shard_of
from stagewise.model.derived import NO_COLUMN, Derived
from stagewise.runtime.routes import Route

_MANY_CATEGORIES = 64
_ROWS_TO_SPLIT_ON = 200  # for each category; with fewer, splitting on sets of them overfits
_MOST_FEATURES = 90  # beyond which no pairs are added
_N_ORDERS = 4
_LEAST_Z_SCORE = 2.0
_PRIOR_WEIGHT = 2.0
_MOST_CLASSES = 32


def columns_to_encode(category_counts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(category_counts > _MANY_CATEGORIES)


def columns_to_hide(n_rows: int, category_counts: np.ndarray) -> np.ndarray:
    """Trees see these only through their statistics."""
    return np.flatnonzero(category_counts > max(_MANY_CATEGORIES, n_rows / _ROWS_TO_SPLIT_ON))


def output_mixtures(baseline: np.ndarray, n_classes: int, seed: int) -> np.ndarray:
    """What each output's residual counts for in each statistic: by default, one to one.

    Many classes are mixed with random signs, which still gives each its own pattern of means.
    """
    if n_classes > _MOST_CLASSES:
        return np.random.default_rng(seed).choice([-1.0, 1.0], (n_classes, _MOST_CLASSES))
    return np.eye(len(baseline))[:, np.argsort(-baseline, kind="stable")]


@dataclass(frozen=True, eq=False)
class _Home:
    """The rows whose categories this member looks after."""

    route: Route
    numbers: np.ndarray
    statistics: np.ndarray
    units: np.ndarray | None


class _Grouping(NamedTuple):
    pair: tuple[int, int]
    home: _Home
    keys: np.ndarray
    groups: np.ndarray  # for each of the home's rows, a position in `keys`


class CategoryStatistics:
    def __init__(
        self,
        table: FitTable,
        category_counts: np.ndarray,
        statistics: np.ndarray,
        may_combine: Callable[[tuple[int, int]], bool] | None = None,
        units: np.ndarray | None = None,
        units_are_times: bool = False,
    ) -> None:
        """`statistics` has, for each output and row, the weighted residual and the weight.

        `units` numbers the groups or times that the user gave.
        """
        self.shard, self.units, self.units_are_times = shard_of(table), units, units_are_times
        self._statistics, self._width = statistics, len(statistics) + 1
        columns = columns_to_encode(category_counts).tolist()
        n_pairs = max(_MOST_FEATURES // self._width - len(columns), 0)
        by_size = sorted(columns, key=lambda column: category_counts[column])
        pairs = itertools.islice(filter(may_combine, itertools.combinations(by_size, 2)), n_pairs)
        shuffled = functools.lru_cache(1)(lambda home: self._shuffled(home, 0))
        self._groupings = [
            grouping
            for grouping in self._group(table, [*((c, NO_COLUMN) for c in columns), *pairs])
            if self._tells_something(grouping, shuffled(grouping.home))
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
        def training_rows(home: _Home) -> tuple[np.ndarray, list[np.ndarray]]:
            flags = home.route.send(is_training)
            orders = [self._shuffled(home, derive_key(seed, n)) for n in range(_N_ORDERS)]
            return flags, [order[flags[order]] for order in orders]

        # Scaled up to the whole table's, as the stored counts are.
        count_scale = self.shard.n_rows / self.shard.comm.sum(int(is_training.sum()))
        features = np.empty((len(self._groupings) * self._width, len(is_training)), np.float32)
        for number, grouping in enumerate(self._groupings):
            (flags, orders), groups = training_rows(grouping.home), grouping.groups
            values, ordered = self._learn(grouping, orders)
            found = np.empty((self._width, len(groups)), np.float32)
            found[:-1] = np.where(flags, ordered, values[groups, :-1].T)
            found[-1] = (values[groups, -1] - flags) * count_scale
            features[number * self._width :][: self._width] = grouping.home.route.answer(found.T).T
        return features

    def _group(self, table: FitTable, pairs: list[tuple[int, int]]) -> Iterator[_Grouping]:
        comm, numbers, home = self.shard.comm, self.shard.numbers(), None
        for pair in pairs:
            keys = joined(table, functools.partial(group_keys, first=pair[0], second=pair[1]))
            if home is None or comm.size > 1:  # alone, one home serves, and is shuffled once
                route = Route((keys + (keys >> 32)) % comm.size, comm)
                statistics = route.send(self._statistics.swapaxes(0, 1)).swapaxes(0, 1)
                units = None if self.units is None else route.send(self.units)
                home = _Home(route, route.send(numbers), np.ascontiguousarray(statistics), units)
            keys, groups = np.unique(home.route.send(keys), return_inverse=True)
            yield _Grouping(pair, home, keys, groups.astype(np.int32))

    def _lookup(self, grouping: _Grouping) -> tuple[np.ndarray, np.ndarray]:
        own = self._learn(grouping, [grouping.home.numbers.argsort(kind="stable")])[0]
        gathered = self.shard.comm.all_gather((grouping.keys, own))
        keys, values = map(np.concatenate, zip(*gathered, strict=True))
        order = keys.argsort(kind="stable")
        return keys[order], values[order]

    def _shuffled(self, home: _Home, key: int) -> np.ndarray:
        if (units := home.units) is None:
            return random_order(home.numbers, key)
        return np.lexsort([home.numbers, units if self.units_are_times else draw_lots(units, key)])

    def _blind_to_own_unit(self, means: np.ndarray, order: np.ndarray, grouping: _Grouping) -> None:
        """Rows of one category and one unit all see what the first of them saw."""
        if (units := grouping.home.units) is not None:
            keys = units[order] << 32 | grouping.groups[order]
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
            means[:, order] = means[:, order[firsts[places]]]

    def _tells_something(self, grouping: _Grouping, order: np.ndarray) -> bool:
        """Whether earlier rows of a group predict later ones beyond chance. An id's do not."""
        products = self._learn(grouping, [order])[1] * grouping.home.statistics[..., 0]
        starts = np.arange(len(products) + 1) * len(order)
        sums, squares = (
            add_up_runs(p.ravel(), starts, self.shard.comm) for p in (products, products**2)
        )
        return bool((sums > _LEAST_Z_SCORE * np.sqrt(squares)).any())

    def _learn(
        self, grouping: _Grouping, orders: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's means and count, and each row's running means."""
        groups, values = grouping.groups, np.empty((len(grouping.keys), self._width), np.float32)
        ordered = np.zeros((self._width - 1, len(groups)))
        for order in orders:
            means = np.zeros_like(ordered)
            for output, statistics in enumerate(grouping.home.statistics):
                totals = np.zeros((len(values), 2))
                add_running_means(order, groups, statistics, _PRIOR_WEIGHT, totals, means[output])
                values[:, output] = totals[:, 0] / (totals[:, 1] + _PRIOR_WEIGHT)
            self._blind_to_own_unit(means, order, grouping)
            ordered += means
        values[:, -1] = np.bincount(groups[orders[0]], minlength=len(values))
        return values, ordered / len(orders)
