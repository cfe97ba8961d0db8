"""NumPy's casts, annotated as what they are inside a kernel: plain numbers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

int64 = cast(Callable[[Any], int], np.int64)
uint64 = cast(Callable[[Any], int], np.uint64)
float32 = cast(Callable[[Any], float], np.float32)
