"""One fit from start to finish: where it starts from, when it ends, and the model it leaves."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stagewise.algorithms.loop import VALIDATION_SCORE, Algorithm, EarlyStopping, Stage, boost
from stagewise.model.fitted import Model
from stagewise.model.link import Aggregation
from stagewise.model.trees import Tree, assemble, take_apart
from stagewise.training.progress import progress_bar

REFIT_ROUNDS = "refit_rounds"  # in `Model.chosen`, once validation has found the rounds


class Observer:
    """Follows the rounds. This one does nothing."""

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


ScheduleFor = Callable[
    [Model, int, int | None], Schedule
]  # from a start, the rounds and the patience


def fit_model(algorithm: Algorithm, start: Model, schedule: Schedule) -> Model:
    """Add rounds to `start`, which has the schema, the seed and perhaps a forest to continue."""
    stages = _stages_of(start)
    baseline = start.forest.baseline if stages else algorithm.baseline
    shape = algorithm.link, algorithm.link_scale, algorithm.trees_per_round
    if stages and shape != (start.link, start.link_scale, start.forest.trees_per_round):
        raise ValueError("warm_start cannot continue a model of another loss or algorithm.")

    def model_after(n_rounds: int) -> Model:
        learners = [learner for stage in stages[:n_rounds] for learner in stage.learners]
        trees = [learner for learner in learners if isinstance(learner, Tree)]
        names = stages[-1].record if stages else ()
        return replace(
            start,
            forest=assemble(trees, baseline, algorithm.trees_per_round),
            external=() if trees else tuple(learners),
            link=algorithm.link,
            aggregation=getattr(algorithm, "aggregation", Aggregation.SUM),
            link_scale=algorithm.link_scale,
            history={n: np.array([s.record.get(n, np.nan) for s in stages]) for n in names},
        )

    def model_so_far() -> Model:
        return model_after(len(stages))

    stopping = EarlyStopping(schedule.patience, schedule.tolerance) if schedule.patience else None
    if stopping:
        for stage in stages:
            stopping.observe(stage)
    algorithm.start(model_so_far().forest)
    saved_at = time.monotonic()
    with progress_bar(
        schedule.verbose, len(stages), None if stopping else schedule.n_rounds
    ) as show:

        def after_round() -> bool:
            nonlocal saved_at
            show(stages[-1].record)
            schedule.observer.note(stages[-1].record)
            if schedule.checkpoint and time.monotonic() - saved_at >= schedule.checkpoint_seconds:
                schedule.checkpoint(model_so_far())
                saved_at = time.monotonic()
            return schedule.observer.after_round(model_so_far)

        hooks = schedule.observer.before_round, after_round
        boost(algorithm, stages, schedule.n_rounds, start.seed, stopping, *hooks)
    return model_after(stopping.best_round if stopping else len(stages))


def moved_to_rows(model: Model, checksum: int, of_targets: int) -> Model:
    """Losses on other rows are no mark to beat, so early stopping must forget them."""
    # Format 1 has a checksum of the targets alone. That will do to resume a checkpoint, but a
    # fit that had stopped early would learn nothing from a new X.
    has_stopped = any(len(values) > model.n_rounds for values in model.history.values())
    is_resumed = model.rows_checksum == of_targets and not has_stopped
    if not model.n_rounds or model.rows_checksum == checksum or is_resumed:
        return replace(model, rows_checksum=checksum)
    history = {
        name: np.full(len(values), np.nan)
        if name in ("validation_loss", VALIDATION_SCORE)
        else values
        for name, values in model.history.items()
    }
    chosen = {name: value for name, value in model.chosen.items() if name != REFIT_ROUNDS}
    return replace(
        model, history=history, chosen=chosen, rows_checksum=checksum, n_inherited=model.n_rounds
    )


def inherited_part(model: Model) -> Model:
    """The model without the rounds that were fitted to the latest rows."""
    forest = model.forest
    trees = take_apart(forest)[: model.n_inherited * forest.trees_per_round]
    return replace(model, forest=assemble(trees, forest.baseline, forest.trees_per_round))


def _stages_of(model: Model) -> list[Stage]:
    learners, per_round = model.external or take_apart(model.forest), model.forest.trees_per_round
    return [
        Stage(
            learners[number * per_round : (number + 1) * per_round],
            {name: float(values[number]) for name, values in model.history.items()},
        )
        for number in range(model.n_rounds)
    ]
