"""Choosing a configuration by quick, coarse trial fits, one change at a time."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from stagewise.features.category_statistics import columns_to_encode
from stagewise.features.derivation import CALENDAR, COMPONENTS, PAIRS
from stagewise.features.generated import LARGE_TABLE
from stagewise.training.configuration import Configuration
from stagewise.training.first_guess import SMALL_TABLE
from stagewise.training.large_tables import is_large, sample_fraction
from stagewise.training.problem import HeldOut, Problem
from stagewise.training.rounds import Schedule
from stagewise.training.trials import Trial, Trials

# A fit's step budget is its learning rate times its rounds. The best varies little with the rate.
USUAL_STEP_BUDGET = 10.0
_RATE, _PATIENCE, _MOST_ROUNDS, _TOLERANCE = 0.3, 8, 400, 2e-3
_ENOUGH_VALIDATION_ROWS = 3_000
_MARGIN, _AVERAGING_GAIN = 0.3, 1.0  # fractions of the loss, times the root of the validation rows
_GAIN_FOR_MORE_COLUMNS = 0.01  # of the loss; less does not repay their time on a large table
_COARSE_BINS = 127
# Where features interact only in pairs, such trees waste fewer rows. They learn more slowly.
_PAIRWISE: dict[str, Any] = {
    "max_features_per_path": 2,
    "max_leaf_nodes": 20,
    "l2_regularization": 200.0,
}
_PAIRWISE_RATE, _GAIN_FOR_PAIRWISE = 0.5, 0.002  # free trees gain more from a lower rate
_GAIN_FOR_TIME = 0.25  # of the loss; more than splits on time gain by interpolating
_TIME_FOR_TRIALS, _TIME_TO_SPARE = 0.35, 1.5
_ROUNDS_TO_AIM_FOR, LOWEST_RATE, _HIGHEST_RATE, _HIGHEST_FITTED_RATE = 250, 0.05, 0.12, 0.5


class Search:
    """Holds the best configuration so far. Only the `tunable` parameters may change."""

    def __init__(
        self, problem: Problem, config: Configuration, tunable: Collection[str], schedule: Schedule
    ) -> None:
        self.problem, self.best, self.tunable, self.schedule = problem, config, tunable, schedule
        self.held_out, self.n_rows = _trial_folds(problem, config)
        self._trials = Trials(problem, self.held_out, schedule)
        self._feature_kinds: list[tuple[str, ...]] | None = None
        self._wanted: list[Configuration] | None = None  # trials that `run` is about to make

    @property
    def rate(self) -> float:
        """The learning rate of the best configuration's trial."""
        return self._coarse(self.best).learning_rate

    @property
    def step_budget(self) -> float:
        return self.rate * self._trial(self.best).n_rounds if self.n_rows else USUAL_STEP_BUDGET

    @property
    def is_unfinished(self) -> bool:
        """Whether the best trial was still learning when its rounds ran out."""
        return self.step_budget > 0.9 * self.rate * self.schedule.n_rounds

    def run(self) -> None:
        """Make all the attempts, with the same outcome however many trials run at once.

        Most changes are refused. So each pass takes the trials that it lacks to be refusals, and
        the first few of them are then run side by side, until a pass lacks none.
        """
        first = self.best
        while True:
            self.best, self._wanted = first, []
            self._attempt_all()
            wanted, self._wanted = self._wanted, None
            if not wanted:
                return
            self._trials.run(wanted, *self._work_ahead())

    def _attempt_all(self) -> None:
        n_rows, counts = self.problem.training.n_rows, self.problem.training.schema.category_counts
        if self.best.excluded_features:
            # Memorising an id cannot flatter new groups, but a held-out period has neighbours.
            fraction = _GAIN_FOR_TIME if self.problem.training.groups_are_times else 0.0
            self.attempt(fraction * math.sqrt(self.n_rows), excluded_features=())
        if len(columns_to_encode(counts)):
            self.attempt(derived_features=(CALENDAR,))
        # Whatever makes the boosters differ gains from their average, which no single booster's
        # loss shows. On a small table that matters enough to bias each choice.
        bias = _AVERAGING_GAIN if self.best.n_models > 1 and n_rows < SMALL_TABLE else 0.0

        margin = _MARGIN + _GAIN_FOR_PAIRWISE * math.sqrt(self.n_rows)
        if not (is_large(self.problem) and self.attempt(margin, **_PAIRWISE)):
            self._attempt_tree_sizes(_MARGIN + bias)

        if self.attempt(_MARGIN + bias, rows_per_threshold=None):
            self.attempt(_MARGIN + bias, max_features=1.0)

        # Screening features takes time, so it waits for its turn, unless there are idle threads.
        is_due = self._feature_kinds is not None or (not self._wanted and self._has_time())
        if self._may_change("derived_features") and is_due:
            for kinds in self._screen_features():
                margin = _MARGIN - 2 * bias if COMPONENTS in kinds else _MARGIN
                if n_rows > LARGE_TABLE and PAIRS not in kinds:
                    margin = max(margin, _GAIN_FOR_MORE_COLUMNS * math.sqrt(self.n_rows))
                self.attempt(margin, derived_features=(*self.best.derived_features, *kinds))

    def _attempt_tree_sizes(self, margin_to_shrink: float) -> None:
        leaves, n_rows = self.best.max_leaf_nodes or 0, self.problem.training.n_rows
        may_grow = leaves <= 64 and n_rows > 4 * leaves * self.best.min_samples_leaf
        if may_grow and self.attempt(max_leaf_nodes=4 * leaves):
            return
        while leaves >= 10 and self.attempt(margin_to_shrink, max_leaf_nodes=max(leaves // 3, 4)):
            leaves //= 3

    def attempt(self, margin: float = _MARGIN, **changes: Any) -> bool:
        """Adopt the changes if they lower the loss beyond chance, and return whether they did."""
        if not self._may_change(*changes):
            return False
        config = replace(self.best, **changes)
        both = map(self._coarse, (self.best, config))
        if missing := [each for each in both if each not in self._trials]:
            if not self._has_time():
                return False
            if self._wanted is not None:
                self._wanted += [each for each in missing if each not in self._wanted]
                return False
        best, loss = self._trial(self.best).loss, self._trial(config).loss
        is_better = loss < best - abs(best) * margin / math.sqrt(self.n_rows)
        if is_better:
            self.best = config
        return is_better

    def rate_to_end_in_time(self) -> float:
        """The lowest learning rate at which the fit could spend its step budget by the deadline."""
        seconds = self._trial(self.best).seconds_per_round if self.n_rows else 0.0
        budget = self.step_budget if self._has_time() else max(self.step_budget, USUAL_STEP_BUDGET)
        # A lone booster is fitted twice.
        seconds *= max(self.best.n_models, 2) * _TIME_TO_SPARE
        n_rounds = (self.problem.deadline - time.monotonic()) / seconds if seconds else math.inf
        return fitted_rate(budget, max(n_rounds, 1))

    def _may_change(self, *names: str) -> bool:
        return self.n_rows > 0 and set(names) <= set(self.tunable)

    def _has_time(self) -> bool:
        return time.monotonic() < self.schedule.deadline

    def _screen_features(self) -> list[tuple[str, ...]]:
        if self._feature_kinds is None:
            is_small = self.problem.training.n_rows < SMALL_TABLE
            self._feature_kinds = self.problem.features.worth_trying(is_small)
        return self._feature_kinds

    def _work_ahead(self) -> list[Callable[[], Any]]:
        is_needed = self._feature_kinds is None and self._may_change("derived_features")
        return [self._screen_features] * is_needed

    def _trial(self, config: Configuration) -> Trial:
        return self._trials.result(self._coarse(config))

    def _coarse(self, config: Configuration) -> Configuration:
        is_pairwise = config.max_features_per_path == 2
        config = replace(config, learning_rate=_PAIRWISE_RATE if is_pairwise else _RATE)
        if config.sampling == "gradient" and "subsample" in self.tunable:
            fraction = sample_fraction(self.problem.training.n_rows, config.max_leaf_nodes)
            config = replace(config, subsample=fraction)
        if self.problem.training.n_rows < SMALL_TABLE:  # a tree's cost is then mostly its bins
            config = replace(config, max_bins=min(config.max_bins, _COARSE_BINS))
        return config


def trial_schedule(problem: Problem, verbose: int | None) -> Schedule:
    """Under a time limit, most of the time is kept for the fit itself."""
    deadline = time.monotonic() + _TIME_FOR_TRIALS * (problem.deadline - time.monotonic())
    return Schedule(_MOST_ROUNDS, _PATIENCE, verbose, tolerance=_TOLERANCE, deadline=deadline)


def _trial_folds(problem: Problem, config: Configuration) -> tuple[HeldOut, int]:
    """As few folds as hold enough validation rows, and how many rows that is."""
    if problem.validation is not None:
        return [None], problem.validation.n_rows
    folds, n_rows = [], 0
    for rows in problem.held_out(config, stops_early=True):
        if n_rows < _ENOUGH_VALIDATION_ROWS and (count := problem.count_validation_rows(rows)):
            folds.append(rows)
            n_rows += count
    return folds, n_rows


def fitted_rate(step_budget: float, n_rounds: float) -> float:
    return float(f"{min(step_budget / n_rounds, _HIGHEST_FITTED_RATE):.2g}")


def learning_rate_for(step_budget: float, n_rounds: int | None, stops_early: bool) -> float:
    """A rate that spends the budget within `n_rounds`, if those are given."""
    rate = round(min(max(step_budget / _ROUNDS_TO_AIM_FOR, LOWEST_RATE), _HIGHEST_RATE), 3)
    if n_rounds is None:
        return rate
    return max(fitted_rate(step_budget, n_rounds), rate if stops_early else 0)


def patience_for(learning_rate: float) -> int:
    return min(max(round(2 / learning_rate), 20), 200)
