"""Forward stagewise additive modelling: freeze the model so far, and add one more stage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from stagewise.formulas.draws import derive_key
from stagewise.model.fitted import Model
from stagewise.model.link import Aggregation, Link

VALIDATION_SCORE = "validation_score"  # if a round records it, it stands in for the loss


@dataclass(slots=True)
class Stage:
    learners: Sequence[Any]  # trees or external estimators, with their steps already in them
    record: dict[str, float]  # this round's entries in the history


class ModelForm(NamedTuple):
    """What an algorithm's model is like, apart from its learners."""

    baseline: np.ndarray
    trees_per_round: int
    link: Link
    link_scale: float = 1.0
    aggregation: Aggregation = Aggregation.SUM


class Algorithm(Protocol):
    """Chooses the row statistics, the split criterion, the leaf rule, the step and when to end."""

    form: ModelForm

    def start(self, model: Model) -> None:
        """Compute the rows' scores under the model so far, which may have no rounds."""

    def next_stage(self, key: int) -> Stage | None:
        """Fit one round, with `key` as its seed. None means there is nothing to add."""


@dataclass
class EarlyStopping:
    """Ends a fit once the validation loss has gone `patience` rounds without a new low."""

    patience: int
    tolerance: float = 0.0  # a new low renews the patience only if it is lower by this fraction
    best_loss: float = math.inf
    best_round: int = 0
    n_rounds: int = 0
    first_loss: float = math.nan
    loss_to_beat: float = math.inf
    renewed_in: int = 0

    def observe(self, stage: Stage) -> None:
        self.n_rounds += 1
        loss = stage.record.get("validation_loss", math.nan)
        if VALIDATION_SCORE in stage.record:
            loss = -stage.record[VALIDATION_SCORE]
        # Rounds from before a warm start may have no validation loss; they are all kept.
        if is_first := not self.best_loss < math.inf:
            self.first_loss = loss
        if is_first or loss < self.best_loss:
            self.best_loss, self.best_round = loss, self.n_rounds
        if is_first or loss < self.loss_to_beat:
            # A loss that heads for zero falls by a steady fraction forever, hence the second term.
            scale = abs(loss) + abs(self.first_loss) / 30
            margin = self.tolerance * scale if self.tolerance else 0
            self.loss_to_beat, self.renewed_in = loss - margin, self.n_rounds

    @property
    def is_out_of_patience(self) -> bool:
        return self.n_rounds - self.renewed_in >= self.patience


def boost(
    algorithm: Algorithm,
    stages: list[Stage],
    n_rounds: int,
    seed: int,
    stopping: EarlyStopping | None,
    before_round: Callable[[], None],
    after_round: Callable[[], bool],
) -> None:
    """Append to `stages` until there are `n_rounds`, or `stopping` or `after_round` ends it."""
    while len(stages) < n_rounds and not (stopping and stopping.is_out_of_patience):
        before_round()
        stage = algorithm.next_stage(derive_key(seed, len(stages)))
        if stage is None:
            return
        stages.append(stage)
        if stopping:
            stopping.observe(stage)
        if after_round():
            return
