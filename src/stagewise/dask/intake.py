"""Running the user's graph once, and finding out which rows it left where."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask
from dask.delayed import Delayed
from distributed import Client, Future, Worker

from stagewise.dask.alignment import (
    labelling_of,
    refuse_reordered,
    refuse_separate_shuffles,
    table_of,
)
from stagewise.dask.cluster import ask, live_workers, ticks, wait_for
from stagewise.dask.partitions import by_rows, partitions_of
from stagewise.dask.pieces import Outline, refuse_sparse, take_in
from stagewise.dask.targets import as_collection, as_target
from stagewise.data.lazy import is_dask


@dataclass(frozen=True)
class Census:
    outlines: list[dict[str, Outline]]  # of each bundle
    holders: list[str]
    threads: dict[str, int]  # of the workers that can take on work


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


class Intake:
    """Arguments with equally many partitions share their tasks, each of which leaves a bundle."""

    def __init__(self, client: Client, arguments: Mapping[str, Any]) -> None:
        self.client, self._arguments = client, arguments
        self.bundles: list[Future] = []
        self.positions: dict[str, range] = {}  # of each argument's partitions among the bundles
        self._fingerprints: list[Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for bundle in self.bundles:
            bundle.release()

    def start(self, partitions: Mapping[str, Sequence[Delayed]], has_labels: bool) -> None:
        groups = defaultdict(list)
        for argument, parts in partitions.items():
            groups[table_of(argument), len(parts)].append(argument)
        tasks: list[Delayed] = []
        name, call = f"stagewise-intake-{uuid.uuid4().hex}", dask.delayed(take_in)
        for (_, n_parts), arguments in groups.items():
            self.positions |= dict.fromkeys(arguments, range(len(tasks), len(tasks) + n_parts))
            for number, parts in enumerate(zip(*map(partitions.get, arguments), strict=True)):
                key = name, len(tasks)
                tasks.append(call(number, arguments, has_labels, *parts, dask_key_name=key))
        self.bundles = self.client.compute(tasks, optimize_graph=False)

    def census(self) -> Census:
        """Wait until every bundle is on a worker that answers."""
        keys = [bundle.key for bundle in self.bundles]
        for _ in ticks(lambda: True):
            wait_for(self.client, self.bundles)
            answers = ask(self.client, live_workers(self.client), _stock, keys)
            found = {
                position: (outlines, worker)
                for worker, (stock, _, _) in answers.items()
                for position, outlines in stock.items()
            }
            if len(found) == len(keys):
                break
        outlines, holders = map(list, zip(*map(found.get, range(len(keys))), strict=True))
        self._check_unchanged(outlines)
        self._check_order(outlines)
        threads = {worker: answer[1] for worker, answer in sorted(answers.items())}
        running = {worker: count for worker, count in threads.items() if answers[worker][2]}
        return Census(outlines, holders, running or threads)

    def _check_order(self, outlines: list[dict[str, Outline]]) -> None:
        labellings = {
            name: [outlines[at][name].labelling for at in self.positions[name]]
            if is_dask(values)
            else [labelling_of(values)]
            for name, values in self._arguments.items()
        }
        refuse_reordered(labellings)

    def _check_unchanged(self, outlines: list[dict[str, Outline]]) -> None:
        fingerprints = [[outline[:2] for outline in bundle.values()] for bundle in outlines]
        if self._fingerprints not in (None, fingerprints):
            raise RuntimeError(
                "A worker was lost, and its partitions had other rows when Dask computed them "
                "again. Seed whatever is random in the graph, or write the table to files first."
            )
        self._fingerprints = fingerprints


def _stock(keys: Sequence[Any], dask_worker: Worker) -> tuple[dict[int, Any], int, bool]:
    held: Mapping[Any, Any] = dask_worker.data
    stock = {
        position: {name: piece.outline for name, piece in held[key].items()}
        for position, key in enumerate(keys)
        if key in held
    }
    return stock, dask_worker.state.nthreads, dask_worker.status.name == "running"
