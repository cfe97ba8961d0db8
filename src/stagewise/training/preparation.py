"""Setting up the algorithm that a recipe describes: its rows, its features, its members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Algorithm
from stagewise.algorithms.losses import Loss
from stagewise.algorithms.losses.classification import Multinomial
from stagewise.algorithms.vector_leaves import VectorLeafBoosting
from stagewise.backends.cpu.dataset import Problem, pose_problem
from stagewise.data.training import TrainingSet
from stagewise.features import projections
from stagewise.features.category_statistics import (
    CategoryStatistics,
    columns_to_encode,
    columns_to_hide,
    output_mixtures,
)
from stagewise.features.constraints import Constraints
from stagewise.inference.derived import derive, extended
from stagewise.model.batched import FitTable, mapped
from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.threads import ThreadPool
from stagewise.training.configuration import CALENDAR, COMPONENTS, PAIRS, STATISTICS, Configuration
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.outliers import with_near_weights
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.scoring import Judge, Judged
from stagewise.training.splits import deal_folds, hold_out

_PROBE = Configuration(
    learning_rate=0.2, min_samples_leaf=5, l2_regularization=1.0, max_features=0.5
)
_PROBE_ROUNDS = 30


def _found_once(find: Callable[[Any], Any]) -> Any:
    """Python 3.11's `cached_property` holds one lock for all instances, which deadlocks crews."""

    def get(staging: Any) -> Any:
        if find.__name__ not in vars(staging):
            vars(staging)[find.__name__] = find(staging)
        return vars(staging)[find.__name__]

    return property(get)


