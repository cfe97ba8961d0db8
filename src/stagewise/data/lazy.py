"""Telling Dask's collections and sparse matrices from other tables, without importing either."""

import sys
from typing import Any


def is_dask(value: Any) -> bool:
    dask = sys.modules.get("dask")
    if dask is None or not hasattr(type(value), "__dask_graph__"):
        return False
    return dask.is_dask_collection(value)


def is_sparse(value: Any) -> bool:
    # `getattr`, because another thread may be halfway through importing the module.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(value)


def unsupported_on_dask(subject: str, advice: str) -> ValueError:
    return ValueError(f"{subject} does not work with Dask collections. {advice} instead.")
