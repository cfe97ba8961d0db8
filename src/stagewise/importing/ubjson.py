"""The part of Universal Binary JSON that XGBoost writes, which is its default format."""

import struct
from io import BytesIO
from typing import Any

_NUMBERS = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(data: bytes) -> Any:
    """Raises KeyError or `struct.error` on anything else."""
    stream = BytesIO(data)
    return _value(stream, stream.read(1))


def _value(stream: BytesIO, marker: bytes) -> Any:
    if marker == b"{":
        entries = {}
        while (marker := stream.read(1)) != b"}":
            key = _text(stream, marker)
            entries[key] = _value(stream, stream.read(1))
        return entries
    if marker == b"[":
        return _array(stream)
    if marker == b"S":
        return _text(stream, stream.read(1))
    return _CONSTANTS[marker] if marker in _CONSTANTS else _numbers(stream, marker, 1)[0]


def _array(stream: BytesIO) -> list[Any]:
    """`$` gives the type that all the items share, and `#` their count."""
    item_type = stream.read(2)[:1] if stream.read(1) == b"$" else None
    count = _numbers(stream, stream.read(1), 1)[0]
    if item_type:
        return list(_numbers(stream, item_type, count))
    return [_value(stream, stream.read(1)) for _ in range(count)]


def _text(stream: BytesIO, length_type: bytes) -> str:
    return _unpack(stream, f"{_numbers(stream, length_type, 1)[0]}s")[0].decode()


def _numbers(stream: BytesIO, marker: bytes, count: int) -> tuple[Any, ...]:
    return _unpack(stream, f">{count}{_NUMBERS[marker]}")


def _unpack(stream: BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))
