"""From a first guess to the configuration that is fitted, with its learning rate and patience."""

import math
from collections.abc import Collection
from dataclasses import replace

from stagewise.training import large_tables, search
from stagewise.training.configuration import Configuration
from stagewise.training.problem import Problem
from stagewise.training.related_rows import choose_use_of_time
from stagewise.training.runs import MOST_ROUNDS

# For large tables.
_TRIAL_ROUNDS, _TRIAL_VALIDATION_FRACTION, _STRONG_PENALTY = 150, 0.15, 100.0
_MOST_LEAVES = 256  # past this, rows outside the sample take much longer to reach their leaves
_ROUNDS_TO_AIM_FOR, _HIGHEST_RATE, _LEAST_PATIENCE = 250, 0.2, 50


def tune(
    problem: Problem,
    first: Configuration,
    tunable: Collection[str],
    n_rounds: int | None,
    stops_early: bool,
    verbose: int | None,
) -> tuple[Configuration, int]:
    """The best configuration, and about how many rounds it needs."""
    is_large = large_tables.is_large(problem)
    trials = _run_trials(problem, first, tunable, verbose)
    config, growth = trials.best, problem.training.n_rows / trials.problem.training.n_rows
    budget = trials.step_budget * math.sqrt(growth)  # more rows bear more rounds
    if is_large:
        config = _for_all_rows(config, first, "max_leaf_nodes" in tunable)
    if "learning_rate" in tunable:
        rate = search.learning_rate_for(budget, n_rounds, stops_early)
        if is_large and not n_rounds:
            rate = max(rate, min(search.fitted_rate(budget, _ROUNDS_TO_AIM_FOR), _HIGHEST_RATE))
        if problem.deadline < math.inf and not n_rounds:
            rate = max(rate, search.fitted_rate(trials.rate_to_end_in_time() * growth, 1))
        config = replace(config, learning_rate=rate)
    if "n_iter_no_change" in tunable:
        patience = max(search.patience_for(config.learning_rate), _LEAST_PATIENCE * is_large)
        config = replace(config, n_iter_no_change=patience)
    return config, min(max(round(budget / config.learning_rate), 1), MOST_ROUNDS)


def _run_trials(
    problem: Problem, config: Configuration, tunable: Collection[str], verbose: int | None
) -> search.Search:
    schedule, is_large = search.trial_schedule(problem, verbose), large_tables.is_large(problem)
    if is_large:
        problem, schedule = (
            large_tables.subsample(problem),
            replace(schedule, n_rounds=_TRIAL_ROUNDS),
        )
        config = replace(config, validation_fraction=_TRIAL_VALIDATION_FRACTION)
        if config.sampling == "gradient":
            config = replace(config, subsample=1.0)
    if problem.identifiers and problem.training.groups_are_times:
        config = choose_use_of_time(problem, config, tunable, schedule)
    trials = search.Search(problem, config, tunable, schedule)
    if is_large and trials.attempt(max_features_per_path=3):
        _try_smoother_trees(trials)
    trials.run()
    return trials


def _try_smoother_trees(trials: search.Search) -> None:
    """Where few features interact, the noise in the leaves is what limits the model."""
    trials.attempt(0.0, l2_regularization=_STRONG_PENALTY)
    trials.attempt(0.0, max_features_per_path=2)
    # A subsample favours small trees more than all the rows would, so they are only halved.
    trials.attempt(0.0, max_leaf_nodes=max((trials.best.max_leaf_nodes or 0) // 2, 4))
    trials.tunable = set(trials.tunable) - {"max_leaf_nodes"}


def _for_all_rows(best: Configuration, first: Configuration, may_grow: bool) -> Configuration:
    """Undo what was changed for the trials alone. Trees that had to be large may be larger."""
    leaves = best.max_leaf_nodes
    if may_grow and leaves and leaves > _MOST_LEAVES // 4:
        leaves = _MOST_LEAVES
    best = replace(best, max_leaf_nodes=leaves, subsample=first.subsample)
    return replace(best, validation_fraction=first.validation_fraction)
