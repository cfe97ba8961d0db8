"""Counting and renumbering of integer codes, where -1 is missing, with no large temporaries."""

from collections.abc import Iterator

import numpy as np

# NumPy widens indices to 64 bits before using them; a block this long stays in the cache.
BLOCK = 2**15


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, length, BLOCK))


def code_type(n_codes: int) -> np.dtype:
    return np.min_scalar_type(-1 - n_codes)


def count_codes(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """How often each code occurs."""
    if n_codes > BLOCK or len(codes) <= BLOCK:
        return np.bincount(np.add(codes, 1, dtype=np.intp), minlength=n_codes + 1)[1:]
    if codes.dtype == np.int8 and codes.flags.c_contiguous:
        return _count_bytes(codes)[:n_codes]
    return np.sum([count_codes(codes[block], n_codes) for block in blocks(len(codes))], axis=0)


def _count_bytes(codes: np.ndarray) -> np.ndarray:
    """Count two codes at a time, as the cells of a 256 by 256 table."""
    pairs = codes[: len(codes) // 2 * 2].view(np.uint16)
    table = np.zeros(2**16, np.intp)
    np.add.at(table, pairs, 1)
    square = table.reshape(256, 256)
    counts = square.sum(axis=0) + square.sum(axis=1)
    counts[codes[-1]] += len(codes) % 2
    return counts


def look_up(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[codes]`, so the table's last entry stands for missing."""
    if codes.dtype == table.dtype == np.int8:
        translation = table[:-1].tobytes()[:255].ljust(256, table[-1:].tobytes())
        return np.frombuffer(bytearray(codes.data).translate(translation), np.int8)
    found = np.empty(len(codes), table.dtype)
    for block in blocks(len(codes)):
        table.take(codes[block], out=found[block], mode="wrap")
    return found


def factorize(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes into a sorted vector that holds all the numbers, and perhaps others."""
    if len(numbers):
        low, high = numbers.min().item(), numbers.max().item()
        is_narrow = high - low < min(BLOCK, max(128, len(numbers)))
        if is_narrow and (numbers.dtype.kind != "f" or first_fraction(numbers) is None):
            span = int(high - low) + 1
            codes = np.empty(len(numbers), code_type(span))
            wide = numbers.dtype if numbers.itemsize == 8 else np.float64
            np.subtract(numbers, low, out=codes, dtype=wide, casting="unsafe")
            return codes, (np.arange(span, dtype=wide) + low).astype(numbers.dtype)
    distinct, codes = np.unique(numbers, return_inverse=True)
    return codes, distinct


def first_fraction(floats: np.ndarray) -> int | None:
    """The position of the first number that is not whole."""
    for block in blocks(len(floats)):
        is_fraction = floats[block] != np.rint(floats[block])
        if is_fraction.any():
            return int(block.start + is_fraction.argmax())
    return None
