"""One gradient boosting fit: settle the recipe, find the rounds, leave the model."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.losses import LossChoice
from stagewise.model.fitted import Model
from stagewise.training.configuration import (
    STATISTICS,
    Configuration,
    can_hold_out,
    first_guess,
    plain_settings,
)
from stagewise.training.duplicates import Copies, find_copies
from stagewise.training.outliers import with_near_targets, with_targets_near
from stagewise.training.preparation import Staging
from stagewise.training.rounds import REFIT_ROUNDS, ScheduleFor, fit_model, inherited_part
from stagewise.training.search import choose_configuration, with_schedule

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
    given, has_validation = dict(given), staging.validation is not None
    n_rounds, stops = given.pop("n_estimators", None), given.pop("early_stopping", None)
    if stops is None:
        stops = n_rounds is None or has_validation or "n_iter_no_change" in given
    is_automatic = n_rounds is None or "learning_rate" not in given
    if (is_automatic or stops) and choice.loss in ("squared_error", "huber"):
        _check_squares_fit(*staging.training.shard.comm.bounds(staging.training.y))

    earlier, copies = _earlier_choices(previous, given), Copies()
    if (
        is_automatic
        or (stops and not has_validation)
        or _minds_copies(Configuration(**earlier | given))
    ):
        copies = find_copies(staging.training, staging.pool)
    if copies.groups is not None:
        staging = replace(staging, training=replace(staging.training, groups=copies.groups))

    validates = is_automatic and (has_validation or can_hold_out(staging.training))
    guess = plain_settings(staging.training)
    if is_automatic:
        guess |= first_guess(staging.training, choice, given, has_validation, n_rounds)
        guess["undo_oversampling"] = (
            copies.oversampling is not None and staging.training.weights is None
        )
    implied: dict[str, Any] = {"max_leaf_nodes": None} if given.get("max_depth") else {}
    config = Configuration(**guess | implied | earlier | given)
    if config.undo_oversampling and copies.oversampling is not None:
        weights = 1.0 if staging.training.weights is None else staging.training.weights
        training = replace(staging.training, weights=weights / copies.oversampling)
        staging = replace(staging, training=training)
    if config.clip_targets:
        staging, config = _with_near_targets(staging, config, choice, given)
    enough_rounds = previous.chosen.get(REFIT_ROUNDS)
    if validates and not previous.n_rounds:
        is_open = asdict(config).keys() - given.keys() - implied.keys()
        config, distance = choose_configuration(
            staging, config, is_open, None if verbose else verbose
        )
        config = with_schedule(config, is_open, distance, n_rounds, stops)
        enough_rounds = min(max(round(distance / config.learning_rate), 1), _MOST_ROUNDS)

    fits = _Fits(staging, config, schedule_for, _TOLERANCE if is_automatic else 0.0)
    start = previous if previous.n_rounds else fits.blank_like(previous)
    if validates and stops and fits.can_watch(staging.held_out(config, True)):
        return fits.find_rounds(start, n_rounds)
    if n_rounds is None and enough_rounds and not stops:
        return fits.run(start, enough_rounds, False, refit_rounds=enough_rounds)
    n_rounds = n_rounds or max(start.n_inherited + _PLAIN_ROUNDS, start.n_rounds)
    return fits.run(start, n_rounds, stops and not is_automatic)


def _minds_copies(config: Configuration) -> bool:
    return config.n_models > 1 or config.undo_oversampling or STATISTICS in config.derived_features


def _with_near_targets(
    staging: Staging, config: Configuration, choice: LossChoice, given: dict[str, Any]
) -> tuple[Staging, Configuration]:
    training, n_explained = with_near_targets(staging.training, choice.loss, staging.pool)
    watched = staging.validation and with_targets_near(staging.validation, training, choice.loss)
    if n_explained:  # they must fill a leaf in any fold, and every tree must see their column
        smallest = max(min(config.min_samples_leaf, n_explained // 4), 1)
        changes: dict[str, Any] = {"min_samples_leaf": smallest, "max_features": 1.0}
        config = replace(config, **{name: given.get(name, changes[name]) for name in changes})
    return replace(staging, training=training, validation=watched), config


@dataclass(frozen=True)
class _Fits:
    """Of one settled recipe."""

    staging: Staging
    config: Configuration
    schedule_for: ScheduleFor
    tolerance: float

    def blank_like(self, model: Model) -> Model:
        return replace(self.staging.blank_model(self.config), rows_checksum=model.rows_checksum)

    def can_watch(self, held_out: list[np.ndarray | None]) -> bool:
        return self.staging.validation is not None or all(map(self.staging.count_held, held_out))

    def run(self, start: Model, n_rounds: int, stops: bool, **chosen: Any) -> Model:
        held_out = self.staging.held_out(self.config, stops)
        patience = self.config.n_iter_no_change if stops and self.can_watch(held_out) else None
        schedule = replace(self.schedule_for(start, n_rounds, patience), tolerance=self.tolerance)
        # To repeat the model, the same rows must be left out, or none.
        leaves_rows_out = patience is not None and not self.staging.has_folds(self.config)
        chosen["early_stopping"] = leaves_rows_out and self.staging.validation is None
        start = replace(start, chosen=asdict(self.config) | chosen)
        algorithm = self.staging.algorithm(self.config, start, held_out, is_judged=True)
        return fit_model(algorithm, start, schedule)

    def find_rounds(self, start: Model, most: int | None) -> Model:
        """Stop early; then, if that left some rows out of the whole model, fit again with all."""
        if refit_rounds := start.chosen.get(REFIT_ROUNDS):  # a warm start that had got that far
            return self.run(start, refit_rounds, False, refit_rounds=refit_rounds)
        most = most or max(start.n_inherited + _most_rounds(self.config, start), start.n_rounds)
        model = self.run(start, most, True)
        if self.staging.validation is not None or self.staging.has_folds(self.config):
            return model
        start = inherited_part(model) if model.n_inherited else self.blank_like(model)
        refit = self.run(start, model.n_rounds, False, refit_rounds=model.n_rounds)
        return replace(refit, history=model.history)


def _earlier_choices(previous: Model, given: dict[str, Any]) -> dict[str, Any]:
    earlier = {
        name: value for name, value in previous.chosen.items() if hasattr(Configuration, name)
    }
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


def _most_rounds(config: Configuration, start: Model) -> int:
    """Fewer when many classes would make the model too large to hold."""
    n_outputs = 1 if start.classes is None else len(start.classes)
    values_per_round = 2 * (config.max_leaf_nodes or 128) * n_outputs * config.n_models
    return min(max(_MOST_LEAF_VALUES // values_per_round, _PLAIN_ROUNDS), _MOST_ROUNDS)
