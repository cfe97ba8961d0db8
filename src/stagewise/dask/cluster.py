"""Calling and waiting for workers from the client, without blocking on one that is lost."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from distributed import Client, Future, get_client, get_worker, worker_client

SECONDS_WITHOUT_WORKERS = 15.0  # time enough for a nanny to start another
SECONDS_STALLED = 60.0  # time enough for a paused worker to spill to disk
_LONGEST_PAUSE = 0.25


@contextmanager
def current_client() -> Iterator[Client]:
    if _is_in_task():
        with worker_client() as client:  # gives up this task's thread, which the fit may need
            yield client
        return
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError(
            "A fit on Dask collections needs a cluster. Start one with "
            "`client = distributed.Client()`, or connect to one with `distributed.Client(address)`."
        ) from None
    if client.asynchronous:
        raise RuntimeError("fit blocks until it is done, so it cannot use an asynchronous Client.")
    yield client


def _is_in_task() -> bool:
    try:
        return get_worker() is not None
    except ValueError:
        return False


def live_workers(client: Client) -> set[str]:
    return set(client.nthreads())


def run_on_workers(
    client: Client, workers: Iterable[str], function: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    """Call a quick function on workers, outside their tasks. Lost workers are left out."""

    async def call(worker: str) -> dict[str, Any]:
        try:
            return await client.run(function, *arguments, workers=[worker])
        except OSError:
            return {}

    answers = _while_alive(client, workers, call).values()
    return {worker: value for answer in answers for worker, value in answer.items()}


def fetch(client: Client, worker: str, future: Future) -> Any:
    """The result of a finished task that only this worker may run, or None if it is lost."""

    async def call(worker: str) -> Any:
        return await future

    return _while_alive(client, [worker], call).get(worker)


def _while_alive(
    client: Client, workers: Iterable[str], call: Callable[[str], Any]
) -> dict[str, Any]:
    """The result of `call` for each worker, except those that are lost before they answer."""
    loop = cast(Any, client.loop).asyncio_loop
    calls = {worker: asyncio.run_coroutine_threadsafe(call(worker), loop) for worker in workers}
    try:
        awaited = set(calls)
        while concurrent.futures.wait([calls[w] for w in awaited], _LONGEST_PAUSE).not_done:
            awaited &= live_workers(client)
        return {worker: call.result() for worker, call in calls.items() if call.done()}
    finally:
        for unanswered in calls.values():
            unanswered.cancel()


def polling(is_ready: Callable[[], bool]) -> Iterator[None]:
    """Yield for ever with exponential backoff, and at once when `is_ready()` turns true."""
    pause, was_ready = 0.004, False
    while True:
        until = time.monotonic() + pause
        while time.monotonic() < until and (was_ready or not is_ready()):
            time.sleep(pause / 16 + 0.001)
        was_ready, pause = is_ready(), min(1.5 * pause, _LONGEST_PAUSE)
        yield


class StallDetector:
    """A worker that is short of memory pauses, and may never start another task."""

    def __init__(self, client: Client) -> None:
        self._client, self._n_done, self._since = client, 0, time.monotonic()

    def check(self, n_done: int, awaited: Collection[str] = ()) -> None:
        """Raise if a paused worker has blocked all progress for `SECONDS_STALLED`."""
        if n_done != self._n_done:
            self._n_done, self._since = n_done, time.monotonic()
        if time.monotonic() - self._since < SECONDS_STALLED:
            return
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        paused = {worker for worker, info in workers.items() if info["status"] == "paused"}
        awaited = awaited or [worker for worker, own in self._client.processing().items() if own]
        if blockers := paused if paused == workers.keys() else paused.intersection(awaited):
            raise MemoryError(
                f"The worker at {min(blockers)} is paused, as workers are near their memory limit, "
                f"and has held up the fit for {SECONDS_STALLED:g} seconds. Give the workers more "
                "memory, add workers, or do not persist the table."
            )


def wait_for(client: Client, futures: Sequence[Future]) -> None:
    """Block until all have results. Dask recomputes whatever a lost worker held."""
    seen_at, stall = time.monotonic(), StallDetector(client)
    for _ in polling(lambda: futures[-1].done() and all(future.done() for future in futures)):
        raise_failure(futures)
        if (n_done := sum(future.status == "finished" for future in futures)) == len(futures):
            return
        stall.check(n_done)
        if live_workers(client):
            seen_at = time.monotonic()
        elif time.monotonic() - seen_at > SECONDS_WITHOUT_WORKERS:
            raise RuntimeError(
                f"The cluster has had no workers for {SECONDS_WITHOUT_WORKERS:g} seconds. "
                "If they are slow to start, call client.wait_for_workers before fit."
            )


def raise_failure(futures: Iterable[Future]) -> None:
    for future in futures:
        if future.status == "error":
            future.result()
        if future.cancelled():
            raise RuntimeError(
                "Dask cancelled a part of the fit, as it does when scattered data is lost with a "
                f"worker and cannot be computed again. Its report: {_reason(future)}"
            )


def _reason(future: Future) -> str:
    try:
        return str(future.result())
    except concurrent.futures.CancelledError as error:
        return str(error)
