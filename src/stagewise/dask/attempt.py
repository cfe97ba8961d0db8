"""One attempt at a fit, from the client: start the workers, poll them, and collect results."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cloudpickle
from distributed import Future

from stagewise.dask import cluster
from stagewise.dask.assignment import assign_partitions
from stagewise.dask.loading import PartitionLoader
from stagewise.dask.progress import ProgressUpdate
from stagewise.dask.spilling import PartitionGroup
from stagewise.dask.worker import (
    FitRequest,
    WorkerResult,
    address_of,
    poll_progress,
    run_fit,
    set_addresses,
    stop_fit,
)


class Attempt:
    def __init__(self, loader: PartitionLoader, request: FitRequest) -> None:
        self.client, self.token = loader.client, uuid.uuid4().hex
        located = loader.locate()
        self.assignments = assign_partitions(loader.positions, located)
        self.lost: set[str] = set()
        self._futures: dict[str, Future] = {}
        self._moves: list[Future] = []
        self._loader, self._holders = loader, located.holders
        self._request = cloudpickle.dumps(request)

    def close(self) -> None:
        """Releasing a worker's future cancels its task, which it checks for between exchanges."""
        for future in *self._futures.values(), *self._moves:
            future.release()

    def run(self, on_update: Callable[[ProgressUpdate], None]) -> list[WorkerResult]:
        """The results of the surviving workers, up to the first that has a finished model."""
        self._submit()
        if not self._connect_workers():
            cluster.raise_failure(self._futures.values())
            return []
        leader = next(iter(self._futures))
        self._poll(leader, on_update)
        first = next((worker for worker, task in self._futures.items() if task.done()), leader)
        results: list[WorkerResult] = []
        for worker in dict.fromkeys([first, *self._futures]):
            is_finished = any(result.interruption is None for result in results)
            if is_finished and worker != leader:  # only the leader reports progress
                break
            if (result := self._result_of(worker, may_finish=is_finished)) is not None:
                on_update(result.update)
                results.append(result)
        if all(result.interruption for result in results):
            cluster.raise_failure(self._futures.values())
        return results

    def _submit(self) -> None:
        for rank, (worker, assignment) in enumerate(self.assignments.items()):
            self._futures[worker] = self.client.submit(
                run_fit,
                self.token,
                self._request,
                pickle.dumps(assignment),
                *self._move_to(assignment.infos, worker),
                key=f"stagewise-fit-{self.token}-{rank}",
                workers=[worker],
                retries=0,
            )

    def _move_to(self, positions: Iterable[int], worker: str) -> Iterator[Future]:
        """Each move waits for the last, or all the partitions would pass through memory at once."""
        last = None
        for position in positions:
            group = self._loader.groups[position]
            if self._holders[position] != worker:
                key = f"stagewise-move-{self.token}", len(self._moves)
                group = last = self.client.submit(_moved, group, last, key=key, workers=[worker])
                self._moves.append(group)
            yield group

    def _connect_workers(self) -> bool:
        """Send every worker the addresses of the others, once all have started."""
        addresses: dict[str, str] = {}
        stall = cluster.StallDetector(self.client)
        for _ in cluster.polling(self._has_any_ended):
            answers = self._call(self._futures.keys() - addresses, address_of)
            addresses |= {worker: address for worker, address in answers.items() if address}
            if len(addresses) == len(self._futures):
                break
            if self._is_over():
                return False
            stall.check(len(addresses), self._futures.keys() - addresses)
        self._call(self._futures, set_addresses, [addresses[worker] for worker in self._futures])
        return True

    def _poll(self, leader: str, on_update: Callable[[ProgressUpdate], None]) -> None:
        for _ in cluster.polling(self._has_any_ended):
            if self._is_over():
                return
            if (update := self._call([leader], poll_progress).get(leader)) is None:
                return
            on_update(pickle.loads(update))

    def _result_of(self, worker: str, may_finish: bool) -> WorkerResult | None:
        future = self._futures[worker]
        pauses = cluster.polling(future.done)
        while not future.done():
            self._count_losses()
            if worker in self.lost:
                return None
            if self.lost or not may_finish:
                self._call(self._futures.keys() - self.lost, stop_fit)
            next(pauses)
        if future.status != "finished":
            return None
        content = cluster.fetch(self.client, worker, future)
        return content and pickle.loads(content)

    def _has_any_ended(self) -> bool:
        return any(future.done() for future in self._futures.values())

    def _is_over(self) -> bool:
        return self._has_any_ended() or self._count_losses() > 0

    def _count_losses(self) -> int:
        self.lost |= self._futures.keys() - cluster.live_workers(self.client)
        return len(self.lost)

    def _call(self, workers: Any, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return cluster.run_on_workers(self.client, workers, function, self.token, *arguments)


def _moved(group: PartitionGroup, last: PartitionGroup | None) -> PartitionGroup:
    return group
