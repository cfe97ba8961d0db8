"""Sparing a short command the time that its libraries would spend on nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stagewise.io.files import TableFile, is_parquet

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Imports make a great many objects, and next to no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _NoPandas:
    """An import hook. None in `sys.modules` would not do, as Cython takes it for the module."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


@contextmanager
def without_pandas(file: TableFile) -> Iterator[None]:
    """Let libraries work as they do where pandas is not installed, unless it is imported already.

    Arrow and DuckDB import it just to ask whether a list or a parameter is one of its objects.
    Only Parquet has a use for it, to read periods and nanoseconds.
    """
    if file.path.is_dir() or is_parquet(file.path):
        yield
        return
    sys.meta_path.insert(0, hook := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
