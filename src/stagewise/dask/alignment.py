"""Rows are matched by position, so arguments whose rows came out in other orders are refused."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from narwhals.dependencies import get_pandas

# The names of the tasks that mark a frame's shuffle: by tasks, on disk, and between workers.
_SHUFFLE_MARKS = ("group-taskshuffle", "group-simpleshuffle", "barrier-", "shuffle-barrier-")
_MODULUS = 2**64


def table_of(argument: str) -> str:
    """The feature matrix whose rows an argument of `fit` must match."""
    return "X_val" if argument.endswith("_val") else "X"


def refuse_separate_shuffles(partitions: Mapping[str, Sequence[Delayed]]) -> None:
    """Dask plans each collection alone, and no two runs of a shuffle leave rows in one order."""
    shuffles = {name: _shuffles_behind(parts) for name, parts in partitions.items()}
    for name, own in shuffles.items():
        if own != shuffles[table := table_of(name)]:
            raise ValueError(
                f"{table} and {name} do not come out of the same shuffle, as a merge, a sort or "
                "set_index makes, so their rows would not match. Pass columns of one Dask "
                "DataFrame, or call persist() on it before taking them, or arrays, from it."
            )


def _shuffles_behind(parts: Sequence[Delayed]) -> set[str]:
    graph: Any = parts[0].dask
    if not any(_name_of(key).startswith(_SHUFFLE_MARKS) for key in graph):
        return set()
    return {
        name
        for key, task in graph.cull({part.key for part in parts}).items()
        if (name := _name_of(key)).startswith(_SHUFFLE_MARKS)
        and "Rechunk" not in type(getattr(task, "spec", None)).__name__  # an array's keeps order
    }


def _name_of(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


class IndexHash(NamedTuple):
    """Sums of the hashes of a partition's index, which add up to those of the whole index."""

    n_rows: int
    unordered: int
    ordered: int  # each hash is weighted by its position


def hash_index(part: Any) -> IndexHash | None:
    pd = get_pandas()
    if pd is None or not isinstance(part, pd.Series | pd.DataFrame):
        return None
    hashes = pd.util.hash_pandas_object(part.index).to_numpy()
    return IndexHash(len(part), int(hashes.sum()), int(hashes @ np.arange(len(part), dtype="u8")))


def refuse_reordered(index_hashes: Mapping[str, Sequence[IndexHash | None]]) -> None:
    """Different indexes prove nothing, but the same labels in another order show moved rows."""
    sums = {name: _whole_sums(parts) for name, parts in index_hashes.items()}
    for name, own in sums.items():
        theirs = sums[table := table_of(name)]
        if own and theirs and own[0] == theirs[0] and own[1] != theirs[1]:
            raise ValueError(
                f"{table} and {name} have the same index in different orders, but rows are matched "
                "by position. Take both from one Dask DataFrame; from_pandas, for one, sorts. "
                f"If they do match by position, pass {name}.values."
            )


def _whole_sums(parts: Sequence[IndexHash | None]) -> tuple[int, int] | None:
    start = unordered = ordered = 0
    for part in parts:
        if part is None:
            return None
        unordered += part.unordered
        ordered += part.ordered + start * part.unordered
        start += part.n_rows
    return unordered % _MODULUS, ordered % _MODULUS
