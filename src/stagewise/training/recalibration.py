"""What a regression learns from the rows that it held out: shifts for quantiles, and intervals.

Their residuals differ from those of new rows in two ways, and both are corrected. They are one
booster's, which errs more than the average of all. And a held-out period has neighbours on both
sides, which a forecast has not.
"""

import math
from dataclasses import dataclass, fields, replace
from statistics import NormalDist

import numpy as np

from stagewise.data.training import TrainingSet
from stagewise.inference.intervals import centres_and_gaps
from stagewise.model.calibration import Calibration
from stagewise.model.fitted import Model
from stagewise.model.held_out import HeldOutScores
from stagewise.model.link import Link
from stagewise.runtime.forking import cached_property
from stagewise.training import conformal
from stagewise.training.configuration import Configuration
from stagewise.training.held_out import evenly_drawn
from stagewise.training.outliers import clip_weights
from stagewise.training.problem import Problem
from stagewise.training.rounds import REFIT_ROUNDS, Schedule, fit_model

SHIFTS = "quantile_shifts"  # in `Model.chosen`
_MOST_ROWS_FOR_SHIFTS, _MOST_ROWS_FOR_INTERVALS = 200_000, 20_000
_FORECAST_FRACTION, _FORECAST_RATE, _FEWEST_FORECASTS = 0.3, 0.15, 30
_N_SORTING_PASSES = 3
_WHAT_DECIDES_THE_FOLDS = "n_models", "group_column", "time_column"


def without_shifts(model: Model) -> Model:
    """A model as its rounds left it, for a warm start to continue."""
    if not (shifts := model.chosen.get(SHIFTS)):
        return model
    forest = replace(model.forest, baseline=model.forest.baseline - shifts)
    return replace(model, forest=forest)


def recalibrated(
    problem: Problem, model: Model, previous: Model, is_automatic: bool, given_shifts: tuple | None
) -> Model:
    """`previous` is the model that the fit began with. Shifts that are not given are found."""
    if not _were_always_held_out(problem, previous, model):
        model = replace(model, held_out=None)
    loss, held_out = problem.loss.loss, model.held_out
    residuals = None
    if held_out and problem.is_regression and (is_automatic or len(held_out.scores) > 1):
        residuals = _HeldOutResiduals(problem, model, held_out)

    shifts = given_shifts
    if shifts is None:
        is_wanted = residuals and is_automatic and loss == "quantile"
        shifts = residuals.shifts() if residuals and is_wanted else previous.chosen.get(SHIFTS, ())
    if shifts:
        forest = replace(model.forest, baseline=model.forest.baseline + shifts)
        model = replace(model, forest=forest, chosen=model.chosen | {SHIFTS: shifts})
    return replace(model, calibration=residuals.calibration(shifts or 0.0) if residuals else None)


def check_shifts(problem: Problem, shifts: tuple) -> None:
    if shifts and problem.loss.loss != "quantile":
        raise ValueError(f"{SHIFTS} needs loss='quantile'.")
    n_outputs = np.size(problem.loss.quantile) * problem.training.target_columns.shape[1]
    if shifts and len(shifts) != n_outputs:
        raise ValueError(f"{SHIFTS} has {len(shifts)} numbers, but the model predicts {n_outputs}.")


def _were_always_held_out(problem: Problem, previous: Model, model: Model) -> bool:
    """On a warm start, the earlier rounds may have learned from rows that are now held out."""
    if not previous.n_rounds or REFIT_ROUNDS in previous.chosen.keys() & model.chosen.keys():
        return not previous.n_inherited
    if problem.validation is not None:
        return True
    if previous.n_inherited or previous.chosen.get("group_effects"):
        return False
    names: tuple[str, ...] = _WHAT_DECIDES_THE_FOLDS
    if not problem.has_folds(_configuration_of(model)):
        if not model.chosen["early_stopping"]:
            return False
        names += ("early_stopping", "validation_fraction")
    return all(previous.chosen.get(name) == model.chosen[name] for name in names)


