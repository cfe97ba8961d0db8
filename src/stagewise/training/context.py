"""What an estimator hands to the function that trains it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from stagewise.backends.protocol import Backend
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.training.rounds import ScheduleFor


@dataclass(frozen=True)
class FitContext:
    start: Model  # has rounds on a warm start
    training: TrainingSet
    validation: TrainingSet | None
    backend: Backend
    schedule_for: ScheduleFor
    warn: Callable[[Warning], None]  # a worker collects its warnings for the client
    input_form: tuple[tuple[int, ...], bool]  # see `InputFormat`
    deadline: float = math.inf  # by `time.monotonic`
