"""Validating by entity or by time, and letting that decide what trees may split on."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from stagewise.algorithms.losses import RANKING
from stagewise.backends.protocol import Array
from stagewise.training.configuration import Configuration
from stagewise.training.first_guess import can_validate
from stagewise.training.problem import Problem
from stagewise.training.rounds import Schedule
from stagewise.training.search import Search
from stagewise.training.structure import choose_key_columns, find_identifiers, with_structure
from stagewise.training.trend import has_newton_steps

# The gain, as a fraction of the loss, that one period's trial must show. Log loss moves less.
_TIME_MARGIN, _TIME_MARGIN_FOR_CLASSES = 0.06, 0.015
_CHANCE_MARGIN = 0.6  # as `Search.attempt` takes it; it matters on a small table
_LATEST_FRACTION = 0.2


def with_related_rows(
    problem: Problem, copies: Array | None, fixed: dict[str, Any], may_detect: bool
) -> tuple[Problem, dict[str, Any]]:
    """Give the rows their groups or times. Also return the parameters that say what was found."""
    training, backend = problem.training, problem.backend
    columns = choose_key_columns(training, backend, fixed, may_detect and not problem.validation)
    chosen: dict[str, Any] = {name: problem.key_of(at) for name, at in columns.items()}

    has_identifiers = (columns or training.groups is not None) and problem.loss.loss != RANKING
    training = training if copies is None else replace(training, groups=copies)
    training = with_structure(training, backend, **columns)
    identifiers = set(columns.values())
    if has_identifiers:
        identifiers.update(find_identifiers(training, backend))

    # An id or a time must not come back inside a projection. An id that is text keeps its words.
    excluded = set(problem.positions(fixed.get("excluded_features", ()), "excluded_features"))
    numeric = {at for at in identifiers if not training.schema.category_counts[at]}
    constraints = replace(problem.constraints, excluded=frozenset(excluded - identifiers | numeric))
    problem = replace(problem, training=training, constraints=constraints)
    if may_detect and can_validate(problem):  # or nothing could let them back in
        chosen["excluded_features"] = tuple(map(problem.key_of, sorted(identifiers)))
    return replace(problem, identifiers=tuple(sorted(identifiers))), chosen


def choose_use_of_time(
    problem: Problem, config: Configuration, tunable: Collection[str], schedule: Schedule
) -> Configuration:
    """Whether trees split on time, and follow a trend. `config` starts with neither.

    A held-out period has neighbours on both sides, which flatters splits on time. So these trials
    hold out the latest rows.
    """
    forward = replace(config, n_models=1, validation_fraction=_LATEST_FRACTION)
    trials = Search(problem, forward, tunable, schedule)
    fraction = _TIME_MARGIN if problem.training.classes is None else _TIME_MARGIN_FOR_CLASSES
    margin = fraction * math.sqrt(trials.n_rows) + _CHANCE_MARGIN
    changes: dict[str, Any] = {"excluded_features": ()} if "excluded_features" in tunable else {}
    if changes and trials.attempt(margin, **changes):
        margin /= 3
    if (column := _trend_candidate(problem, replace(config, **changes))) is not None:
        trials.attempt(margin, **changes, trend_column=problem.key_of(column))
    best = trials.best
    return replace(config, excluded_features=best.excluded_features, trend_column=best.trend_column)


def _trend_candidate(problem: Problem, config: Configuration) -> int | None:
    """A column that follows time, a date if there is one."""
    schema = problem.training.schema
    excluded = problem.positions(config.excluded_features, "excluded_features")
    columns = [at for at in problem.identifiers if at not in excluded]
    columns = [at for at in columns if not schema.category_counts[at]]
    if not has_newton_steps(problem.loss.make(problem.backend.dataset(problem.training))):
        return None
    return max(columns, key=lambda at: schema.column(at).kind == "datetime", default=None)
