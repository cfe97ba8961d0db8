"""What a model remembers of its training columns: names, kinds and how values become numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np

from stagewise.model.integer_scale import IntegerScale
from stagewise.model.limits import MAX_CATEGORIES, MAX_FEATURES
from stagewise.model.literals import DATE_FORMATS, Category, Kind, meanings_of
from stagewise.model.zone import DAY, UTC, Zone
from stagewise.runtime.forking import cached_property

CODED_KINDS = ("category", "ordinal")  # an ordinal's code is its rank, which trees see as a number
TIME_KINDS = ("datetime", "duration")
MICROSECOND = 1000
_FLAGS = ("is_empty", "has_digests", "is_text", "holds_codes")
_OPTIONAL: dict[str, Any] = {  # a column's fields that a file may leave out
    "is_text": False,
    "date_format": "",
    "missing_range": None,
    "holds_codes": False,
}
_IMPORT_FLAGS = ("absent_is_missing", "underscores_spaces")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind = "number"
    categories: tuple[Category, ...] = ()  # by code: the commonest first, ties by value
    tick: int = MICROSECOND  # times are counted in steps of this many nanoseconds
    scale: IntegerScale | None = None
    zone: Zone | None = None  # trees see the times on this zone's clock
    is_empty: bool = False  # no training row had a value, so any value counts as missing
    has_digests: bool = False  # it held free text, and `categories` has the `digest` of each cell
    singleton_share: float = 1.0  # the fraction of values seen once; about as many will be new
    is_text: bool = False  # its strings are read beside its codes, for their n-grams
    date_format: str = ""  # in which its training dates were written, if they were strings
    # These two read a column as the library that a model was imported from does.
    missing_range: tuple[float, float] | None = None  # numbers in it, ends included, are missing
    holds_codes: bool = False  # fractions are cut off, and the last category takes new numbers

    @cached_property
    def codes(self) -> dict[Category, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def category_types(self) -> frozenset[type]:
        return frozenset(map(type, self.categories))

    @cached_property
    def meanings(self) -> dict[str, dict[Any, int]]:
        return meanings_of(self.categories)

    @property
    def is_ordinary(self) -> bool:
        """Whether a schema can leave it out."""
        return self.kind == "number" and self.is_plain and not self.is_empty

    @property
    def keeps_numbers(self) -> bool:
        """Whether a value that is not missing reaches the trees as it is."""
        return self.kind in ("number", "boolean") and self.scale is None

    @property
    def is_plain(self) -> bool:
        return self.keeps_numbers and self.missing_range is None

    def counts_as_missing(self, numbers: Any) -> Any:
        """For one number, or an array of them."""
        low, high = np.array(self.missing_range or (np.nan, np.nan))
        return (numbers >= low) & (numbers <= high)


@dataclass(frozen=True)
class Schema:
    """Ordinary number columns are left out of `described`, so a million of them cost nothing."""

    n_features: int
    names: tuple[str, ...] | None = None
    described: Mapping[int, Column] = field(default_factory=dict)
    is_numbered: bool = False  # it has no names, but its columns were labelled 0, 1, 2...
    absent_is_missing: bool = False  # a sparse matrix's unstored cells, as XGBoost reads them
    underscores_spaces: bool = False  # its names have "_" for any space, as LightGBM writes them

    def column(self, position: int) -> Column:
        return self.described.get(position) or Column(column_name(self.names, position))

    def own_name(self, name: str) -> str:
        """What it would call a table's column."""
        return name.replace(" ", "_") if self.underscores_spaces else name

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
    def text_columns(self) -> tuple[int, ...]:
        return tuple(at for at, column in sorted(self.described.items()) if column.is_text)

    @cached_property
    def category_counts(self) -> np.ndarray:
        counts = np.zeros(self.n_features, np.int64)
        for position, column in self.described.items():
            counts[position] = len(column.categories) if column.kind == "category" else 0
        return counts

    def to_state(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "names": None if self.names is None else list(self.names),
            "columns": [_column_state(*entry) for entry in self.described.items()],
            "is_numbered": self.is_numbered,
            **{flag: True for flag in _IMPORT_FLAGS if getattr(self, flag)},
        }

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Rebuild a schema from untrusted JSON; raises ValueError if it is not a valid one."""
        if _has_keys(state, "n_features", "names", "columns") and _is_list(state["columns"], dict):
            state = _from_format_1(state)
        _require(isinstance(state, dict), "fields")
        state, flags = dict.fromkeys(_IMPORT_FLAGS, False) | state, ("is_numbered", *_IMPORT_FLAGS)
        _require(_has_keys(state, "n_features", "names", "columns", *flags), "fields")
        _require(all(type(state[flag]) is bool for flag in flags), "fields")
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
        return cls(n_features, names, described, **{flag: state[flag] for flag in flags})


def column_name(names: Sequence[str] | None, position: int) -> str:
    return f"x{position}" if names is None else names[position]


def find_columns(keys: Iterable[Any], names: Sequence[str] | None, count: int) -> list[int | None]:
    """The position that each name or integer stands for, or None.

    Integers are positions, unless one of them is out of range and all are labels of columns.
    """
    keys, named = list(keys), {name: at for at, name in enumerate(names or ())}
    integers = {int(key) for key in keys if isinstance(key, Integral)}
    positions = {key: key for key in integers if 0 <= key < count}
    if len(positions) < len(integers) and all(str(key) in named for key in integers):
        positions = {key: named[str(key)] for key in integers}
    found: dict[Any, int] = {**named, **positions}
    return [found.get(key) if isinstance(key, str | Integral) else None for key in keys]


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 read every time in UTC."""
    added = {"has_digests": False, "singleton_share": 1.0}
    utc = _zone_state(UTC)
    columns = [
        added
        | {"zone": utc if entry.get("kind") in ("datetime", "category") else None}
        | {"is_empty": entry.get("kind") == "category" and not entry.get("categories")}
        | entry
        for entry in state["columns"]
    ]
    return state | {"columns": columns, "is_numbered": False}


