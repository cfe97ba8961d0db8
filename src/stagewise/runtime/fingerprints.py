"""Hashes of what a function's machine code is made from, which hold wherever it is installed."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.serialize import dumps

_IMPORT = re.compile(r"^from (stagewise[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_PACKAGE_PARENT = Path(__file__).parents[2]


def digest(*parts: Any) -> str:
    """Of values whose `repr` says all about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def of_closure(function: Callable[..., Any]) -> str:
    """Hash the values that a function closes over, which Numba compiles in as constants."""
    return digest(*(_described(cell.cell_contents) for cell in function.__closure__ or ()))


def _described(value: Any) -> Any:
    if not inspect.isfunction(value):
        return dumps(value)
    code = value.__code__
    sources = of_sources(Path(code.co_filename))
    return sources, value.__qualname__, code.co_firstlineno, of_closure(value)


@functools.cache
def of_sources(source: Path) -> str:
    """Hash a file and every module of this package that it imports, directly or not."""
    sources, unread = {source}, [source]
    while unread:
        found = _imported_sources(unread.pop()) - sources
        sources |= found
        unread += found
    return hashlib.sha256(b"".join(map(_content, sorted(sources)))).hexdigest()


@functools.cache
def _content(source: Path) -> bytes:
    """Read once, so that an upgrade under a running process does not rename its old code."""
    return source.read_bytes()


@functools.cache
def _imported_sources(source: Path) -> frozenset[Path]:
    modules = [
        _PACKAGE_PARENT.joinpath(*package.split("."), name)
        for package, names in _IMPORT.findall(_content(source).decode())
        for name in ["", "__init__", *re.findall(r"\w+", names)]
    ]
    return frozenset(filter(Path.is_file, (module.with_suffix(".py") for module in modules)))