@dataclass(frozen=True)
class _HeldOutResiduals:
    problem: Problem
    model: Model
    held_out: HeldOutScores

    def shifts(self) -> tuple[float, ...]:
        """For each quantile, the constant that puts its fraction of the targets below it."""
        _, scores, y, weights = self._sample
        levels = np.broadcast_to(self.problem.loss.quantile, scores.shape[-1:])
        # A level, unlike a residual, can be moved without stepping over a mass of tied targets.
        normal, factors = NormalDist(), self._averaging_factors
        moved = [normal.cdf(normal.inv_cdf(a) * b) for a, b in zip(levels, factors, strict=True)]
        shifts = np.zeros(len(levels))
        for _ in range(_N_SORTING_PASSES if self.model.link is Link.SORTED else 1):
            residuals = y - self._predictions(scores[0] + shifts)
            steps = [
                conformal.quantiles(column, [level, 0.5], weights)
                for column, level in zip(residuals.T, moved, strict=True)
            ]
            own, medians = np.transpose(steps)
            shifts += own
        shifts += (self._forecast_factor - 1) * (own - medians)
        if self._is_forecast:  # the latest rows' common drift is learned from them afterwards
            shifts -= np.interp(0.5, levels, shifts) if self.model.link is Link.SORTED else shifts
        return tuple(shifts.tolist())

    def calibration(self, shifts: tuple[float, ...] | float) -> Calibration:
        rows, scores, y, weights = self._sample
        is_drawn, backend = evenly_drawn(rows, _MOST_ROWS_FOR_INTERVALS), self.problem.backend
        rows, y, weights = rows[is_drawn], y[is_drawn], weights[is_drawn]
        model, source = self.model, self._source
        # Features that were learned from the targets have seen those of these rows.
        derived = model.derived.unsupervised()
        table = backend.with_derived(source.table, derived, model.schema)
        groups = source.groups
        if groups is not None:
            groups = backend.for_rows(source).sample_values(groups, rows)
        predicted = self._predictions(scores[0, is_drawn] + shifts)
        centres, gaps = centres_and_gaps(model, predicted)
        noise = conformal.NoiseRows.of(model, table, derived.n_features, rows, centres, backend)
        are_times, deadline = source.groups_are_times, self.problem.deadline
        spread, units = noise.learn(y - centres, groups, are_times, deadline)
        factors = self._averaging_factors
        factors = factors.mean() if model.link is Link.SORTED else factors
        misses = conformal.summarised(
            (y - centres) / (gaps + units), weights, factors * self._forecast_factor
        )
        sets = filter(None, [self.problem.training, self.problem.validation])
        lowest = np.min([[backend.bounds(c)[0] for c in s.target_columns.T] for s in sets], axis=0)
        return Calibration(noise.for_model(spread), misses, lowest >= 0)

    @cached_property
    def _source(self) -> TrainingSet:
        return self.problem.validation or self.problem.training

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The numbers, scores, targets and weights of some held-out rows, from all workers."""
        is_drawn = evenly_drawn(self.held_out.rows, _MOST_ROWS_FOR_SHIFTS)
        rows, backend = self.held_out.rows[is_drawn], self.problem.backend.for_rows(self._source)
        source, weights = clip_weights(self._source, backend), np.ones(len(rows))
        y = np.column_stack([backend.sample_values(c, rows) for c in source.target_columns.T])
        if source.weights is not None:
            weights = backend.sample_values(source.weights, rows)
        return (
            rows,
            np.ascontiguousarray(self.held_out.scores[:, is_drawn]),
            y,
            weights / weights.max(),
        )

    @cached_property
    def _averaging_factors(self) -> np.ndarray:
        """For each output, the size of the average's residuals over that of one booster's.

        Averaging removes the boosters' disagreement. So it is taken to shrink the residuals by as
        much as adding that disagreement again would enlarge them.
        """
        _, scores, y, weights = self._sample
        if len(scores) == 1:
            return np.ones(scores.shape[-1])

        def size(values: np.ndarray) -> np.ndarray:
            return np.maximum(np.average(np.abs(values), 0, weights), np.finfo(float).tiny)

        residuals, first, second = y - self._predictions(scores)
        n_models = self.model.chosen["n_models"]
        # Boosters that trained on a row are drawn to its target, and so to each other.
        apart = (first - second) / size(np.abs(first) / 2 + np.abs(second) / 2) * size(residuals)
        apart *= math.sqrt((n_models - 1) / (2 * n_models))
        residuals -= np.median(residuals, axis=0)
        return size(residuals) / size(np.maximum(np.abs(residuals), np.abs(apart)))

    @property
    def _is_forecast(self) -> bool:
        """Whether the held-out rows are the latest ones."""
        has_folds = self.problem.has_folds(_configuration_of(self.model))
        return self._source.groups_are_times and not has_folds

    @cached_property
    def _forecast_factor(self) -> float:
        """How much more a booster errs on the latest rows when it has seen only earlier ones."""
        if not self._source.groups_are_times or self._is_forecast:
            return 1.0
        forecast, (rows, scores, y, weights) = self._forecast(), self._sample
        _, ours, theirs = np.intersect1d(rows, forecast.rows, True, return_indices=True)
        if len(ours) < _FEWEST_FORECASTS:
            return 1.0
        choice = self.problem.loss
        levels = np.asarray(choice.quantile if choice.loss == "quantile" else 0.5)

        def pinball(scores: np.ndarray) -> np.ndarray:
            residuals = y[ours] - self._predictions(scores)
            losses = np.maximum(levels * residuals, (levels - 1) * residuals)
            return np.average(losses, 0, weights[ours])

        ahead, between = pinball(forecast.scores[0, theirs]), pinball(scores[0, ours])
        ratios = np.divide(ahead, between, out=np.ones_like(ahead), where=between > 0)
        return max(float(ratios.mean()), 1.0)

    def _forecast(self) -> HeldOutScores:
        """By one booster that goes as far as the model did, in fewer and larger steps."""
        problem, config = self.problem, _configuration_of(self.model)
        members = config.blend or ({"n_estimators": self.model.n_rounds, "weight": 1},)
        budgets = [
            m["n_estimators"] * m.get("learning_rate", config.learning_rate) for m in members
        ]
        rate = max(config.learning_rate, _FORECAST_RATE)
        n_rounds = math.ceil(np.average(budgets, weights=[m["weight"] for m in members]) / rate)
        config = replace(config, n_models=1, blend=(), learning_rate=rate)
        latest = problem.splitter.hold_out(_FORECAST_FRACTION, problem.seed)
        start = problem.blank_model(config)
        algorithm = problem.algorithm(config, start, [latest], is_scored=True)
        scores = fit_model(algorithm, start, Schedule(n_rounds, None)).held_out
        assert scores
        return scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if self.model.link is Link.SORTED:
            return np.sort(scores)
        return np.exp(scores) if self.model.link is Link.LOG else scores


def _configuration_of(model: Model) -> Configuration:
    return Configuration(**{part.name: model.chosen[part.name] for part in fields(Configuration)})
