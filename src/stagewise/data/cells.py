"""The meaning of one Python value in a table."""

import datetime
import math
import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from stagewise.model.schema import MICROSECOND, TIME_KINDS, Category, Column, Kind

FLOAT_TYPES = frozenset({float, np.float64, np.float32, np.float16})
INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
NUMBER_TYPES = FLOAT_TYPES | INTEGER_TYPES | {bool, np.bool_}
NANOSECONDS = {
    "W": 7 * 86_400 * 10**9,
    "D": 86_400 * 10**9,
    "h": 3_600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
MAX_TICKS = 2**63 - 1
PLURALS = {
    "number": "numbers",
    "boolean": "booleans",
    "category": "text",
    "datetime": "dates",
    "duration": "durations",
}

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_ONE_MICROSECOND = datetime.timedelta(microseconds=1)


def read_cell(value: Any) -> tuple[Kind | None, Any]:
    """A value's kind, None if it is missing, and its content: text, a number or nanoseconds."""
    if value is None:
        return None, None
    if type(value) is int and abs(value) < 2**64:
        return "number", value
    if type(value) is float and value == value:
        return "number", int(value) if value.is_integer() else value
    if isinstance(value, str):
        return "category", str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return "boolean", int(value)
    if is_missing(value):
        return None, None
    if isinstance(value, np.datetime64 | np.timedelta64):
        ticks, tick = numpy_ticks(np.asarray(value))
        return "datetime" if isinstance(value, np.datetime64) else "duration", int(ticks) * tick
    if isinstance(value, Real | Decimal):
        return "number", _exact_number(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        # The times of pandas count nanoseconds, and give them up as NumPy times.
        return read_cell(value.asm8) if hasattr(value, "asm8") else _read_time(value)
    if hasattr(value, "start_time"):  # a period, such as a month
        return read_cell(value.start_time)
    if isinstance(value, bytes):
        return "category", value.decode(errors="backslashreplace")
    if isinstance(value, complex | np.complexfloating):
        raise ValueError("Complex data not supported.")
    if type(value).__str__ is object.__str__ or hasattr(value, "__len__"):
        raise not_a_cell(value)
    return "category", str(value)  # intervals, UUIDs, members of enums


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | Decimal):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def not_a_cell(value: Any) -> TypeError:
    return TypeError(
        "Each cell of the argument must be a string, a number, a boolean or a time, "
        f"not a {type(value).__name__}."
    )


def numpy_ticks(times: np.ndarray) -> tuple[np.ndarray, int]:
    """NumPy times as integers, and the nanoseconds in each step of them."""
    unit, multiple = np.datetime_data(times.dtype)
    if unit not in NANOSECONDS:
        unit, multiple = "s" if unit in ("Y", "M") else "ns", 1
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    return times.view(np.int64), NANOSECONDS[unit] * multiple


def as_category(value: Any) -> Category | None:
    """The spelling that all equal values share, whichever library they come from."""
    if value is None or type(value) is str:
        return value
    kind, content = read_cell(value)
    if kind not in TIME_KINDS:
        return content
    seconds, fraction = divmod(content, 10**9)
    whole = np.datetime64(seconds, "s") if kind == "datetime" else np.timedelta64(seconds, "s")
    return f"{whole} + {fraction} ns" if fraction else str(whole)


def as_ticks(nanoseconds: int, tick: int) -> int:
    return max(-MAX_TICKS, min(nanoseconds // tick, MAX_TICKS))


def encode_cell(value: Any, column: Column) -> float:
    """The number that the trees see for this value."""
    if column.kind == "category":
        return _category_code(value, column)
    kind, content = read_cell(value)
    if kind is None:
        return math.nan
    if not is_compatible(kind, column.kind):
        raise wrong_kind(PLURALS[column.kind], f"{PLURALS[kind]}, such as {value!r}")
    if kind in TIME_KINDS:
        content = as_ticks(content, column.tick)
    return float(content) if column.scale is None else column.scale.apply_one(content)


def is_compatible(kind: Kind, other: Kind) -> bool:
    return kind == other or {kind, other} == {"number", "boolean"}


def wrong_kind(fitted: str, found: str) -> ValueError:
    return ValueError(f"It held {fitted} when the model was fitted, but now holds {found}.")


def _category_code(value: Any, column: Column) -> int:
    category = as_category(value)
    if category is None:
        return -1
    code = column.codes.get(category, -1)
    if code < 0 and column.categories:
        # Reading "7" as 7, or the reverse, would silently make every category an unseen one.
        if isinstance(category, str) and str not in column.category_types:
            raise wrong_kind("numbers", f"text, such as {value!r}")
        if not isinstance(category, str) and column.category_types == {str}:
            raise wrong_kind("text", f"numbers, such as {value!r}")
    return code


def _exact_number(value: Any) -> int | float:
    if abs(value) >= 2**1024 if type(value) is int else math.isinf(value):
        return math.inf if value > 0 else -math.inf
    whole = int(value)
    return whole if whole == value else float(value)


def _read_time(value: Any) -> tuple[Kind, int]:
    kind: Kind = "datetime"
    if isinstance(value, datetime.datetime):
        elapsed = value - (_EPOCH if value.utcoffset() is None else _UTC_EPOCH)
    elif isinstance(value, datetime.date):
        elapsed = value - _EPOCH.date()
    elif isinstance(value, datetime.time):
        kind, elapsed = "duration", datetime.datetime.combine(_EPOCH, value, None) - _EPOCH
    else:
        kind, elapsed = "duration", value
    return kind, elapsed // _ONE_MICROSECOND * MICROSECOND
