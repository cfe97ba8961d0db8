"""Telling Dask's collections from tables in memory, without importing Dask."""

import sys
from typing import Any


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and sys.modules["dask"].is_dask_collection(value)
