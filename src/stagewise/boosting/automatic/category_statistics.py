"""Columns of many categories as numbers: each category's mean residual, and its count.

A training row must not see its own target, so it gets the mean of the rows that come before it
in a random order, averaged over a few orders (after Prokhorenkova et al. 2018). Validation rows
and new rows get the mean of all the training rows. Where rows come in groups, a row sees none
of its own group; where they have times, it sees only earlier times.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stagewise.backends.cpu.deriving import add_running_means, group_keys
from stagewise.model.derived import NO_COLUMN, Derived
from stagewise.model.table import DenseTable

_MANY_CATEGORIES = 64
_ROWS_TO_SPLIT_ON = 200  # for each category; with fewer, splitting on sets of them overfits
_MOST_FEATURES = 90  # beyond which no pairs are added
_N_ORDERS = 4
_LEAST_Z_SCORE = 2.0
_PRIOR_WEIGHT = 2.0
MOST_OUTPUTS = 8


def columns_to_encode(category_counts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(category_counts > _MANY_CATEGORIES)


def columns_to_hide(n_rows: int, category_counts: np.ndarray) -> np.ndarray:
    """Trees see these only through their statistics."""
    return np.flatnonzero(category_counts > max(_MANY_CATEGORIES, n_rows / _ROWS_TO_SPLIT_ON))


class CategoryStatistics:
    def __init__(
        self,
        table: DenseTable,
        category_counts: np.ndarray,
        statistics: np.ndarray,
        may_combine: Callable[[tuple[int, int]], bool] | None = None,
        units: np.ndarray | None = None,
        units_are_times: bool = False,
    ) -> None:
        """`statistics` has, for each output and row, the weighted residual and the weight.

        `units` numbers the groups or times that the user gave.
        """
        self.statistics, self.units, self.units_are_times = statistics, units, units_are_times
        columns = columns_to_encode(category_counts).tolist()
        n_pairs = max(_MOST_FEATURES // (len(statistics) + 1) - len(columns), 0)
        by_size = sorted(columns, key=lambda column: category_counts[column])
        pairs = itertools.islice(filter(may_combine, itertools.combinations(by_size, 2)), n_pairs)
        order = self._shuffled(np.arange(table.n_rows), np.random.default_rng(0))
        self.grouped, self.keys, self.groups = [], [], []
        for pair in [*((column, NO_COLUMN) for column in columns), *pairs]:
            keys, groups = np.unique(group_keys(table, *pair), return_inverse=True)
            groups = groups.astype(np.int32)
            if self._tells_something(groups, order):
                self.grouped.append(pair)
                self.keys.append(keys)
                self.groups.append(groups)

    def added_to(self, derived: Derived) -> Derived:
        """With lookups learned from all the rows."""
        if not self.grouped:
            return derived
        rows = np.arange(self.statistics.shape[1])
        return replace(
            derived,
            grouped=np.array(self.grouped, np.int64),
            key_counts=np.array([len(keys) for keys in self.keys], np.int64),
            keys=np.concatenate(self.keys),
            values=np.vstack([self._learn(groups, [rows])[0] for groups in self.groups]),
        )

    def encode(self, is_training: np.ndarray, seed: int, features: np.ndarray) -> None:
        """Fill the lookups' features for the table's own rows, learning only from some."""
        rng, rows = np.random.default_rng(seed), np.flatnonzero(is_training)
        orders = [self._shuffled(rows, rng) for _ in range(_N_ORDERS)]
        # Scaled up to the whole table's, as the stored counts are.
        count_scale, width = len(is_training) / len(rows), len(self.statistics) + 1
        for number, groups in enumerate(self.groups):
            values, ordered = self._learn(groups, orders)
            own = features[number * width : (number + 1) * width]
            own[:-1] = np.where(is_training, ordered, values[groups, :-1].T)
            own[-1] = (values[groups, -1] - is_training) * count_scale

    def _shuffled(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if (units := self.units) is None:
            return rng.permutation(rows)
        places = units if self.units_are_times else rng.permutation(units.max() + 1)[units]
        return rows[np.argsort(places[rows], kind="stable")]

    def _blind_to_own_unit(self, means: np.ndarray, order: np.ndarray, groups: np.ndarray) -> None:
        """Rows of one category and one unit all see what the first of them saw."""
        if (units := self.units) is not None:
            keys = units[order] << 32 | groups[order]
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
            means[:, order] = means[:, order[firsts[places]]]

    def _tells_something(self, groups: np.ndarray, order: np.ndarray) -> bool:
        """Whether earlier rows of a group predict later ones beyond chance. An id's do not."""
        products = self._learn(groups, [order])[1] * self.statistics[..., 0]
        noise = np.sqrt((products**2).sum(axis=1))
        return bool((products.sum(axis=1) > _LEAST_Z_SCORE * noise).any())

    def _learn(self, groups: np.ndarray, orders: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each group's means and count, and each row's running means."""
        values = np.empty((groups.max() + 1, len(self.statistics) + 1), np.float32)
        ordered = np.zeros(self.statistics.shape[:2])
        for order in orders:
            means = np.zeros_like(ordered)
            for output, statistics in enumerate(self.statistics):
                totals = np.zeros((len(values), 2))
                add_running_means(order, groups, statistics, _PRIOR_WEIGHT, totals, means[output])
                values[:, output] = totals[:, 0] / (totals[:, 1] + _PRIOR_WEIGHT)
            self._blind_to_own_unit(means, order, groups)
            ordered += means
        values[:, -1] = np.bincount(groups[orders[0]], minlength=len(values))
        return values, ordered / len(orders)
