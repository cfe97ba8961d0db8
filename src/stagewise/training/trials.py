"""A search's trial fits. Each is made once, and several run side by side if threads are idle."""

import math
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stagewise.model.fitted import Model
from stagewise.training.configuration import Configuration
from stagewise.training.problem import HeldOut, Problem
from stagewise.training.rounds import Observer, Schedule, fit_model


class Trial(NamedTuple):
    loss: float
    n_rounds: int
    seconds_per_round: float  # of one booster


class _Cancellation(Observer):
    is_cancelled = False

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        return self.is_cancelled


class Trials:
    def __init__(self, problem: Problem, held_out: HeldOut, schedule: Schedule) -> None:
        self._problem, self._held_out, self._schedule = problem, held_out, schedule
        # A list, since a configuration may hold a user's lists, which cannot be hashed.
        self._outcomes: list[tuple[Configuration, Trial | Exception]] = []
        self._n_at_once = 1
        # Under a time limit, a trial's time must tell how long the fit's rounds will take.
        if held_out and problem.is_thread_safe and problem.deadline == math.inf:
            n_boosters = problem.backend.n_boosters_to_fill(problem.training)
            self._n_at_once = max(n_boosters // len(held_out), 1)

    def __contains__(self, config: Configuration) -> bool:
        return any(config == tried for tried, _ in self._outcomes)

    def result(self, config: Configuration) -> Trial:
        if config not in self:
            self.run([config])
        outcome = next(outcome for tried, outcome in self._outcomes if tried == config)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def run(self, configs: Sequence[Configuration], *other_work: Callable[[], Any]) -> None:
        """Run the first trial, and beside it the next ones and the other work, if there is room.

        The error of a trial that ran ahead of its turn is raised only if its result is asked for.
        """
        cancellation, calls = _Cancellation(), []
        schedule = replace(self._schedule, observer=cancellation)
        # One at a time, because the problem's derived features are not safe to share.
        for config in configs[: self._n_at_once]:
            try:
                calls.append(self._prepare(config, schedule, cancellation))
            except Exception as error:
                self._outcomes.append((config, error))
            schedule = replace(schedule, verbose=0)
        try:
            self._problem.backend.map(operator.call, [*calls, *other_work * (self._n_at_once > 1)])
        finally:
            cancellation.is_cancelled = True
        self.result(configs[0])

    def _prepare(
        self, config: Configuration, schedule: Schedule, cancellation: _Cancellation
    ) -> Callable[[], None]:
        start = self._problem.blank_model(config)
        algorithm = self._problem.algorithm(config, start, self._held_out)

        def fit() -> None:
            started = time.monotonic()
            try:
                model = fit_model(algorithm, start, schedule)
            except Exception as error:
                self._outcomes.append((config, error))
                return
            except KeyboardInterrupt:
                cancellation.is_cancelled = True
                raise
            losses = model.history["validation_loss"]
            seconds = (time.monotonic() - started) / len(losses) / len(self._held_out)
            trial = Trial(losses[model.n_rounds - 1], model.n_rounds, seconds)
            self._outcomes.append((config, trial))

        return fit
