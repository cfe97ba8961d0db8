"""Parameter values and class labels as JSON, and back, with their types.

None, booleans, integers, finite floats, text and lists stand for themselves. Anything else is an
object with one key that names its type.
"""

import base64
import datetime
import math
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from stagewise.model.file import damaged

# A longer width would overflow in NumPy 2.0, unnoticed.
_FLAT_TYPE = re.compile(r"[<>|]([biufSU]\d{1,8}|[Mm]8(\[\w+\])?)")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    float: float,
    Decimal: Decimal,
    UUID: UUID,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
}


def encode_value(value: Any) -> Any:
    """Raises TypeError for a type that `decode_value` could not give back."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return list(map(encode_value, value))
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encode_value(list(value))}
    if kind in _AS_TEXT:
        return {kind.__name__: str(value)}
    if isinstance(value, dict):
        return {"dict": [encode_value(list(pair)) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": _encode_array(value)}
    if isinstance(value, np.generic):
        return {"scalar": _encode_array(np.asarray(value))}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is range:
        return {"range": [value.start, value.stop, value.step]}
    if kind is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if (pd := sys.modules.get("pandas")) is not None:
        if kind is pd.Interval:
            return {"Interval": encode_value([value.left, value.right, value.closed])}
        if kind in (pd.Timestamp, pd.Timedelta):
            return {kind.__name__: value.isoformat()}
        if isinstance(value, pd.Index):
            return encode_value(value.to_numpy())
    raise TypeError(f"A value of type {kind.__name__} cannot be saved in a model file: {value!r}.")


def _encode_array(array: np.ndarray) -> list[Any]:
    if array.dtype.kind in "OT":
        return [array.dtype.kind, list(array.shape), encode_value(array.ravel().tolist())]
    if not _FLAT_TYPE.fullmatch(array.dtype.str):
        raise TypeError(f"An array of type {array.dtype} cannot be saved in a model file.")
    return [array.dtype.str, list(array.shape), base64.b64encode(array.tobytes()).decode()]


def decode_value(encoded: Any) -> Any:
    """Raises ModelFileError for anything that `encode_value` could not have written."""
    try:
        return _decode(encoded)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise damaged("a parameter or a label cannot be read") from None


def _decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return list(map(_decode, encoded))
    if not isinstance(encoded, dict):
        return encoded
    ((tag, content),) = encoded.items()
    return _DECODERS[tag](_decode(content))


def _decode_array(content: list[Any]) -> np.ndarray:
    type_name, shape, cells = content
    if type_name in ("O", "T"):
        flat = np.fromiter(cells, object, len(cells)).astype(type_name)
    elif _FLAT_TYPE.fullmatch(type_name):
        data = bytearray(base64.b64decode(cells, validate=True))
        flat = np.frombuffer(data, type_name)
        if flat.dtype.kind == "U" and (flat.view(f"{type_name[0]}u4") > sys.maxunicode).any():
            raise ValueError(type_name)
    else:
        raise ValueError(type_name)
    return flat.reshape(shape)


def _pandas() -> Any:
    import pandas

    return pandas


def _pandas_time(type_name: str, text: str) -> Any:
    time = getattr(_pandas(), type_name)(text)
    if time is _pandas().NaT:
        raise ValueError(text)
    return time


_DECODERS: dict[str, Callable[[Any], Any]] = {
    **_COLLECTIONS,
    **{kind.__name__: parse for kind, parse in _AS_TEXT.items()},
    "dict": dict,
    "array": _decode_array,
    "scalar": lambda content: _decode_array(content)[()],
    "bytes": bytes.fromhex,
    "range": lambda content: range(*content),
    "timedelta": lambda content: datetime.timedelta(*content),
    "Interval": lambda content: _pandas().Interval(*content),
    "Timestamp": lambda content: _pandas_time("Timestamp", content),
    "Timedelta": lambda content: _pandas_time("Timedelta", content),
}
