"""The partitions of several collections, and which of their rows belong together."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
from dask.base import collections_to_expr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from narwhals.dependencies import get_dask_dataframe

Span = tuple[int, slice]  # a partition, and some of its rows


def is_frame(collection: Any) -> bool:
    dd = get_dask_dataframe()
    return dd is not None and isinstance(collection, dd.DataFrame | dd.Series)


def by_rows(collection: Any, argument: str) -> Any:
    """The collection, with whole rows in each partition."""
    if not (is_frame(collection) or isinstance(collection, da.Array)):
        raise TypeError(
            f"{argument} is a {type(collection).__name__}, but of Dask's collections only a "
            "DataFrame, a Series or an Array has rows. See dask.dataframe.from_delayed."
        )
    if collection.ndim != 2 and (collection.ndim != 1 or argument.startswith("X")):
        raise ValueError(
            f"{argument} must be rows by columns, but it has {collection.ndim} dimension(s)."
        )
    if is_frame(collection) or collection.numblocks[1:] in ((), (1,)):
        return collection
    return collection.rechunk({1: -1})


def partitions_of(collections: Mapping[str, Any]) -> dict[str, list[Delayed]]:
    """The collections are optimised together, so that a shared shuffle runs once.

    Each on its own could come out with its rows in another order.
    """
    frames = {name: values for name, values in collections.items() if is_frame(values)}
    arrays = {name: values for name, values in collections.items() if name not in frames}
    found = {
        name: array.to_delayed(optimize_graph=False).ravel().tolist()
        for name, array in dask.optimize(arrays)[0].items()
    }
    if frames:
        plan = collections_to_expr(list(frames.values())).optimize()
        layer = f"frames-{plan.deterministic_token}"
        graph = HighLevelGraph.from_collections(layer, plan.__dask_graph__())
        for name, keys in zip(frames, plan.__dask_keys__(), strict=True):
            found[name] = [Delayed(key, graph, layer=layer) for key in keys]
    return {name: found[name] for name in collections}


def spans_of(
    sizes: Sequence[int], argument: str, table_sizes: Sequence[int], table: str
) -> list[list[Span]]:
    """For each partition of the table, where an argument in partitions of `sizes` has its rows."""
    if sum(sizes) != sum(table_sizes):
        raise ValueError(
            f"Found inconsistent numbers of samples: {table} has {sum(table_sizes):,} rows "
            f"and {argument} has {sum(sizes):,}."
        )
    spans: list[list[Span]] = []
    number = start = 0
    for n_wanted in table_sizes:
        spans.append([])
        while n_wanted:
            n_taken = min(n_wanted, sizes[number] - start)
            if n_taken:
                spans[-1].append((number, slice(start, start + n_taken)))
            n_wanted, start = n_wanted - n_taken, start + n_taken
            if start == sizes[number]:
                number, start = number + 1, 0
    return spans
