"""Running the user's graph once, and finding which worker holds each partition."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.delayed import Delayed
from distributed import Client, Future, Worker

from stagewise.dask.alignment import (
    hash_index,
    refuse_reordered,
    refuse_separate_shuffles,
    table_of,
)
from stagewise.dask.cluster import live_workers, polling, run_on_workers, wait_for
from stagewise.dask.partitions import by_rows, partitions_of
from stagewise.dask.spilling import PartitionInfo, refuse_sparse, spill_partitions
from stagewise.dask.targets import as_collection, as_target
from stagewise.data.lazy import is_dask


@dataclass(frozen=True)
class PartitionMap:
    infos: list[dict[str, PartitionInfo]]  # of each group
    holders: list[str]
    threads: dict[str, int]  # of the workers that are not paused


def open_arguments(arguments: Mapping[str, Any], has_labels: bool) -> dict[str, list[Delayed]]:
    """The partitions of each. Nothing is computed yet."""
    collections, tables = {}, {}
    for argument, values in arguments.items():
        if argument != table_of(argument):
            values = as_collection(values, argument, has_labels)
            collections[argument] = as_target(values, argument) if argument[0] == "y" else values
        elif is_dask(values):
            collections[argument] = by_rows(values, argument)
            refuse_sparse(values._meta, argument)
        else:
            refuse_sparse(values, argument)
            tables[argument] = [dask.delayed(values, traverse=False)]
    partitions = partitions_of(collections) | tables
    refuse_separate_shuffles(partitions)
    return partitions


class PartitionLoader:
    """Arguments with equally many partitions share tasks, each of which spills one group."""

    def __init__(self, client: Client, arguments: Mapping[str, Any]) -> None:
        self.client, self._arguments = client, arguments
        self.groups: list[Future] = []
        self.positions: dict[str, range] = {}  # of each argument's partitions among the groups
        self._signatures: list[Any] | None = None

    def close(self) -> None:
        for group in self.groups:
            group.release()

    def start(self, partitions: Mapping[str, Sequence[Delayed]], has_labels: bool) -> None:
        by_length = defaultdict(list)
        for argument, parts in partitions.items():
            by_length[table_of(argument), len(parts)].append(argument)
        tasks: list[Delayed] = []
        name, call = f"stagewise-load-{uuid.uuid4().hex}", dask.delayed(spill_partitions)
        for (_, n_parts), arguments in by_length.items():
            self.positions |= dict.fromkeys(arguments, range(len(tasks), len(tasks) + n_parts))
            for number, parts in enumerate(zip(*map(partitions.get, arguments), strict=True)):
                key = name, len(tasks)
                tasks.append(call(number, arguments, has_labels, *parts, dask_key_name=key))
        self.groups = self.client.compute(tasks, optimize_graph=False)

    def locate(self) -> PartitionMap:
        """Wait until every group is on a worker that answers."""
        keys = [group.key for group in self.groups]
        for _ in polling(lambda: True):
            wait_for(self.client, self.groups)
            answers = run_on_workers(self.client, live_workers(self.client), _held_partitions, keys)
            holder_of = {at: worker for worker in answers for at in answers[worker]["infos"]}
            if len(holder_of) == len(keys):
                break
        holders = [holder_of[at] for at in range(len(keys))]
        infos = [answers[worker]["infos"][at] for at, worker in enumerate(holders)]
        self._check_unchanged(infos)
        self._check_order(infos)
        threads = {worker: answers[worker]["threads"] for worker in sorted(answers)}
        running = {worker: count for worker, count in threads.items() if answers[worker]["running"]}
        return PartitionMap(infos, holders, running or threads)

    def _check_order(self, infos: list[dict[str, PartitionInfo]]) -> None:
        index_hashes = {
            name: [infos[i][name].index_hash for i in self.positions[name]]
            if is_dask(values)
            else [hash_index(values)]
            for name, values in self._arguments.items()
        }
        refuse_reordered(index_hashes)

    def _check_unchanged(self, infos: list[dict[str, PartitionInfo]]) -> None:
        signatures = [[info.signature for info in group.values()] for group in infos]
        if self._signatures not in (None, signatures):
            raise RuntimeError(
                "A worker was lost, and its partitions had other rows when Dask computed them "
                "again. Seed whatever is random in the graph, or write the table to files first."
            )
        self._signatures = signatures


def _held_partitions(keys: Sequence[Any], dask_worker: Worker) -> dict[str, Any]:
    held: Mapping[Any, Any] = dask_worker.data
    infos = {
        position: {name: part.info for name, part in held[key].items()}
        for position, key in enumerate(keys)
        if key in held
    }
    is_running = dask_worker.status.name == "running"
    return {"infos": infos, "threads": dask_worker.state.nthreads, "running": is_running}
