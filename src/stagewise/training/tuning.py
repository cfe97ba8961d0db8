"""From a first guess to the configuration that is fitted, with its learning rate and patience."""

import math
from collections.abc import Collection
from dataclasses import replace

from stagewise.training import large_tables, search
from stagewise.training.configuration import Configuration
from stagewise.training.problem import Problem
from stagewise.training.related_rows import choose_use_of_time
from stagewise.training.rounds import Schedule
from stagewise.training.runs import MOST_ROUNDS

# For large tables.
_TRIAL_ROUNDS, _TRIAL_ROUNDS_FOR_CLASSES = 180, 70
_TRIAL_PATIENCE, _TRIAL_TOLERANCE = 12, 5e-4
_MOST_LEAVES = 256  # past this, rows outside the sample take much longer to reach their leaves
_ROUNDS_TO_AIM_FOR, _LEAST_PATIENCE = 400, 60
_HIGHEST_RATE_OVER_TRIALS = 2 / 3


def tune(
    problem: Problem,
    first: Configuration,
    tunable: Collection[str],
    n_rounds: int | None,
    stops_early: bool,
    verbose: int | None,
) -> tuple[Configuration, int]:
    """The best configuration, and about how many rounds it needs."""
    schedule, is_large = search.trial_schedule(problem, verbose), large_tables.is_large(problem)
    if is_large:
        trials = _search_large_table(problem, first, tunable, schedule)
        config = _for_all_rows(trials, first, problem)
    else:
        trials = _start_search(problem, first, tunable, schedule)
        trials.run()
        config = trials.best
    growth = problem.training.n_rows / trials.problem.training.n_rows
    budget = trials.step_budget * math.sqrt(growth)  # more rows bear more rounds
    if "learning_rate" in tunable:
        rate = search.learning_rate_for(budget, n_rounds, stops_early)
        if is_large and not n_rounds:
            rate = _rate_for_large_table(trials, budget)
        if problem.deadline < math.inf and not n_rounds:
            rate = max(rate, search.fitted_rate(trials.rate_to_end_in_time() * growth, 1))
        config = replace(config, learning_rate=rate)
    if "n_iter_no_change" in tunable:
        patience = max(search.patience_for(config.learning_rate), _LEAST_PATIENCE * is_large)
        config = replace(config, n_iter_no_change=patience)
    return config, min(max(round(budget / config.learning_rate), 1), MOST_ROUNDS)


def _start_search(
    problem: Problem, config: Configuration, tunable: Collection[str], schedule: Schedule
) -> search.Search:
    if problem.identifiers and problem.training.groups_are_times:
        config = choose_use_of_time(problem, config, tunable, schedule)
    return search.Search(problem, config, tunable, schedule)


def _search_large_table(
    problem: Problem, config: Configuration, tunable: Collection[str], schedule: Schedule
) -> search.Search:
    classes = problem.training.classes
    n_rounds = _TRIAL_ROUNDS if classes is None or len(classes) == 2 else _TRIAL_ROUNDS_FOR_CLASSES
    schedule = replace(
        schedule, n_rounds=n_rounds, patience=_TRIAL_PATIENCE, tolerance=_TRIAL_TOLERANCE
    )
    config = replace(config, validation_fraction=Configuration.validation_fraction)
    trials = _start_search(large_tables.subsample(problem), config, tunable, schedule)
    trials.run()
    return trials


def _for_all_rows(trials: search.Search, first: Configuration, problem: Problem) -> Configuration:
    """Scale the trials' choice up to all the rows."""
    config, tunable, n_rows = trials.best, trials.tunable, problem.training.n_rows
    leaves, fraction = config.max_leaf_nodes, first.validation_fraction
    has_more_to_learn = trials.is_unfinished or n_rows > trials.problem.training.n_rows
    if leaves and leaves > _MOST_LEAVES // 4:  # such trees gain from every row
        leaves = _MOST_LEAVES if has_more_to_learn and "max_leaf_nodes" in tunable else leaves
        is_few = "validation_fraction" in tunable and fraction <= large_tables.MOST_HELD_OUT
        if is_few and large_tables.is_enough_to_validate(problem, large_tables.LEAST_HELD_OUT):
            fraction = large_tables.LEAST_HELD_OUT
    if config.sampling == "gradient" and "subsample" in tunable:
        # Where the signal outlasts the trials, it shows in a small sample for any size of tree.
        subsample = large_tables.sample_fraction(n_rows, 0 if trials.is_unfinished else leaves)
        config = replace(config, subsample=subsample)
    return replace(config, max_leaf_nodes=leaves, validation_fraction=fraction)


def _rate_for_large_table(trials: search.Search, budget: float) -> float:
    highest = round(_HIGHEST_RATE_OVER_TRIALS * trials.rate, 2)
    rate = max(search.fitted_rate(budget, _ROUNDS_TO_AIM_FOR), search.LOWEST_RATE)
    return highest if trials.is_unfinished else min(rate, highest)
