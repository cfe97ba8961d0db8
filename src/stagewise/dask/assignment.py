"""Which rows each worker trains on: planned on the client, and opened on the worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stagewise.dask.alignment import table_of
from stagewise.dask.balancing import balance
from stagewise.dask.communicator import FitInterrupted
from stagewise.dask.loading import PartitionMap
from stagewise.dask.partitions import Span, spans_of
from stagewise.dask.spilling import PartitionGroup, PartitionInfo, scratch_folder
from stagewise.data.batches import Batches
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.shard import Shard


@dataclass
class Assignment:
    sizes: dict[str, list[int]]  # of each table's partitions, without the empty ones
    templates: dict[str, Any]  # an empty array for each vector argument
    own: dict[str, list[int]] = field(default_factory=dict)  # positions in `sizes`
    spans: dict[str, list[Span]] = field(default_factory=dict)  # of groups, for each argument
    infos: dict[int, dict[str, PartitionInfo]] = field(default_factory=dict)  # of those groups

    def open(self, received: Sequence[PartitionGroup], comm: Communicator) -> dict[str, Any]:
        """The arguments of this worker's fit. `received` is in the order of `infos`."""
        groups = dict(zip(self.infos, received, strict=True))
        for position, infos in self.infos.items():
            group = groups[position]
            if any(group[name].info.signature != infos[name].signature for name in infos):
                raise FitInterrupted("A partition changed when it was computed again.")
        arguments: dict[str, Any] = {}
        for table, sizes in self.sizes.items():
            loaders = [groups[position][table].load for position, _ in self.spans.get(table, ())]
            own = np.array(self.own.get(table, ()), np.int64)
            shard = Shard(np.array(sizes, np.int64), own, comm)
            arguments[table] = Batches(loaders, shard, scratch_folder())
        for name, template in self.templates.items():
            # Copies, because each partition that stays loaded keeps a file open.
            slices = [groups[i][name].load()[rows].copy() for i, rows in self.spans.get(name, ())]
            arguments[name] = np.concatenate([template, *slices])
        return arguments


def assign_partitions(
    positions: Mapping[str, range], located: PartitionMap
) -> dict[str, Assignment]:
    """By worker, for those that get any rows."""
    infos = {name: [located.infos[i][name] for i in positions[name]] for name in positions}
    sizes = {name: [info.n_rows for info in infos[name]] for name in positions}
    tables = [name for name in positions if name == table_of(name)]
    for table in tables:
        if not any(sizes[table]):
            raise ValueError(f"{table} has 0 sample(s) while a minimum of 1 is required.")
    spans = {
        name: spans_of(sizes[name], name, sizes[table_of(name)], table_of(name))
        for name in positions
    }
    filled_sizes = {table: list(filter(None, sizes[table])) for table in tables}
    templates = {name: _common_template(infos[name]) for name in positions if name not in tables}
    assignments: dict[str, Assignment] = {}
    for table in tables:
        numbers = np.flatnonzero(sizes[table]).tolist()
        holders = [located.holders[positions[table][number]] for number in numbers]
        workers = balance(filled_sizes[table], holders, located.threads)
        for index, (number, worker) in enumerate(zip(numbers, workers, strict=True)):
            assignment = assignments.setdefault(worker, Assignment(filled_sizes, templates))
            assignment.own.setdefault(table, []).append(index)
            for name in (name for name in positions if table_of(name) == table):
                for part, rows in spans[name][number]:
                    position = positions[name][part]
                    assignment.spans.setdefault(name, []).append((position, rows))
                    assignment.infos[position] = located.infos[position]
    return assignments


def _common_template(infos: list[PartitionInfo]) -> np.ndarray:
    """Partitions may differ in type, as whole numbers and floats do, but workers must agree."""
    templates: list[Any] = [info.template for info in infos if info.n_rows]
    return np.concatenate(templates)
