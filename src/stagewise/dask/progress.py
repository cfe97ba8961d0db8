"""What a worker records during its fit, for the client to show, save or resume from."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stagewise.dask.communicator import WorkerCommunicator
from stagewise.model.fitted import Model
from stagewise.training.rounds import REFIT_ROUNDS, Observer, Schedule

History = dict[str, np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    """The model so far. A fit has one run of rounds, or two if it refits after early stopping."""

    model: Model
    first_history: History | None  # after two runs, the finished model has that of the first

    @property
    def progress(self) -> tuple[bool, int]:
        return REFIT_ROUNDS in self.model.chosen, self.model.n_rounds


class RunStarted(NamedTuple):
    n_done: int
    n_rounds: int | None  # unless it may stop early


class ProgressUpdate(NamedTuple):
    events: list[RunStarted | dict[str, float]]  # a run begins, or a round ends with this record
    checkpoint: Snapshot | None


class ProgressRecorder(Observer):
    def __init__(self, comm: WorkerCommunicator, first_history: History | None) -> None:
        self.comm, self.first_history = comm, first_history
        self.warnings: list[Warning] = []
        self.n_rounds = 0
        self._traffic_before_rounds = 0, 0
        self._start: Model | None = None
        self._model_so_far: Callable[[], Model] | None = None
        # The worker's event loop empties these, from another thread.
        self._events: deque[RunStarted | dict[str, float]] = deque()
        self._checkpoints: deque[Snapshot] = deque(maxlen=1)

    def attach(self, schedule: Schedule, start: Model) -> Schedule:
        if self._start is not None:  # the first run is over, and may have been resumed at its end
            self.first_history = self._start.history
        if (ended := self.snapshot()) is not None:  # or it added rounds here
            # Hold the model rather than the closure that builds it, which keeps the rows alive.
            self._model_so_far, self.first_history = lambda: ended.model, ended.model.history
        self._start = start
        self._record(RunStarted(start.n_rounds, None if schedule.patience else schedule.n_rounds))
        checkpoint = None if self.comm.rank else self._keep_checkpoint
        return replace(schedule, observer=self, checkpoint=checkpoint)

    def before_round(self) -> None:
        self.comm.check()
        if not self.n_rounds:
            self._traffic_before_rounds = self.comm.n_exchanges, self.comm.n_bytes_sent

    def note(self, record: dict[str, float]) -> None:
        self.n_rounds += 1
        self._record(record)

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        self._model_so_far = model_so_far
        return False

    def snapshot(self) -> Snapshot | None:
        if self._model_so_far is None:
            return None
        return Snapshot(self._model_so_far(), self.first_history)

    def traffic(self) -> dict[str, int]:
        """What this worker sent before the first round, and since."""
        n_exchanges, n_bytes = self._traffic_before_rounds
        return {
            "exchanges_before": n_exchanges,
            "bytes_before": n_bytes,
            "exchanges": self.comm.n_exchanges - n_exchanges,
            "bytes": self.comm.n_bytes_sent - n_bytes,
            "rounds": self.n_rounds,
        }

    def forget_rows(self) -> None:
        self._model_so_far = None

    def take_update(self) -> ProgressUpdate:
        events = [self._events.popleft() for _ in range(len(self._events))]
        return ProgressUpdate(events, self._checkpoints.pop() if self._checkpoints else None)

    def _record(self, event: RunStarted | dict[str, float]) -> None:
        if not self.comm.rank:
            self._events.append(event)

    def _keep_checkpoint(self, model: Model) -> None:
        self._checkpoints.append(Snapshot(model, self.first_history))
