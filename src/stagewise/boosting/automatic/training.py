"""One gradient boosting fit: settle the recipe, find the rounds, leave the model."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from stagewise.boosting.automatic.auditions import choose_recipe
from stagewise.boosting.automatic.outliers import with_near_targets
from stagewise.boosting.automatic.recipe import (
    Recipe,
    can_hold_out,
    first_guess,
)
from stagewise.boosting.automatic.staging import Staging
from stagewise.boosting.fitting import REFIT_ROUNDS, ScheduleFor, fit_model, inherited_part
from stagewise.boosting.losses import LossChoice
from stagewise.model.fitted import Model

_PLAIN_ROUNDS, _MOST_ROUNDS, _MOST_LEAF_VALUES = 100, 5_000, 2**27
_TOLERANCE = 3e-4
_BUILT_INTO_THE_TREES = {"derived_features", "n_models"}


def train(
    staging: Staging,
    previous: Model,
    choice: LossChoice,
    given: dict[str, Any],
    schedule_for: ScheduleFor,
    verbose: int | None,
) -> Model:
    """`given` has the parameters that are not "auto". `previous` has trees on a warm start."""
    given = dict(given)
    n_rounds, stops = given.pop("n_estimators", None), given.pop("early_stopping", None)
    is_automatic, has_validation = (
        n_rounds is None and stops is not False,
        staging.validation is not None,
    )
    validates = is_automatic and (has_validation or can_hold_out(staging.training))
    if (is_automatic or stops) and choice.loss in ("squared_error", "huber"):
        _check_squares_fit(*staging.training.share.crew.bounds(staging.training.y))

    guess = first_guess(staging.training, choice, given, has_validation) if is_automatic else {}
    recipe = Recipe(**guess | _earlier_choices(previous, given) | given)
    if recipe.clip_targets:
        watched = staging.validation and with_near_targets(staging.validation, choice.loss)
        training = with_near_targets(staging.training, choice.loss)
        staging = replace(staging, training=training, validation=watched)
    if validates and not previous.n_rounds:
        recipe = _searched(staging, recipe, given, verbose)

    fits = _Fits(staging, recipe, schedule_for, _TOLERANCE if is_automatic else 0.0)
    start = previous if previous.n_rounds else fits.blank_like(previous)
    if validates and fits.can_watch(staging.held_out(recipe, True)):
        return fits.find_rounds(start)
    n_rounds = n_rounds or max(start.n_inherited + _PLAIN_ROUNDS, start.n_rounds)
    return fits.run(start, n_rounds, bool(stops))


@dataclass(frozen=True)
class _Fits:
    """Of one settled recipe."""

    staging: Staging
    recipe: Recipe
    schedule_for: ScheduleFor
    tolerance: float

    def blank_like(self, model: Model) -> Model:
        return replace(self.staging.blank_model(self.recipe), rows_checksum=model.rows_checksum)

    def can_watch(self, held_out: list[np.ndarray | None]) -> bool:
        return self.staging.validation is not None or all(map(self.staging.count_held, held_out))

    def run(self, start: Model, n_rounds: int, stops: bool, **chosen: Any) -> Model:
        held_out = self.staging.held_out(self.recipe, stops)
        patience = self.recipe.n_iter_no_change if stops and self.can_watch(held_out) else None
        schedule = replace(self.schedule_for(start, n_rounds, patience), tolerance=self.tolerance)
        start = replace(start, chosen=asdict(self.recipe) | chosen)
        algorithm = self.staging.algorithm(self.recipe, start, held_out, is_judged=True)
        return fit_model(algorithm, start, schedule)

    def find_rounds(self, start: Model) -> Model:
        """Stop early; then, if that left some rows out of the whole model, fit again with all."""
        if refit_rounds := start.chosen.get(REFIT_ROUNDS):  # a warm start that had got that far
            return self.run(start, refit_rounds, False, refit_rounds=refit_rounds)
        most = max(start.n_inherited + _most_rounds(self.recipe, start), start.n_rounds)
        model = self.run(start, most, True)
        if self.staging.validation is not None or self.staging.has_folds(self.recipe):
            return model
        start = inherited_part(model) if model.n_inherited else self.blank_like(model)
        refit = self.run(start, model.n_rounds, False, refit_rounds=model.n_rounds)
        return replace(refit, history=model.history)


def _earlier_choices(previous: Model, given: dict[str, Any]) -> dict[str, Any]:
    earlier = {name: value for name, value in previous.chosen.items() if hasattr(Recipe, name)}
    for name in _BUILT_INTO_THE_TREES & earlier.keys() & given.keys():
        if given[name] != earlier[name]:
            raise ValueError(f"warm_start cannot change {name}, which was {earlier[name]!r}.")
    return earlier


def _searched(
    staging: Staging, recipe: Recipe, given: dict[str, Any], verbose: int | None
) -> Recipe:
    is_open = asdict(recipe).keys() - given.keys()
    recipe = choose_recipe(staging, recipe, is_open, None if verbose else verbose)
    if "n_iter_no_change" not in is_open:
        return recipe
    return replace(recipe, n_iter_no_change=min(max(round(2 / recipe.learning_rate), 20), 200))


def _check_squares_fit(lowest: float, highest: float) -> None:
    """A validation loss that underflows or overflows would end the fit at a meaningless round."""
    half_range = highest / 2 - lowest / 2
    if half_range and not 1e-140 < half_range < 1e140:
        raise ValueError(
            f"y spans about {2 * half_range:.0e}, so its squared errors do not fit in float64. "
            "Rescale y, or pass a whole n_estimators without early stopping."
        )


def _most_rounds(recipe: Recipe, start: Model) -> int:
    """Fewer when many classes would make the model too large to hold."""
    n_outputs = 1 if start.classes is None else len(start.classes)
    values_per_round = 2 * (recipe.max_leaf_nodes or 128) * n_outputs * recipe.n_models
    return min(max(_MOST_LEAF_VALUES // values_per_round, _PLAIN_ROUNDS), _MOST_ROUNDS)
