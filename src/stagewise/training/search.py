"""Choosing among a few recipes by quick, coarse fits, one change at a time."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.features.category_statistics import columns_to_encode
from stagewise.training.configuration import (
    CALENDAR,
    COMPONENTS,
    PAIRS,
    SMALL_TABLE,
    USUAL_DISTANCE,
    Configuration,
    rate_for,
)
from stagewise.training.preparation import Staging
from stagewise.training.rounds import Schedule, fit_model

_RATE, _PATIENCE, _MOST_ROUNDS, _TOLERANCE = 0.3, 8, 400, 2e-3
_ENOUGH_VALIDATION_ROWS = 3_000
_HANDICAP, _AVERAGING_GAIN = 0.3, 1.0  # shares of the loss, times the root of the validation rows
_COARSE_BINS = 127
_ROUNDS_TO_AIM_FOR, _LOWEST_RATE, _HIGHEST_RATE = 250, 0.05, 0.12


class Auditions:
    """Holds the best recipe so far. Only the settings named in `is_open` may change."""

    def __init__(
        self,
        staging: Staging,
        config: Configuration,
        is_open: Collection[str],
        judged_by: tuple[list[np.ndarray | None], int],
        verbose: int | None,
    ) -> None:
        self.staging, self.best, self.is_open = staging, config, is_open
        self.schedule = Schedule(_MOST_ROUNDS, _PATIENCE, verbose, tolerance=_TOLERANCE)
        self.held_out, self.n_rows = judged_by
        self.loss, self.n_rounds = self._try(config)

    def challenge(self, handicap: float = _HANDICAP, **changes: Any) -> bool:
        """Adopt the changes if they win by more than chance would, and say whether they did."""
        if not changes.keys() <= set(self.is_open):
            return False
        config = replace(self.best, **changes)
        loss, n_rounds = self._try(config)
        wins = loss < self.loss - abs(self.loss) * handicap / math.sqrt(self.n_rows)
        if wins:
            self.best, self.loss, self.n_rounds = config, loss, n_rounds
        return wins

    def _try(self, config: Configuration) -> tuple[float, int]:
        config = replace(config, learning_rate=_RATE)
        # On a small table, a tree's cost is mostly its bins.
        if self.staging.training.shard.n_rows < SMALL_TABLE:
            config = replace(config, max_bins=min(config.max_bins, _COARSE_BINS))
        start = self.staging.blank_model(config)
        model = fit_model(
            self.staging.algorithm(config, start, self.held_out), start, self.schedule
        )
        return model.history["validation_loss"][model.n_rounds - 1], model.n_rounds


def _rows_to_judge_by(
    staging: Staging, config: Configuration
) -> tuple[list[np.ndarray | None], int]:
    """As few folds as hold enough validation rows, and how many that is."""
    if staging.validation is not None:
        return [None], staging.validation.shard.n_rows
    folds: list[np.ndarray | None] = []
    n_rows = 0
    for rows in staging.held_out(config, stops=True):
        if n_rows < _ENOUGH_VALIDATION_ROWS and (n_held := staging.count_held(rows)):
            folds.append(rows)
            n_rows += n_held
    return folds, n_rows


def choose_configuration(
    staging: Staging, config: Configuration, is_open: Collection[str], verbose: int | None
) -> tuple[Configuration, float]:
    """The best recipe, and its best learning rate times rounds."""
    held_out, n_judged = _rows_to_judge_by(staging, config)
    if not n_judged:
        return config, USUAL_DISTANCE
    auditions = Auditions(staging, config, is_open, (held_out, n_judged), verbose)
    n_rows = staging.training.shard.n_rows
    counts = staging.training.schema.category_counts
    if len(columns_to_encode(counts)):
        auditions.challenge(derived_features=(CALENDAR,))
    # Whatever makes the members differ gains from their average, which no single member's loss
    # shows. On a small table that matters enough to tilt each choice.
    tilt = _AVERAGING_GAIN if config.n_models > 1 and n_rows < SMALL_TABLE else 0.0

    leaves = config.max_leaf_nodes or 0
    may_grow = leaves <= 64 and n_rows > 4 * leaves * config.min_samples_leaf
    if not (may_grow and auditions.challenge(max_leaf_nodes=4 * leaves)):
        while leaves >= 10 and auditions.challenge(
            _HANDICAP + tilt, max_leaf_nodes=max(leaves // 3, 4)
        ):
            leaves //= 3

    if auditions.challenge(_HANDICAP + tilt, rows_per_threshold=None):
        auditions.challenge(_HANDICAP + tilt, max_features=1.0)

    if np.count_nonzero(counts == 0) > 1:
        kinds = *auditions.best.derived_features, COMPONENTS if n_rows < SMALL_TABLE else PAIRS
        auditions.challenge(_HANDICAP - 2 * tilt, derived_features=kinds)

    return auditions.best, _RATE * auditions.n_rounds


def with_schedule(
    config: Configuration,
    is_open: Collection[str],
    distance: float,
    n_rounds: int | None,
    stops: bool,
) -> Configuration:
    """With a learning rate that covers `distance`, within `n_rounds` if those are given."""
    if "learning_rate" in is_open:
        rate = round(min(max(distance / _ROUNDS_TO_AIM_FOR, _LOWEST_RATE), _HIGHEST_RATE), 3)
        if n_rounds:
            rate = max(rate_for(distance, n_rounds), rate if stops else 0)
        config = replace(config, learning_rate=rate)
    if "n_iter_no_change" not in is_open:
        return config
    return replace(config, n_iter_no_change=min(max(round(2 / config.learning_rate), 20), 200))