def _column_state(position: int, column: Column) -> dict[str, Any]:
    scale = column.scale
    return {
        "position": position,
        "kind": column.kind,
        "categories": list(column.categories),
        "tick": column.tick,
        "scale": scale
        and {"origin": scale.origin, "steps": list(scale.steps), "floors": list(scale.floors)},
        "zone": column.zone and _zone_state(column.zone),
        "is_empty": column.is_empty,
        "has_digests": column.has_digests,
        "singleton_share": column.singleton_share,
        "is_text": column.is_text,
        "date_format": column.date_format,
        **({"missing_range": list(column.missing_range)} if column.missing_range else {}),
        **({"holds_codes": True} if column.holds_codes else {}),
    }


def _column_from_state(name: str, state: dict[str, Any]) -> Column:
    state = _OPTIONAL | state
    _require(_has_keys(state, *_OPTIONAL, *_column_state(0, Column(name))), "column fields")
    kind, categories, tick = state["kind"], state["categories"], state["tick"]
    _require(kind in get_args(Kind), "column kind")
    _require(type(tick) is int and tick in (1, MICROSECOND), "time unit")
    most = MAX_CATEGORIES if kind in CODED_KINDS else 0
    _require(
        _is_list(categories, str, int, float)
        and len(set(categories)) == len(categories) <= most
        and all(category == category for category in categories),
        "categories",
    )
    scale = None if state["scale"] is None else _scale_from_state(state["scale"])
    _require(scale is None or kind not in CODED_KINDS, "integer scale")
    zone = None if state["zone"] is None else _zone_from_state(state["zone"])
    flags, fraction = {flag: state[flag] for flag in _FLAGS}, state["singleton_share"]
    _require(_is_list([*flags.values()], bool), "column fields")
    _require(type(fraction) is float and 0 <= fraction <= 1, "column fields")
    _require(kind == "category" or not flags["is_text"], "column fields")
    written = state["date_format"]
    _require(written == "" or (kind == "datetime" and written in DATE_FORMATS), "date format")
    if flags["holds_codes"]:
        _require(
            kind == "category" and len(categories) > 0 and _is_list(categories, int), "categories"
        )
    if (ends := state["missing_range"]) is not None:
        _require(_is_list(ends, float) and len(ends) == 2 and ends[0] <= ends[1], "missing range")
        _require(flags["holds_codes"] or (kind == "number" and scale is None), "missing range")
    rest = flags | {"singleton_share": fraction, "date_format": written}
    rest["missing_range"] = ends and tuple(ends)
    return Column(name, kind, tuple(categories), tick, scale, zone, **rest)


def _zone_state(zone: Zone) -> dict[str, Any]:
    return vars(zone) | {"changes": list(zone.changes), "offsets": list(zone.offsets)}


def _zone_from_state(state: Any) -> Zone:
    _require(_has_keys(state, *vars(UTC)), "time zone")
    changes, offsets = state["changes"], state["offsets"]
    _require(
        type(state["name"]) is str
        and type(state["is_mixed"]) is bool
        and _is_list(changes, int)
        and _is_list(offsets, int)
        and len(offsets) == len(changes) + 1
        and all(abs(offset) < DAY for offset in offsets)
        and all(low < high for low, high in pairwise((-(2**33), *changes, 2**33))),
        "time zone",
    )
    return Zone(state["name"], tuple(changes), tuple(offsets), state["is_mixed"])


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
