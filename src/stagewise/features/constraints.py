"""What the user allows a model's shape to be, and what follows for derived features."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.model.derived import Derived
from stagewise.model.schema import Schema, find_columns
from stagewise.tree.growing import TreeSettings

PATH_LIMITS = {"no_interactions": 1, "pairwise": 2}


@dataclass(frozen=True)
class Constraints:
    """On the user's columns, by position."""

    monotonic: tuple[int, ...] = ()
    interactions: tuple[frozenset[int], ...] = ()
    max_features_per_path: int | None = None
    excluded: frozenset[int] = frozenset()  # from all derived features but calendar parts

    def direction(self, column: int) -> int:
        return self.monotonic[column] if self.monotonic else 0

    def is_monotone(self, column: int) -> bool:
        return self.direction(column) != 0

    def may_combine(self, columns: Collection[int]) -> bool:
        """Whether one derived feature may draw on all of these."""
        if any(self.is_monotone(column) or column in self.excluded for column in columns):
            return False
        if self.max_features_per_path and len(columns) > 1:
            return False
        return not self.interactions or any(g.issuperset(columns) for g in self.interactions)

    def combinable(self, columns: np.ndarray) -> np.ndarray:
        """The most of these that may all be combined, in their order."""
        if self.max_features_per_path:
            return columns[:0]
        free = np.delete(
            columns, np.isin(columns, [*np.flatnonzero(self.monotonic), *self.excluded])
        )
        return max((free[np.isin(free, list(g))] for g in self.interactions), key=len, default=free)

    def imposed_on(self, tree: TreeSettings, n_columns: int, derived: Derived) -> TreeSettings:
        """A derived feature joins each group that has all its sources."""
        sources = list(enumerate(derived.sources() if self.interactions else (), n_columns))
        groups = tuple(
            (*sorted(group), *(feature for feature, own in sources if group.issuperset(own)))
            for group in self.interactions
        )
        monotonic = self.monotonic + (0,) * derived.n_features if self.monotonic else ()
        limits = filter(None, [self.max_features_per_path, tree.max_features_per_path])
        limit = min(limits, default=None)
        return replace(tree, monotonic=monotonic, interactions=groups, max_features_per_path=limit)


def read_constraints(
    monotonic_cst: Any, interaction_cst: Any, schema: Schema, n_classes: int
) -> Constraints:
    monotonic = () if monotonic_cst is None else _directions(monotonic_cst, schema)
    if monotonic and n_classes > 2:
        raise ValueError(
            f"monotonic_cst needs two classes, but y has {n_classes}: their probabilities "
            "cannot all rise together."
        )
    if interaction_cst is None or isinstance(interaction_cst, str):
        return Constraints(monotonic, (), PATH_LIMITS.get(interaction_cst or ""))
    groups = [
        frozenset(column_positions(group, schema, "interaction_cst")) for group in interaction_cst
    ]
    unlisted = frozenset(range(schema.n_features)).difference(*groups)
    return Constraints(monotonic, tuple(filter(None, [*groups, unlisted])))


def _directions(given: Any, schema: Schema) -> tuple[int, ...]:
    if hasattr(given, "items"):  # a pandas Series too, whose order may not be the columns'
        given = dict(given.items())
    else:
        if len(given) != schema.n_features:
            raise ValueError(
                f"monotonic_cst has {len(given)} entries, but X has {schema.n_features} columns."
            )
        given = dict(enumerate(given))
    directions = [0] * schema.n_features
    for at, direction in zip(
        column_positions(given, schema, "monotonic_cst"), given.values(), strict=True
    ):
        name = schema.column(at).name
        if np.ndim(direction) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for {name!r}."
            )
        if direction and schema.category_counts[at]:
            raise ValueError(
                f"monotonic_cst is set for {name!r}, but its categories have no order. "
                "Give them one, as in an ordered Categorical or an Enum, from the first fit on."
            )
        directions[at] = int(direction)
    return tuple(directions) if any(directions) else ()


def column_positions(columns: Iterable[Any], schema: Schema, parameter: str) -> list[int]:
    columns = list(columns)
    positions = find_columns(columns, schema.names, schema.n_features)
    if None in positions:
        raise ValueError(
            f"{parameter} has {columns[positions.index(None)]!r}, which is neither the name of a "
            f"column of X nor a position from 0 to {schema.n_features - 1}."
        )
    return [at for at in positions if at is not None]
