"""Which way a value goes at a split."""

from typing import Any

import numpy as np

from stagewise.runtime.compiling import inlined


@inlined
def category_code(value: float, n_codes: int) -> int:
    """The code that a cell holds, or `n_codes` if it is missing or out of range."""
    return int(value if (value >= 0.0) & (value < n_codes) else float(n_codes))


@inlined
def goes_left(node: Any, value: float, category_sets: np.ndarray) -> bool:
    if node["set_size"]:
        code = category_code(value, node["set_size"])
        if code < node["set_size"]:
            return category_sets[node["set_start"] + (code >> 3)] >> (code & 7) & 1 != 0
    elif value == value:
        return value <= node["threshold"]
    return node["missing_left"] != 0