@dataclass(frozen=True)
class Staging:
    training: TrainingSet
    validation: TrainingSet | None
    make_loss: Callable[[Problem], Loss]
    seed: int
    pool: ThreadPool
    constraints: Constraints
    judge: Judge | None

    def has_folds(self, config: Configuration) -> bool:
        """Folds of time would learn from the future."""
        return config.n_models > 1 and not self.training.groups_are_times

    def held_out(self, config: Configuration, stops: bool) -> list[np.ndarray | None]:
        """The training rows that each member of the model leaves out."""
        if self.validation is not None:
            return [None] * config.n_models
        if self.has_folds(config):
            folds = deal_folds(self.training, config.n_models, self.seed)
            return [folds == fold for fold in range(config.n_models)]
        rows = hold_out(self.training, config.validation_fraction, self.seed) if stops else None
        return [rows] * config.n_models

    def count_held(self, held_out: np.ndarray | None) -> int:
        return 0 if held_out is None else self.training.shard.comm.sum(int(held_out.sum()))

    def blank_model(self, config: Configuration) -> Model:
        """A model with the recipe's derived features and no trees."""
        table, schema, derived = self.training.table, self.training.schema, Derived()
        kinds, numeric = (
            config.derived_features,
            self.constraints.combinable(np.flatnonzero(schema.category_counts == 0)),
        )
        if CALENDAR in kinds:
            derived = projections.with_calendar(derived, table, schema, self.constraints)
        if COMPONENTS in kinds:
            is_wide = len(numeric) > projections.MOST_COLUMNS_FOR_COMPONENTS
            columns = (
                self._ranked_numbers[: projections.MOST_COLUMNS_FOR_COMPONENTS]
                if is_wide
                else numeric
            )
            derived = projections.with_components(derived, table, np.sort(columns))
        if PAIRS in kinds:
            derived = projections.with_pairs(derived, table, self._ranked_numbers.tolist())
        if STATISTICS in kinds and self._statistics:
            derived = self._statistics.added_to(derived)
        has_offset = self.training.offsets is not None
        return Model(
            schema, self.training.classes, self.seed, derived=derived, has_offset=has_offset
        )

    def algorithm(
        self,
        config: Configuration,
        start: Model,
        held_out: Sequence[np.ndarray | None],
        is_judged: bool = False,
    ) -> Algorithm:
        tree = self.constraints.imposed_on(
            config.settings.tree, start.schema.n_features, start.derived
        )
        settings = replace(config.settings, tree=tree)
        members: list[GradientBoosting] = []
        for problem in self._problems(config, start, held_out):
            loss = self.make_loss(problem)
            if config.vector_leaves and isinstance(loss, Multinomial):
                members.append(VectorLeafBoosting(problem, loss, settings))
            else:
                members.append(GradientBoosting(problem, loss, settings))
        algorithm: Algorithm = FoldEnsemble(members) if len(members) > 1 else members[0]
        return Judged(algorithm, members, self.judge) if is_judged and self.judge else algorithm

    def _problems(
        self, config: Configuration, start: Model, held_out: Sequence[np.ndarray | None]
    ) -> list[Problem]:
        problems = [
            pose_problem(self.training, self.validation, rows, config.max_bins, self.pool)
            for rows in held_out
        ]
        derived, (table, *watched) = start.derived, problems[0].tables
        statistics = self._statistics if derived.n_looked_up else None
        # A warm start's rows may include some whose targets are in the stored lookups, so its
        # trees split on the categories themselves.
        if statistics and not np.array_equal(self._lookup_values, derived.values):
            statistics = None
        n_withheld = 0 if statistics else derived.n_looked_up
        watched = [self._with_derived(other, derived, start) for other in watched]
        table = self._with_derived(
            table, derived.without_lookups() if statistics else derived, start
        )
        has_moved = start.n_inherited and not statistics  # nothing then stands in for a column
        if STATISTICS in config.derived_features and not (n_withheld or has_moved):
            hidden = columns_to_hide(self._n_telling_rows, start.schema.category_counts)
            table = (
                mapped(table, lambda _, batch: _without(batch, hidden)) if len(hidden) else table
            )
        for number, rows in enumerate(held_out):
            own = table
            if statistics:
                is_training = np.ones(table.n_rows, bool) if rows is None else ~rows
                own = _with_columns(table, statistics.encode(is_training, self.seed + number))
            problems[number] = replace(
                problems[number],
                tables=[own, *watched],
                category_counts=start.category_counts,
                n_withheld=n_withheld,
            )
        return problems

    def _with_derived(self, table: FitTable, derived: Derived, start: Model) -> FitTable:
        def extend(rows: slice, batch: Table) -> Table:
            return extended(batch, derive(batch, derived, start.schema, self.pool))

        return mapped(table, extend, derived.n_features) if derived.n_features else table

    @property
    def _n_telling_rows(self) -> int:
        """Where most targets are zero, as claims are, a category is known only by the others."""
        shard, is_amount = self.training.shard, self.training.classes is None
        if not is_amount:
            return shard.n_rows
        return shard.comm.sum(np.count_nonzero(self.training.target_columns.any(axis=1)))

    @_found_once
    def _statistics(self) -> CategoryStatistics | None:
        """Of the pseudo-residuals at the best constant, which suit any loss."""
        table, counts = self.training.table, self.training.schema.category_counts
        if not len(columns_to_encode(counts)):
            return None
        problem = pose_problem(with_near_weights(self.training), None, None, 2, self.pool)
        loss, pairs = self.make_loss(problem), np.empty((table.n_rows, 2), np.float32)
        baseline = loss.baseline()
        loss.attach(problem.constant_scores(baseline), pairs, use_hessian=False)
        loss.evaluate()
        mixtures = output_mixtures(baseline, problem.n_classes, self.seed)
        statistics = np.zeros((mixtures.shape[1], table.n_rows, 2), np.float32)
        for output, shares in enumerate(mixtures):
            loss.write_pseudo_residuals(output)
            for number in np.flatnonzero(shares):
                statistics[number, :, 0] += shares[number] * pairs[:, 0]
        statistics[..., 1] = pairs[:, 1]
        units = self.training.groups, self.training.groups_are_times
        return CategoryStatistics(table, counts, statistics, self.constraints.may_combine, *units)

    @_found_once
    def _lookup_values(self) -> np.ndarray:
        return (self._statistics.added_to(Derived()) if self._statistics else Derived()).values

    @_found_once
    def _ranked_numbers(self) -> np.ndarray:
        """The numeric columns that may be combined, by their importance to a quick model."""
        probe = replace(_PROBE, vector_leaves=True)
        start = self.blank_model(probe)
        model = fit_model(
            self.algorithm(probe, start, [None]), start, Schedule(_PROBE_ROUNDS, None)
        )
        ranked = np.argsort(-model.feature_importances(), kind="stable")
        return self.constraints.combinable(
            ranked[self.training.schema.category_counts[ranked] == 0]
        )


def _with_columns(table: FitTable, features: np.ndarray) -> FitTable:
    return mapped(table, lambda rows, batch: extended(batch, features[:, rows]), len(features))


def _without(table: DenseTable, hidden: np.ndarray) -> DenseTable:
    """The table with these columns of categories all missing."""
    columns = list(table.columns)
    for column in hidden:
        columns[column] = np.broadcast_to(np.int8(-1), table.n_rows)
    return DenseTable(columns, table.n_rows)
