"""Telling Dask's collections from tables in memory, without importing Dask."""

import sys
from typing import Any


def is_dask(value: Any) -> bool:
    dask = sys.modules.get("dask")
    if dask is None or not hasattr(type(value), "__dask_graph__"):
        return False
    return dask.is_dask_collection(value)
