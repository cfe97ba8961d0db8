"""One crew's attempt at a fit, as the client sees it: muster, watch, and recall if need be."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import cloudpickle
from distributed import Future

from stagewise.dask import member
from stagewise.dask.cluster import Stall, ask, fetch, live_workers, raise_failure, ticks
from stagewise.dask.following import News
from stagewise.dask.intake import Intake
from stagewise.dask.member import Orders, Outcome
from stagewise.dask.pieces import Bundle
from stagewise.dask.portions import portions_of


class Attempt:
    def __init__(self, intake: Intake, orders: Orders) -> None:
        self.client, self.token, census = intake.client, uuid.uuid4().hex, intake.census()
        self.portions = portions_of(intake.positions, census)
        self.lost: set[str] = set()
        self._futures: dict[str, Future] = {}
        self._moves: list[Future] = []
        self._intake, self._holders = intake, census.holders
        self._orders = cloudpickle.dumps(orders)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """A member stops when it finds that its task is no longer wanted."""
        for future in *self._futures.values(), *self._moves:
            future.release()

    def run(self, hear: Callable[[News], None]) -> list[Outcome]:
        """The outcomes of the members that are left, as far as one that has finished the model."""
        self._submit()
        if not self._muster():
            raise_failure(self._futures.values())
            return []
        leader = next(iter(self._futures))
        self._watch(leader, hear)
        first = next((worker for worker, task in self._futures.items() if task.done()), leader)
        outcomes: list[Outcome] = []
        for worker in dict.fromkeys([first, *self._futures]):
            is_finished = any(outcome.interruption is None for outcome in outcomes)
            if is_finished and worker != leader:  # only the leader has news
                break
            if (outcome := self._outcome_of(worker, may_finish=is_finished)) is not None:
                hear(outcome.news)
                outcomes.append(outcome)
        if all(outcome.interruption for outcome in outcomes):
            raise_failure(self._futures.values())
        return outcomes

    def _submit(self) -> None:
        for rank, (worker, portion) in enumerate(self.portions.items()):
            self._futures[worker] = self.client.submit(
                member.serve,
                self.token,
                self._orders,
                pickle.dumps(portion),
                *self._bring(portion.outlines, worker),
                key=f"stagewise-fit-{self.token}-{rank}",
                workers=[worker],
                retries=0,
            )

    def _bring(self, positions: Iterable[int], worker: str) -> Iterator[Future]:
        """Each move waits for the last, or all the bundles would pass through memory at once."""
        last = None
        for position in positions:
            bundle = self._intake.bundles[position]
            if self._holders[position] != worker:
                key = f"stagewise-move-{self.token}", len(self._moves)
                bundle = last = self.client.submit(_moved, bundle, last, key=key, workers=[worker])
                self._moves.append(bundle)
            yield bundle

    def _muster(self) -> bool:
        """Tell each member where the others listen, once all have begun."""
        addresses: dict[str, str] = {}
        stall = Stall(self.client)
        for _ in ticks(self._has_any_ended):
            answers = self._ask(self._futures.keys() - addresses, member.address_of)
            addresses |= {worker: address for worker, address in answers.items() if address}
            if len(addresses) == len(self._futures):
                break
            if self._is_over():
                return False
            stall.check(len(addresses), self._futures.keys() - addresses)
        self._ask(self._futures, member.begin, [addresses[worker] for worker in self._futures])
        return True

    def _watch(self, leader: str, hear: Callable[[News], None]) -> None:
        for _ in ticks(self._has_any_ended):
            if self._is_over() or (news := self._ask([leader], member.news_of).get(leader)) is None:
                return
            hear(pickle.loads(news))

    def _outcome_of(self, worker: str, may_finish: bool) -> Outcome | None:
        future = self._futures[worker]
        pauses = ticks(future.done)
        while not future.done():
            self._count_losses()
            if worker in self.lost:
                return None
            if self.lost or not may_finish:
                self._ask(self._futures.keys() - self.lost, member.recall)
            next(pauses)
        content = fetch(self.client, worker, future) if future.status == "finished" else None
        return content and pickle.loads(content)

    def _has_any_ended(self) -> bool:
        return any(future.done() for future in self._futures.values())

    def _is_over(self) -> bool:
        return self._has_any_ended() or self._count_losses() > 0

    def _count_losses(self) -> int:
        self.lost |= self._futures.keys() - live_workers(self.client)
        return len(self.lost)

    def _ask(self, workers: Any, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return ask(self.client, workers, function, self.token, *arguments)


def _moved(bundle: Bundle, last: Bundle | None) -> Bundle:
    return bundle
