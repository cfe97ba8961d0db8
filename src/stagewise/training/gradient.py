"""One gradient boosting fit: prepare the rows, choose a configuration, and find the rounds."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from stagewise.features.derivation import STATISTICS
from stagewise.features.generated import CROSSES
from stagewise.model.fitted import Model
from stagewise.training import large_tables, search
from stagewise.training.blending import BlendSearch, fit_blend
from stagewise.training.configuration import Configuration
from stagewise.training.duplicates import Copies, find_copies
from stagewise.training.first_guess import can_validate, first_guess, plain_settings
from stagewise.training.form_guess import guess_for_form
from stagewise.training.group_effects import can_add_effects, with_group_effects
from stagewise.training.leaks import find_leaks
from stagewise.training.outliers import clip_targets, clip_validation_targets
from stagewise.training.problem import Problem
from stagewise.training.recalibration import SHIFTS, check_shifts, recalibrated, without_shifts
from stagewise.training.related_rows import with_related_rows
from stagewise.training.rounds import REFIT_ROUNDS, ScheduleFor
from stagewise.training.runs import PLAIN_ROUNDS, Runs
from stagewise.training.structure import KEY_PARAMETERS, find_id_columns
from stagewise.training.tuning import tune

_TOLERANCE, _TOLERANCE_IF_LARGE = 3e-4, 1e-4
_BUILT_INTO_THE_TREES = {"derived_features", "text_features", "n_models"}


@dataclass(frozen=True)
class Request:
    """What the user has set."""

    parameters: dict[str, Any]  # fields of `Configuration`
    n_rounds: int | None
    stops_early: bool

    @classmethod
    def of(cls, given: dict[str, Any], has_validation: bool) -> "Request":
        given = {name: value for name, value in given.items() if name != SHIFTS}
        n_rounds, stops_early = given.pop("n_estimators", None), given.pop("early_stopping", None)
        if stops_early is None:
            stops_early = n_rounds is None or has_validation or "n_iter_no_change" in given
        return cls(given, n_rounds, bool(stops_early))

    @property
    def is_automatic(self) -> bool:
        """With both the rounds and the learning rate set, the plain algorithm runs."""
        return self.n_rounds is None or "learning_rate" not in self.parameters

    @property
    def implied(self) -> dict[str, Any]:
        return {"max_leaf_nodes": None} if self.parameters.get("max_depth") else {}

    def may_sample(self, fixed: dict[str, Any]) -> bool:
        """A sample saves time only if more rounds may make up for it."""
        is_free = self.n_rounds is None and "subsample" not in fixed
        return is_free and fixed.get("sampling") != "uniform"

    @property
    def tunable(self) -> set[str]:
        return {part.name for part in fields(Configuration)} - {*self.parameters, *self.implied}


def fit_gradient_boosting(
    problem: Problem,
    previous: Model,
    given: dict[str, Any],
    schedule_for: ScheduleFor,
    verbose: int | None,
) -> Model:
    """`given` has the parameters that are not "auto". `previous` has trees on a warm start."""
    request = Request.of(given, problem.validation is not None)
    check_shifts(problem, given.get(SHIFTS, ()))
    n_rounds, stops_early = request.n_rounds, request.stops_early
    if (request.is_automatic or stops_early) and problem.loss.loss in ("squared_error", "huber"):
        _check_squares_fit(*problem.backend.bounds(problem.training.y))

    problem, config = _prepare(problem, request, previous)
    # A checkpoint has no group effects yet, so the fit that resumes it adds them.
    is_continued = previous.n_inherited or previous.chosen.get("group_effects")
    column = None if is_continued else _column_for_effects(problem, config, request)
    config = replace(config, group_effects=False)
    if column is not None:
        request = replace(request, n_rounds=n_rounds and n_rounds - 1)
    model = _boost(problem, config, request, without_shifts(previous), schedule_for, verbose)
    if column is not None:
        model = with_group_effects(problem, model, column)
    ids = find_id_columns(problem.training, problem.backend) or previous.id_columns
    leaks = find_leaks(problem, model) if request.is_automatic else previous.leaks
    model = replace(model, id_columns=ids, leaks=leaks)
    return recalibrated(problem, model, previous, request.is_automatic, given.get(SHIFTS))


def _boost(
    problem: Problem,
    config: Configuration,
    request: Request,
    previous: Model,
    schedule_for: ScheduleFor,
    verbose: int | None,
) -> Model:
    n_rounds, stops_early = request.n_rounds, request.stops_early
    validates = request.is_automatic and can_validate(problem) and not config.blend
    searched_rounds = previous.chosen.get(REFIT_ROUNDS)
    if validates and not previous.n_rounds:
        options = request.tunable, n_rounds, stops_early, None if verbose else verbose
        config, searched_rounds = tune(problem, config, *options)

    tolerance = _TOLERANCE_IF_LARGE if large_tables.is_large(problem) else _TOLERANCE
    runs = Runs(problem, config, schedule_for, tolerance if request.is_automatic else 0.0)
    start = previous if previous.n_rounds else runs.blank_like(previous)
    if config.blend:
        return fit_blend(runs, start)
    if validates and stops_early and runs.has_validation_rows():
        if problem.deadline < math.inf and not (n_rounds or start.n_rounds):
            return BlendSearch(runs, start).run(request.tunable)
        return runs.find_rounds(start, n_rounds)
    if n_rounds is None and searched_rounds and not stops_early:
        return runs.run(start, searched_rounds, False, refit_rounds=searched_rounds)
    n_rounds = n_rounds or max(start.n_inherited + PLAIN_ROUNDS, start.n_rounds)
    return runs.run(start, n_rounds, stops_early and not request.is_automatic)


def _prepare(problem: Problem, request: Request, previous: Model) -> tuple[Problem, Configuration]:
    """Deal with related rows and far-out targets, and make the first configuration."""
    earlier = _earlier_choices(previous, request.parameters)
    if problem.training.groups is not None:
        earlier |= dict.fromkeys(KEY_PARAMETERS)
    fixed = request.implied | earlier | request.parameters
    copies = Copies()
    holds_rows_out = request.stops_early and problem.validation is None
    if request.is_automatic or holds_rows_out or _depends_on_copies(Configuration(**fixed)):
        copies = find_copies(problem.training, problem.backend)
    is_new = request.is_automatic and not previous.n_rounds
    problem, found = with_related_rows(problem, copies.groups, fixed, is_new)

    training, guess = problem.training, plain_settings(problem) | found
    if fixed.get("sampling") == "gradient":
        guess["subsample"] = large_tables.sample_fraction(training.n_rows)
    if request.is_automatic:
        guess |= first_guess(problem, request.parameters) | guess_for_form(problem)
        if large_tables.is_large(problem):
            guess |= large_tables.large_table_guess(problem, request.may_sample(fixed))
        guess["undo_oversampling"] = copies.oversampling is not None and training.weights is None
        if request.n_rounds:
            guess["learning_rate"] = search.fitted_rate(search.USUAL_STEP_BUDGET, request.n_rounds)
    config = Configuration(**guess | fixed)

    if config.undo_oversampling and copies.oversampling is not None:
        weights = 1.0 if training.weights is None else training.weights
        training = replace(training, weights=weights / copies.oversampling)
        problem = replace(problem, training=training)
    if config.clip_targets:
        loss, backend, validation = problem.loss.loss, problem.backend, problem.validation
        training, n_explained = clip_targets(problem.training, loss, backend)
        validation = validation and clip_validation_targets(validation, training, loss, backend)
        problem = replace(problem, training=training, validation=validation)
        if n_explained:  # they must fill a leaf in any fold, and every tree must see their column
            smallest = max(min(config.min_samples_leaf, n_explained // 4), 1)
            changes: dict[str, Any] = {"min_samples_leaf": smallest, "max_features": 1.0}
            config = replace(config, **changes | request.parameters)
    if request.is_automatic and "text_features" not in fixed and can_validate(problem):
        config = replace(config, text_features=problem.features.text.predictive())
    return problem, config


def _column_for_effects(problem: Problem, config: Configuration, request: Request) -> int | None:
    if not request.parameters.get("group_effects", request.is_automatic):
        return None
    if config.group_column is not None and request.n_rounds != 1:
        (column,) = problem.positions([config.group_column], "group_column")
        is_banned = column in problem.positions(request.parameters.get("excluded_features", ()), "")
        is_wanted = config.group_effects or not is_banned
        if (
            is_wanted
            and not problem.constraints.is_monotone(column)
            and can_add_effects(problem, column)
        ):
            return column
    if config.group_effects:
        raise ValueError(
            "group_effects needs an unconstrained group_column of categories or whole numbers, "
            "two rounds or more, and one score with curvature. See docs/groups-and-time.md."
        )
    return None


def _depends_on_copies(config: Configuration) -> bool:
    has_means = not {STATISTICS, CROSSES}.isdisjoint(config.derived_features)
    return config.n_models > 1 or config.undo_oversampling or has_means


def _earlier_choices(previous: Model, given: dict[str, Any]) -> dict[str, Any]:
    earlier = {
        name: value
        for name, value in previous.chosen.items()
        if hasattr(Configuration, name) and name not in ("blend", "group_effects")
    }
    if previous.n_rounds:  # format 1 has no such entry
        earlier.setdefault("text_features", ())
    if previous.n_inherited:  # there may now be far fewer rows
        earlier.pop("validation_fraction", None)
        if earlier.get("sampling") == "gradient":
            del earlier["sampling"]
            earlier.pop("subsample", None)
    for name in _BUILT_INTO_THE_TREES & earlier.keys() & given.keys():
        if given[name] != earlier[name]:
            raise ValueError(f"warm_start cannot change {name}, which was {earlier[name]!r}.")
    return earlier


def _check_squares_fit(lowest: float, highest: float) -> None:
    """A validation loss that underflows or overflows would end the fit at a meaningless round."""
    half_range = highest / 2 - lowest / 2
    if half_range and not 1e-140 < half_range < 1e140:
        raise ValueError(
            f"y spans about {2 * half_range:.0e}, so its squared errors do not fit in float64. "
            "Rescale y, or set n_estimators and learning_rate, without early stopping."
        )
