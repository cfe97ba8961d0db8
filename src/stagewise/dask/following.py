"""What a member keeps of its fit as it goes, for the client to show, save or resume from."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stagewise.dask.link import Link
from stagewise.model.fitted import Model
from stagewise.training.rounds import REFIT_ROUNDS, Observer, Schedule

History = dict[str, np.ndarray]


@dataclass(frozen=True)
class Progress:
    """A fit has one run of rounds, or two if it first finds their number and then fits again."""

    model: Model
    first_history: History | None  # after two runs, the finished model has that of the first

    @property
    def extent(self) -> tuple[bool, int]:
        return REFIT_ROUNDS in self.model.chosen, self.model.n_rounds


class Run(NamedTuple):
    n_done: int
    n_rounds: int | None  # unless it may stop early


class News(NamedTuple):
    events: list[Run | dict[str, float]]  # a run begins, or a round ends with this record
    checkpoint: Progress | None


class Follower(Observer):
    def __init__(self, link: Link, first_history: History | None) -> None:
        self.link, self.first_history = link, first_history
        self.warnings: list[Warning] = []
        self.n_rounds = 0
        self.traffic_before_rounds = link.traffic
        self._start: Model | None = None
        self._model_so_far: Callable[[], Model] | None = None
        # The worker's own thread empties these.
        self._events: deque[Run | dict[str, float]] = deque()
        self._checkpoints: deque[Progress] = deque(maxlen=1)

    def follow(self, schedule: Schedule, start: Model) -> Schedule:
        if self._start is not None:  # the first run is over, and may have been resumed at its end
            self.first_history = self._start.history
        if (ended := self.progress()) is not None:  # or it added rounds here
            # A plain model, unlike the function that made it, keeps no rows in memory.
            self._model_so_far, self.first_history = lambda: ended.model, ended.model.history
        self._start = start
        self._tell(Run(start.n_rounds, None if schedule.patience else schedule.n_rounds))
        checkpoint = None if self.link.rank else self._keep
        return replace(schedule, observer=self, checkpoint=checkpoint)

    def before_round(self) -> None:
        self.link.check()
        if not self.n_rounds:
            self.traffic_before_rounds = self.link.traffic

    def note(self, record: dict[str, float]) -> None:
        self.n_rounds += 1
        self._tell(record)

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        self._model_so_far = model_so_far
        return False

    def progress(self) -> Progress | None:
        if self._model_so_far is None:
            return None
        return Progress(self._model_so_far(), self.first_history)

    def forget_rows(self) -> None:
        self._model_so_far = None

    def take_news(self) -> News:
        events = [self._events.popleft() for _ in range(len(self._events))]
        return News(events, self._checkpoints.pop() if self._checkpoints else None)

    def _tell(self, event: Run | dict[str, float]) -> None:
        if not self.link.rank:
            self._events.append(event)

    def _keep(self, model: Model) -> None:
        self._checkpoints.append(Progress(model, self.first_history))
