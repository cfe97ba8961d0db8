"""One crew's attempt at a fit, as the client sees it: muster, watch, and recall if need be."""

import pickle
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Self

import cloudpickle
from distributed import Future

from stagewise.dask import member
from stagewise.dask.cluster import ask, fetch, live_workers, raise_failure, ticks
from stagewise.dask.following import News
from stagewise.dask.intake import Intake
from stagewise.dask.member import Orders, Outcome
from stagewise.dask.portions import Portion


class Attempt:
    def __init__(self, intake: Intake, portions: Mapping[str, Portion], orders: Orders) -> None:
        self.client, self.token = intake.client, uuid.uuid4().hex
        self.lost: set[str] = set()
        self._futures: dict[str, Future] = {}
        self._intake, self._portions, self._orders = intake, portions, cloudpickle.dumps(orders)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """A member stops when it finds that its task is no longer wanted."""
        for future in self._futures.values():
            future.release()

    def run(self, hear: Callable[[News], None]) -> list[Outcome]:
        """The leader's outcome if it has finished, or else those of all who are left."""
        self._submit()
        if not self._muster():
            raise_failure(self._futures.values())
            return []
        self._watch(hear)
        outcomes = []
        for worker in self._futures:
            if (outcome := self._outcome_of(worker)) is not None:
                hear(outcome.news)
                if outcome.interruption is None:
                    return [outcome]
                outcomes.append(outcome)
        raise_failure(self._futures.values())
        return outcomes

    def _submit(self) -> None:
        for worker, portion in self._portions.items():
            self._futures[worker] = self.client.submit(
                member.serve,
                self.token,
                self._orders,
                pickle.dumps(portion),
                *(self._intake.bundles[position] for position in portion.outlines),
                key=f"stagewise-fit-{self.token}-{len(self._futures)}",
                workers=[worker],
                retries=0,
            )

    def _muster(self) -> bool:
        """Tell each member where the others listen, once all have begun."""
        addresses: dict[str, str] = {}
        for _ in ticks(self._has_any_ended):
            answers = self._ask(self._futures.keys() - addresses, member.address_of)
            addresses |= {worker: address for worker, address in answers.items() if address}
            if len(addresses) == len(self._futures):
                break
            if self._is_over():
                return False
        self._ask(self._futures, member.begin, [addresses[worker] for worker in self._futures])
        return True

    def _watch(self, hear: Callable[[News], None]) -> None:
        leader = next(iter(self._futures))
        for _ in ticks(self._has_any_ended):
            if self._is_over() or (news := self._ask([leader], member.news_of).get(leader)) is None:
                return
            hear(pickle.loads(news))

    def _outcome_of(self, worker: str) -> Outcome | None:
        future = self._futures[worker]
        pauses = ticks(future.done)
        while not future.done():
            self._count_losses()
            if worker in self.lost:
                return None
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
