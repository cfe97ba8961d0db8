"""A worker's part in a fit: one long task, and the quick calls by which the client reaches it."""

import gc
import pickle
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Worker, get_worker, secede

from stagewise.dask.assignment import Assignment
from stagewise.dask.communicator import FitInterrupted, WorkerCommunicator
from stagewise.dask.progress import History, ProgressRecorder, ProgressUpdate, Snapshot
from stagewise.dask.spilling import PartitionGroup
from stagewise.model.fitted import Model

_MOST_GCS = 5
_SECONDS_BEFORE_GC = 0.5

# Takes a worker's arguments, the model to continue, its recorder and its number of threads.
FitShard = Callable[[dict[str, Any], Model | None, ProgressRecorder, int], Model]


class FitRequest(NamedTuple):
    fit: FitShard
    previous: Model | None
    first_history: History | None


@dataclass(frozen=True)
class WorkerResult:
    snapshot: Snapshot | None
    interruption: str | None  # why the model is not finished
    update: ProgressUpdate
    warnings: list[Warning]
    traffic: dict[str, int]


@dataclass
class _ActiveFit:
    recorder: ProgressRecorder
    addresses: Sequence[str] | None = None
    is_stopped: bool = False


# By token and worker address, since one process may host several workers.
_active_fits: dict[tuple[str, str], _ActiveFit] = {}


def run_fit(token: str, request: bytes, assignment: bytes, *groups: PartitionGroup) -> bytes:
    """Only the worker where an error occurs raises. The others return their model so far."""
    secede()  # or two fits could each hold a thread that the other is waiting for
    try:
        result = _run_fit(token, pickle.loads(request), pickle.loads(assignment), groups)
        return pickle.dumps(result)
    finally:
        files = weakref.WeakSet(part.load for group in groups for part in group.values())
        loop = get_worker().loop
        loop.add_callback(loop.call_later, _SECONDS_BEFORE_GC, _collect, files, loop, _MOST_GCS)


def _collect(files: Collection[Any], loop: Any, n_left: int) -> None:
    """A traceback in a cycle can keep the task's rows, and an idle worker would never free it."""
    if files:
        gc.collect()
    if files and n_left > 1:  # on a busy machine, Dask itself may not have let go of them yet
        loop.call_later(_SECONDS_BEFORE_GC, _collect, files, loop, n_left - 1)


def _run_fit(
    token: str, request: FitRequest, assignment: Assignment, groups: Sequence[PartitionGroup]
) -> WorkerResult:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_cancelled() -> bool:
        # Dask cannot stop a thread. It only marks the task, once no client wants its result.
        is_unwanted = task.state == "cancelled" or worker.status.name in ("closing", "closed")
        return is_unwanted or active.is_stopped

    with WorkerCommunicator(worker, token, is_cancelled) as comm:
        recorder = ProgressRecorder(comm, request.first_history)
        active = _active_fits[token, worker.address] = _ActiveFit(recorder)
        snapshot: Snapshot | None
        try:
            comm.join(lambda: active.addresses)
            arguments = assignment.open(groups, comm)
            model = request.fit(arguments, request.previous, recorder, worker.state.nthreads)
            snapshot, why = Snapshot(model, recorder.first_history), None
        except FitInterrupted as cause:
            snapshot, why = recorder.snapshot(), str(cause)
        finally:
            del _active_fits[token, worker.address]
            recorder.forget_rows()
    update = recorder.take_update()
    return WorkerResult(snapshot, why, update, recorder.warnings, recorder.traffic())


def address_of(token: str, dask_worker: Worker) -> str | None:
    active = _active_fits.get((token, dask_worker.address))
    return None if active is None else active.recorder.comm.address


def set_addresses(token: str, addresses: Sequence[str], dask_worker: Worker) -> None:
    if active := _active_fits.get((token, dask_worker.address)):
        active.addresses = list(addresses)


def stop_fit(token: str, dask_worker: Worker) -> None:
    if active := _active_fits.get((token, dask_worker.address)):
        active.is_stopped = True


def poll_progress(token: str, dask_worker: Worker) -> bytes | None:
    """None if the task has restarted, as it does when a lost worker is back at its address."""
    active = _active_fits.get((token, dask_worker.address))
    if active is None:
        return pickle.dumps(ProgressUpdate([], None))
    return None if active.addresses is None else pickle.dumps(active.recorder.take_update())
