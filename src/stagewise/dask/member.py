"""A worker's part in a fit: one long task, and the quick calls by which the client reaches it."""

import gc
import pickle
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Worker, get_worker, secede

from stagewise.dask.following import Follower, History, News, Progress
from stagewise.dask.link import Disbanded, Link, Traffic
from stagewise.dask.pieces import Bundle
from stagewise.dask.portions import Portion
from stagewise.model.fitted import Model

_SECONDS_BEFORE_SWEEP = 0.5

# From a member's arguments, the model to continue, its follower and its worker's threads.
FitShare = Callable[[dict[str, Any], Model | None, Follower, int], Model]


class Orders(NamedTuple):
    fit: FitShare
    previous: Model | None
    first_history: History | None


@dataclass(frozen=True)
class Outcome:
    progress: Progress | None
    interruption: str | None  # why the model is not finished
    news: News
    warnings: list[Warning]
    n_rounds: int
    traffic_before_rounds: Traffic
    traffic: Traffic


@dataclass
class _Seat:
    follower: Follower
    roster: Sequence[str] | None = None
    is_recalled: bool = False


_seats: dict[tuple[str, str], _Seat] = {}  # by token and worker, of which a process may have many


def serve(token: str, orders: bytes, portion: bytes, *bundles: Bundle) -> bytes:
    """Only a member that is at fault raises. The others return how far they had come."""
    secede()  # or two fits could each hold a thread that the other is waiting for
    try:
        return pickle.dumps(_serve(token, pickle.loads(orders), pickle.loads(portion), bundles))
    finally:
        loop, files = get_worker().loop, [piece.load for own in bundles for piece in own.values()]
        loop.add_callback(loop.call_later, _SECONDS_BEFORE_SWEEP, _sweep, weakref.WeakSet(files))


def _sweep(files: Collection[Any]) -> None:
    """A traceback in a cycle can keep the task's rows, and an idle worker would never free it."""
    if files:
        gc.collect()


def _serve(token: str, orders: Orders, portion: Portion, bundles: Sequence[Bundle]) -> Outcome:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_dismissed() -> bool:
        # Dask cannot stop a thread. It only marks the task, once no client wants its result.
        is_unwanted = task.state == "cancelled" or worker.status.name in ("closing", "closed")
        return is_unwanted or seat.is_recalled

    with Link(worker, token, is_dismissed) as link:
        follower = Follower(link, orders.first_history)
        seat = _seats[token, worker.address] = _Seat(follower)
        try:
            link.join(lambda: seat.roster)
            arguments = portion.opened(dict(zip(portion.outlines, bundles, strict=True)), link)
            model = orders.fit(arguments, orders.previous, follower, worker.state.nthreads)
            return _outcome(follower, Progress(model, follower.first_history), None)
        except Disbanded as cause:
            return _outcome(follower, follower.progress(), str(cause))
        finally:
            del _seats[token, worker.address]
            follower.forget_rows()


def _outcome(follower: Follower, progress: Progress | None, why: str | None) -> Outcome:
    traffic = follower.traffic_before_rounds, follower.link.traffic
    return Outcome(
        progress, why, follower.take_news(), follower.warnings, follower.n_rounds, *traffic
    )


def address_of(token: str, dask_worker: Worker) -> str | None:
    seat = _seats.get((token, dask_worker.address))
    return None if seat is None else seat.follower.link.address


def begin(token: str, roster: Sequence[str], dask_worker: Worker) -> None:
    if seat := _seats.get((token, dask_worker.address)):
        seat.roster = list(roster)


def recall(token: str, dask_worker: Worker) -> None:
    if seat := _seats.get((token, dask_worker.address)):
        seat.is_recalled = True


def news_of(token: str, dask_worker: Worker) -> bytes | None:
    """None if the task has begun afresh, as it does when a lost worker is back at its address."""
    seat = _seats.get((token, dask_worker.address))
    if seat is None:
        return pickle.dumps(News([], None))
    return None if seat.roster is None else pickle.dumps(seat.follower.take_news())
