"""Running an algorithm's rounds, with early stopping, checkpoints and a progress bar."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stagewise.algorithms.loop import Algorithm, EarlyStopping, Stage, boost
from stagewise.model.fitted import Model
from stagewise.model.trees import Tree, assemble, take_apart
from stagewise.training.held_out import WithHeldOutScores
from stagewise.training.progress import progress_bar

REFIT_ROUNDS = "refit_rounds"  # in `Model.chosen`, once validation has found the rounds


class Observer:
    """Follows the rounds. This one does nothing."""

    has_stopped = False  # whether it has ended any run

    def before_run(self, n_rounds_done: int) -> None:
        pass

    def before_round(self) -> None:
        pass

    def note(self, record: dict[str, float]) -> None:
        """Take a round's entries in the history."""

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        """Whether to end the fit."""
        return False


@dataclass(frozen=True)
class Schedule:
    n_rounds: int
    patience: int | None  # None runs all the rounds
    verbose: int | None = 0
    checkpoint: Callable[[Model], None] | None = None
    checkpoint_seconds: float = 60.0
    tolerance: float = 0.0
    observer: Observer = field(default_factory=Observer)
    deadline: float = math.inf  # by `time.monotonic`; the round that passes it is the last


# From the model to continue, the number of rounds and the patience.
ScheduleFor = Callable[[Model, int, int | None], Schedule]


def fit_model(algorithm: Algorithm, start: Model, schedule: Schedule) -> Model:
    """Add rounds to `start`, which has the schema, the seed and perhaps a forest to continue."""
    stages = _stages_of(start)
    form = algorithm.form
    baseline = start.forest.baseline if stages else form.baseline
    earlier = start.forest.trees_per_round, start.link, start.link_scale, start.aggregation
    if stages and (form.trees_per_round, form.link, form.link_scale, form.aggregation) != earlier:
        raise ValueError("warm_start cannot continue a model of another loss or algorithm.")

    def model_after(n_rounds: int) -> Model:
        learners = [learner for stage in stages[:n_rounds] for learner in stage.learners]
        trees = [learner for learner in learners if isinstance(learner, Tree)]
        names = stages[-1].record if stages else ()
        return replace(
            start,
            forest=assemble(trees, baseline, form.trees_per_round),
            external=() if trees else tuple(learners),
            link=form.link,
            aggregation=form.aggregation,
            link_scale=form.link_scale,
            history={n: np.array([s.record.get(n, np.nan) for s in stages]) for n in names},
        )

    def model_so_far() -> Model:
        return model_after(len(stages))

    stopping = EarlyStopping(schedule.patience, schedule.tolerance) if schedule.patience else None
    if stopping:
        for stage in stages:
            stopping.observe(stage)
    algorithm.start(model_so_far())
    schedule.observer.before_run(len(stages))
    keeper, kept_round = algorithm if isinstance(algorithm, WithHeldOutScores) else None, -1
    saved_at = time.monotonic()
    total = None if stopping else schedule.n_rounds
    with progress_bar(schedule.verbose, len(stages), total) as show:

        def after_round() -> bool:
            nonlocal saved_at, kept_round
            if keeper and stopping and stopping.best_round == len(stages):
                keeper.keep()
                kept_round = len(stages)
            show(stages[-1].record)
            schedule.observer.note(stages[-1].record)
            if schedule.checkpoint and time.monotonic() - saved_at >= schedule.checkpoint_seconds:
                schedule.checkpoint(model_so_far())
                saved_at = time.monotonic()
            is_ended = schedule.observer.after_round(model_so_far)
            return is_ended or time.monotonic() >= schedule.deadline

        hooks = schedule.observer.before_round, after_round
        boost(algorithm, stages, schedule.n_rounds, start.seed, stopping, *hooks)
    model = model_after(stopping.best_round if stopping else len(stages))
    if keeper is None:
        return model
    if kept_round != model.n_rounds:
        if model.n_rounds < len(stages):  # the best round came before a warm start
            keeper.start(model)
        keeper.keep()
    return replace(model, held_out=keeper.collect())


def _stages_of(model: Model) -> list[Stage]:
    learners, per_round = model.external or take_apart(model.forest), model.forest.trees_per_round
    return [
        Stage(
            learners[number * per_round : (number + 1) * per_round],
            {name: float(values[number]) for name, values in model.history.items()},
        )
        for number in range(model.n_rounds)
    ]
