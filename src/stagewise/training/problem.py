"""One gradient boosting problem, and the boosters that a configuration gives for it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Algorithm
from stagewise.algorithms.losses import LOG_LINKED, LossChoice
from stagewise.algorithms.vector_leaves import gradient_booster
from stagewise.backends.protocol import Array, Backend
from stagewise.data.training import TrainingSet
from stagewise.features.category_statistics import output_mixtures
from stagewise.features.constraints import Constraints, column_positions
from stagewise.features.derivation import CALENDAR, FeatureMaker
from stagewise.features.generated import withheld
from stagewise.features.text import schema_for
from stagewise.model.fitted import Model
from stagewise.model.table import SparseTable
from stagewise.model.trees import Tree
from stagewise.runtime.forking import cached_property
from stagewise.training.configuration import ColumnKey, Configuration
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.held_out import WithHeldOutScores
from stagewise.training.outliers import clip_weights
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.scoring import Scorer, WithScore
from stagewise.training.splits import Splitter
from stagewise.training.trend import TrendFirst, fit_trend

_PROBE = Configuration(
    0.2, min_samples_leaf=5, l2_regularization=1.0, max_features=0.5, vector_leaves=True
)
_SMALL_PROBE = Configuration(0.3, max_leaf_nodes=8, l2_regularization=1.0, vector_leaves=True)
_PROBE_ROUNDS = 12  # few enough to leave generated features some residuals to explain
_SMALL_ROUNDS = 20
_REGRESSION_LOSSES = "squared_error", "absolute_error", "huber", "quantile", *LOG_LINKED

HeldOut = Sequence[Array | None]  # for each booster, flags on the rows that it leaves out


@dataclass(frozen=True)
class Problem:
    """All that a fit is given, and that no search changes."""

    training: TrainingSet
    validation: TrainingSet | None
    loss: LossChoice
    seed: int
    backend: Backend
    constraints: Constraints
    scorer: Scorer | None
    identifiers: tuple[int, ...] = ()  # see `find_identifiers`
    deadline: float = math.inf  # by `time.monotonic`

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter.of(self.training, self.backend)

    @cached_property
    def features(self) -> FeatureMaker:
        sources = self._residuals, self._fit_probe, self._residuals_without
        return FeatureMaker(self.training, self.constraints, self.backend, *sources)

    @property
    def is_regression(self) -> bool:
        """Whether predictions are of the targets themselves, so that they leave residuals."""
        loss = self.loss.loss
        has_numbers = self.training.y.dtype.kind == "f"
        return has_numbers and (loss in _REGRESSION_LOSSES or not isinstance(loss, str))

    @property
    def is_thread_safe(self) -> bool:
        """A user's own loss may not expect calls from several threads."""
        return isinstance(self.loss.loss, str)

    def has_folds(self, config: Configuration) -> bool:
        """A warm start's new rows may have too few periods, or entities, to fill them."""
        if config.n_models == 1 or self.validation is not None:
            return False
        is_keyed = self.training.groups_are_times or config.group_column is not None
        return not is_keyed or self.splitter.n_separable >= config.n_models

    def held_out(self, config: Configuration, stops_early: bool) -> HeldOut:
        if self.has_folds(config):
            folds = self.splitter.folds(config.n_models, self.seed)
            return [folds == fold for fold in range(config.n_models)]
        if self.validation is None and stops_early:
            return [self.splitter.hold_out(config.validation_fraction, self.seed)] * config.n_models
        return [None] * config.n_models

    def count_validation_rows(self, held_out: Array | None) -> int:
        if self.validation is not None:
            return self.validation.n_rows
        return 0 if held_out is None else self.backend.count(held_out)

    def blank_model(self, config: Configuration) -> Model:
        """A model with the configuration's derived features, and no trees."""
        derived = self.features.choose(config.derived_features, config.text_features)
        rows, schema = self.training, schema_for(derived, self.training.schema)
        has_offset = rows.offsets is not None
        return Model(schema, rows.classes, self.seed, derived=derived, has_offset=has_offset)

    def algorithm(
        self, config: Configuration, start: Model, held_out: HeldOut, is_scored: bool = False
    ) -> Algorithm:
        boosters = self.boosters(config, start, held_out)
        algorithm: Algorithm = boosters[0]
        if len(boosters) > 1:
            algorithm = FoldEnsemble(boosters, self.is_thread_safe)
        if config.trend_column is not None and not start.n_rounds:
            trends = self._trends(config.trend_column, config, held_out)
            algorithm = TrendFirst(algorithm, boosters, trends)
        if is_scored and self.scorer:
            algorithm = WithScore(algorithm, boosters, self.scorer)
        if not (is_scored and any(booster.data.validation for booster in boosters)):
            return algorithm
        if self.validation is not None:
            return WithHeldOutScores(algorithm, boosters, self.validation, None)
        folds = [rows for rows in held_out if rows is not None]
        folds = folds if self.has_folds(config) else folds[:1]
        return WithHeldOutScores(algorithm, boosters, self.training, folds, self.is_regression)

    def boosters(
        self, config: Configuration, start: Model, held_out: HeldOut
    ) -> list[GradientBoosting]:
        derived = start.derived
        excluded = self.positions(config.excluded_features, "excluded_features")
        tree = self.constraints.imposed_on(config.settings.tree, start.schema.n_features, derived)
        settings = replace(config.settings, tree=tree, n_models=len(held_out))
        prepared = self.features.prepare(start, config.derived_features, self.validation, held_out)
        boosters: list[GradientBoosting] = []
        for training, rows in zip(prepared.trainings, held_out, strict=True):
            unshared = withheld(start, training.n_rows, len(boosters), len(held_out))
            data = self.backend.dataset(
                training,
                prepared.validation,
                rows,
                max_bins=config.max_bins,
                n_derived=derived.n_features,
                excluded=[*prepared.excluded, *excluded, *unshared],
            )
            loss = self.loss.make(data)
            boosters.append(gradient_booster(data, loss, settings, config.vector_leaves))
        return boosters

    def positions(self, columns: Iterable[ColumnKey], parameter: str) -> list[int]:
        return column_positions(columns, self.training.schema, parameter)

    def key_of(self, position: int) -> ColumnKey:
        names = self.training.schema.names
        return position if names is None else names[position]

    def _trends(self, key: ColumnKey, config: Configuration, held_out: HeldOut) -> list[Tree]:
        (column,) = self.positions([key], "trend_column")
        if self.training.schema.category_counts[column] or isinstance(
            self.training.table, SparseTable
        ):
            raise ValueError("trend_column must be a column of dates or numbers in a dense table.")
        probe = replace(
            _PROBE,
            learning_rate=0.3,
            min_samples_leaf=config.min_samples_leaf,
            derived_features=tuple({CALENDAR} & set(config.derived_features)),
            excluded_features=(*self.identifiers, column),
        )
        start, direction = self.blank_model(probe), self.constraints.direction(column)
        boosters = (self.boosters(probe, start, [rows])[0] for rows in held_out)
        return [fit_trend(booster, start, column, direction) for booster in boosters]

    def _residuals(self, model: Model | None = None) -> Array:
        """The pseudo-residuals of a model or of the best constant, and the rows' weights."""
        data = self.backend.dataset(clip_weights(self.training, self.backend))
        loss, pairs = self.loss.make(data), np.empty((len(data.y), 2), np.float32)
        baseline = loss.baseline()
        scores = loss.constant_scores(baseline) if model is None else data.scores(model.forest)
        loss.attach(scores, pairs, use_hessian=False)
        loss.evaluate()
        mixtures = output_mixtures(baseline, data.n_classes, self.seed)
        statistics = np.zeros((mixtures.shape[1], *pairs.shape), np.float32)
        for output, factors in enumerate(mixtures):
            loss.write_pseudo_residuals(output)
            for number in np.flatnonzero(factors):
                statistics[number, :, 0] += factors[number] * pairs[:, 0]
        statistics[..., 1] = pairs[:, 1]
        return statistics

    def _residuals_without(self, columns: Iterable[int]) -> Array:
        """Those of a few small trees, which have no room to remember a row."""
        probe = replace(_SMALL_PROBE, excluded_features=tuple(columns))
        start = self.blank_model(probe)
        algorithm = self.algorithm(probe, start, [None])
        return self._residuals(fit_model(algorithm, start, Schedule(_SMALL_ROUNDS, None)))

    def _fit_probe(self) -> Model:
        start = self.blank_model(_PROBE)
        algorithm = self.algorithm(_PROBE, start, [None])
        return fit_model(algorithm, start, Schedule(_PROBE_ROUNDS, None))
