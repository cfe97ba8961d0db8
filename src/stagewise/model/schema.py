"""What a model remembers of its training columns: names, kinds and how values become numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self, get_args

import numpy as np

from stagewise.model.integer_scale import IntegerScale
from stagewise.model.limits import MAX_CATEGORIES, MAX_FEATURES

Kind = Literal["number", "category", "boolean", "datetime", "duration"]
Category = str | int | float
TIME_KINDS = ("datetime", "duration")
MICROSECOND = 1000


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind = "number"
    categories: tuple[Category, ...] = ()  # by code: the commonest first, ties by value
    tick: int = MICROSECOND  # times are counted in steps of this many nanoseconds
    scale: IntegerScale | None = None

    @cached_property
    def codes(self) -> dict[Category, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def category_types(self) -> frozenset[type]:
        return frozenset(map(type, self.categories))

    @property
    def is_plain(self) -> bool:
        return self.kind in ("number", "boolean") and self.scale is None


@dataclass(frozen=True)
class Schema:
    """Ordinary number columns are left out of `described`, so a million of them cost nothing."""

    n_features: int
    names: tuple[str, ...] | None = None
    described: Mapping[int, Column] = field(default_factory=dict)

    def column(self, position: int) -> Column:
        return self.described.get(position) or Column(column_name(self.names, position))

    @cached_property
    def columns(self) -> Sequence[Column]:
        return tuple(map(self.column, range(self.n_features)))

    @cached_property
    def encoded(self) -> dict[int, Column]:
        """The columns whose values do not reach the trees as they are, by position."""
        return {at: column for at, column in self.described.items() if not column.is_plain}

    @cached_property
    def is_plain(self) -> bool:
        return not self.encoded

    @cached_property
    def category_counts(self) -> np.ndarray:
        counts = np.zeros(self.n_features, np.int64)
        for position, column in self.described.items():
            counts[position] = len(column.categories)
        return counts

    def to_state(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "names": None if self.names is None else list(self.names),
            "columns": [_column_state(*entry) for entry in self.described.items()],
        }

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Rebuild a schema from untrusted JSON; raises ValueError if it is not a valid one."""
        _require(_has_keys(state, "n_features", "names", "columns"), "fields")
        n_features, names = state["n_features"], state["names"]
        _require(type(n_features) is int and 0 < n_features <= MAX_FEATURES, "column count")
        if names is not None:
            _require(_is_list(names, str) and len(names) == len(set(names)) == n_features, "names")
            names = tuple(names)
        _require(_is_list(state["columns"], dict), "columns")
        described = {}
        for entry in state["columns"]:
            at = entry.get("position")
            _require(type(at) is int and 0 <= at < n_features and at not in described, "positions")
            described[at] = _column_from_state(column_name(names, at), entry)
        return cls(n_features, names, described)


def column_name(names: Sequence[str] | None, position: int) -> str:
    return f"x{position}" if names is None else names[position]


def _column_state(position: int, column: Column) -> dict[str, Any]:
    scale = column.scale
    return {
        "position": position,
        "kind": column.kind,
        "categories": list(column.categories),
        "tick": column.tick,
        "scale": scale
        and {"origin": scale.origin, "steps": list(scale.steps), "floors": list(scale.floors)},
    }


def _column_from_state(name: str, state: dict[str, Any]) -> Column:
    _require(_has_keys(state, "position", "kind", "categories", "tick", "scale"), "column fields")
    kind, categories, tick = state["kind"], state["categories"], state["tick"]
    _require(kind in get_args(Kind), "column kind")
    _require(type(tick) is int and tick in (1, MICROSECOND), "time unit")
    _require(
        _is_list(categories, str, int, float)
        and len(set(categories)) == len(categories) <= (MAX_CATEGORIES if kind == "category" else 0)
        and all(category == category for category in categories),
        "categories",
    )
    scale = None if state["scale"] is None else _scale_from_state(state["scale"])
    _require(scale is None or kind != "category", "integer scale")
    return Column(name, kind, tuple(categories), tick, scale)


def _scale_from_state(state: Any) -> IntegerScale:
    _require(_has_keys(state, "origin", "steps", "floors"), "integer scale")
    origin, steps, floors = state["origin"], state["steps"], state["floors"]
    _require(
        _is_list(steps, int)
        and _is_list(floors, float)
        and len(steps) == len(floors)
        and all(type(number) is int and -(2**63) <= number < 2**64 for number in (origin, *steps))
        and all(map(math.isfinite, floors))
        and all(low < high for series in (steps, floors) for low, high in pairwise(series)),
        "integer scale",
    )
    return IntegerScale(origin, tuple(steps), tuple(floors))


def _has_keys(state: Any, *keys: str) -> bool:
    return isinstance(state, dict) and state.keys() == set(keys)


def _is_list(state: Any, *types: type) -> bool:
    return isinstance(state, list) and set(map(type, state)) <= set(types)


def _require(holds: bool, part: str) -> None:
    if not holds:
        raise ValueError(f"The model's description of its columns has invalid {part}.")
