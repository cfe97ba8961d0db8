"""Each member's portion of the arguments: planned on the client, and opened on the worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stagewise.dask.alignment import table_of
from stagewise.dask.intake import Census
from stagewise.dask.link import Disbanded
from stagewise.dask.partitions import Span, spans_of
from stagewise.dask.pieces import Bundle, Outline, scratch_folder
from stagewise.dask.placing import place
from stagewise.data.batches import Batches
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.shard import Shard


@dataclass
class Portion:
    sizes: dict[str, list[int]]  # of each table's partitions, without the empty ones
    no_rows: dict[str, Any]  # for each of the other arguments
    own: dict[str, list[int]] = field(default_factory=dict)  # positions in `sizes`
    spans: dict[str, list[Span]] = field(default_factory=dict)  # of bundles, for each argument
    outlines: dict[int, dict[str, Outline]] = field(default_factory=dict)  # of those bundles

    def opened(self, bundles: Mapping[int, Bundle], comm: Communicator) -> dict[str, Any]:
        """The arguments of this member's fit."""
        for position, outlines in self.outlines.items():
            if any(bundles[position][name].outline[:2] != outlines[name][:2] for name in outlines):
                raise Disbanded("A partition changed when it was computed again.")
        arguments: dict[str, Any] = {}
        for table, sizes in self.sizes.items():
            loaders = [bundles[position][table].load for position, _ in self.spans.get(table, ())]
            own = np.array(self.own.get(table, ()), np.int64)
            shard = Shard(np.array(sizes, np.int64), own, comm)
            arguments[table] = Batches(loaders, shard, scratch_folder())
        for name, no_rows in self.no_rows.items():
            # Copies, because each partition that stays loaded keeps a file open.
            runs = [bundles[at][name].load()[rows].copy() for at, rows in self.spans.get(name, ())]
            arguments[name] = np.concatenate([no_rows, *runs])
        return arguments


def portions_of(positions: Mapping[str, range], census: Census) -> dict[str, Portion]:
    """By worker, for those that get any rows."""
    outlines = {name: [census.outlines[at][name] for at in positions[name]] for name in positions}
    sizes = {name: [outline.n_rows for outline in outlines[name]] for name in positions}
    tables = [name for name in positions if name == table_of(name)]
    for table in tables:
        if not any(sizes[table]):
            raise ValueError(f"{table} has 0 sample(s) while a minimum of 1 is required.")
    spans = {
        name: spans_of(sizes[name], name, sizes[table_of(name)], table_of(name))
        for name in positions
    }
    filled_sizes = {table: list(filter(None, sizes[table])) for table in tables}
    no_rows = {name: _common_form(outlines[name]) for name in positions if name not in tables}
    portions: dict[str, Portion] = {}
    for table in tables:
        numbers = np.flatnonzero(sizes[table]).tolist()
        holders = [census.holders[positions[table][number]] for number in numbers]
        workers = place(filled_sizes[table], holders, census.threads)
        for place_in_table, (number, worker) in enumerate(zip(numbers, workers, strict=True)):
            portion = portions.setdefault(worker, Portion(filled_sizes, no_rows))
            portion.own.setdefault(table, []).append(place_in_table)
            for name in (name for name in positions if table_of(name) == table):
                for part, rows in spans[name][number]:
                    position = positions[name][part]
                    portion.spans.setdefault(name, []).append((position, rows))
                    portion.outlines[position] = census.outlines[position]
    return portions


def _common_form(outlines: list[Outline]) -> np.ndarray:
    """Partitions may differ in type, as whole numbers and floats do, but members must not."""
    forms: list[Any] = [outline.no_rows for outline in outlines if outline.n_rows]
    return np.concatenate(forms)
