"""One gradient boosting fit: settle the recipe, find the rounds, leave the model."""

from dataclasses import asdict, replace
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
    given, loss = dict(given), choice.loss
    n_rounds, stops = given.pop("n_estimators", None), given.pop("early_stopping", None)
    is_automatic = n_rounds is None and stops is not False
    has_validation = staging.validation is not None
    can_validate = has_validation or can_hold_out(staging.training)

    if (is_automatic or stops) and loss in ("squared_error", "huber"):
        _check_squares_fit(*staging.training.share.crew.bounds(staging.training.y))

    guess = first_guess(staging.training, choice, given, has_validation) if is_automatic else {}
    earlier = {name: value for name, value in previous.chosen.items() if hasattr(Recipe, name)}
    for name in _BUILT_INTO_THE_TREES & earlier.keys() & given.keys():
        if given[name] != earlier[name]:
            raise ValueError(f"warm_start cannot change {name}, which was {earlier[name]!r}.")
    recipe = Recipe(**guess | earlier | given)
    if recipe.clip_targets:
        watched = staging.validation and with_near_targets(staging.validation, loss)
        training = with_near_targets(staging.training, loss)
        staging = replace(staging, training=training, validation=watched)
    if is_automatic and can_validate and not previous.n_rounds:
        is_open = asdict(recipe).keys() - given.keys()
        recipe = choose_recipe(staging, recipe, is_open, None if verbose else verbose)
        if "n_iter_no_change" in is_open:
            recipe = replace(
                recipe, n_iter_no_change=min(max(round(2 / recipe.learning_rate), 20), 200)
            )

    def blank_model() -> Model:
        return replace(staging.blank_model(recipe), rows_checksum=previous.rows_checksum)

    start = previous if previous.n_rounds else blank_model()

    def has_rows_to_watch(held_out: list[np.ndarray | None]) -> bool:
        return has_validation or all(map(staging.count_held, held_out))

    def fit(start: Model, n_rounds: int, stops: bool, **chosen: Any) -> Model:
        held_out = staging.held_out(recipe, stops)
        stops = stops and has_rows_to_watch(held_out)
        schedule = schedule_for(start, n_rounds, recipe.n_iter_no_change if stops else None)
        schedule = replace(schedule, tolerance=_TOLERANCE if is_automatic else 0.0)
        start = replace(start, chosen=asdict(recipe) | chosen)
        return fit_model(
            staging.algorithm(recipe, start, held_out, is_judged=True), start, schedule
        )

    if not (is_automatic and can_validate and has_rows_to_watch(staging.held_out(recipe, True))):
        n_rounds = n_rounds or max(start.n_inherited + _PLAIN_ROUNDS, start.n_rounds)
        return fit(start, n_rounds, bool(stops))
    if refit_rounds := previous.chosen.get(REFIT_ROUNDS):  # a warm start that had got that far
        return fit(start, refit_rounds, False, refit_rounds=refit_rounds)
    model = fit(start, max(start.n_inherited + _most_rounds(recipe, start), start.n_rounds), True)
    if has_validation or staging.has_folds(recipe):
        return model
    start = inherited_part(model) if model.n_inherited else blank_model()
    refit = fit(start, model.n_rounds, False, refit_rounds=model.n_rounds)
    return replace(refit, history=model.history)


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
