"""Runs of rounds with one configuration: to find how many there should be, and to fit them."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from stagewise.model.fitted import Model
from stagewise.training.configuration import Configuration
from stagewise.training.large_tables import can_spare
from stagewise.training.problem import Problem
from stagewise.training.rounds import REFIT_ROUNDS, ScheduleFor, fit_model
from stagewise.training.warm_start import inherited_part

PLAIN_ROUNDS, MOST_ROUNDS = 100, 5_000
_MOST_LEAF_VALUES = 2**27


@dataclass(frozen=True)
class Runs:
    problem: Problem
    config: Configuration
    schedule_for: ScheduleFor
    tolerance: float

    @property
    def needs_refit(self) -> bool:
        """Whether early stopping leaves some rows out of the whole model."""
        return self.problem.validation is None and not self.problem.has_folds(self.config)

    def blank_like(self, model: Model) -> Model:
        return replace(self.problem.blank_model(self.config), rows_checksum=model.rows_checksum)

    def has_validation_rows(self) -> bool:
        held_out = self.problem.held_out(self.config, stops_early=True)
        return all(map(self.problem.count_validation_rows, held_out))

    def run(self, start: Model, n_rounds: int, stops_early: bool, **chosen: Any) -> Model:
        problem, config = self.problem, self.config
        held_out = problem.held_out(config, stops_early)
        stops_early = stops_early and all(map(problem.count_validation_rows, held_out))
        patience = config.n_iter_no_change if stops_early else None
        schedule = self.schedule_for(start, n_rounds, patience)
        # To repeat the model from its chosen parameters, the same rows must be left out, or none.
        chosen["early_stopping"] = stops_early and self.needs_refit
        start = replace(start, chosen=asdict(config) | chosen)
        algorithm = problem.algorithm(config, start, held_out, is_scored=True)
        return fit_model(algorithm, start, replace(schedule, tolerance=self.tolerance))

    def find_rounds(self, start: Model, most: int | None) -> Model:
        """Stop early; then, if need be and there is time, fit again on all the rows."""
        if refit_rounds := start.chosen.get(REFIT_ROUNDS):  # a warm start that had got that far
            return self.run(start, refit_rounds, False, refit_rounds=refit_rounds)
        started = time.monotonic()
        model = self.stop_early(start, most)
        now = time.monotonic()
        has_time = now + (now - started) < self.problem.deadline
        if not (self.needs_refit and has_time):
            return model
        held_out = self.problem.held_out(self.config, stops_early=True)[0]
        return model if can_spare(self.problem, held_out) else self.refit(model)

    def stop_early(self, start: Model, most: int | None) -> Model:
        most = most or max(start.n_inherited + _most_rounds(self.config, start), start.n_rounds)
        return self.run(start, most, True)

    def refit(self, model: Model) -> Model:
        start = inherited_part(model) if model.n_inherited else self.blank_like(model)
        start = replace(start, held_out=model.held_out)
        refit = self.run(start, model.n_rounds, False, refit_rounds=model.n_rounds)
        return replace(refit, history=model.history)


def _most_rounds(config: Configuration, start: Model) -> int:
    """Fewer when many classes would make the model too large to hold."""
    n_outputs = 1 if start.classes is None else len(start.classes)
    values_per_round = 2 * (config.max_leaf_nodes or 128) * n_outputs * config.n_models
    return min(max(_MOST_LEAF_VALUES // values_per_round, PLAIN_ROUNDS), MOST_ROUNDS)
