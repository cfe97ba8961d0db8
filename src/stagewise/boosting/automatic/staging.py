"""Setting up the algorithm that a recipe describes: its rows, its features, its members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stagewise.backends.cpu.deriving import derive, extended
from stagewise.boosting.automatic import projections
from stagewise.boosting.automatic.category_statistics import (
    MOST_OUTPUTS,
    CategoryStatistics,
    columns_to_encode,
    columns_to_hide,
)
from stagewise.boosting.automatic.outliers import with_near_weights
from stagewise.boosting.automatic.recipe import CALENDAR, COMPONENTS, PAIRS, STATISTICS, Recipe
from stagewise.boosting.committee import Committee
from stagewise.boosting.constraints import Constraints
from stagewise.boosting.fitting import Schedule, fit_model
from stagewise.boosting.gradient import GradientBoosting
from stagewise.boosting.holdout import deal_folds, hold_out
from stagewise.boosting.loop import Algorithm
from stagewise.boosting.losses import Loss
from stagewise.boosting.losses.classification import Multinomial
from stagewise.boosting.problem import Problem, pose_problem
from stagewise.boosting.scoring import Judge, Judged
from stagewise.boosting.vector_leaves import VectorLeafBoosting
from stagewise.data.training import TrainingSet
from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.model.table import DenseTable
from stagewise.runtime.team import Team

_PROBE = Recipe(learning_rate=0.2, min_samples_leaf=5, l2_regularization=1.0, max_features=0.5)
_PROBE_ROUNDS = 30


@dataclass(frozen=True)
class Staging:
    training: TrainingSet
    validation: TrainingSet | None
    make_loss: Callable[[Problem], Loss]
    seed: int
    team: Team
    constraints: Constraints
    judge: Judge | None

    def has_folds(self, recipe: Recipe) -> bool:
        """Folds of time would learn from the future."""
        return recipe.n_models > 1 and not self.training.groups_are_times

    def held_out(self, recipe: Recipe, stops: bool) -> list[np.ndarray | None]:
        """The training rows that each member of the model leaves out."""
        if self.validation is not None:
            return [None] * recipe.n_models
        if self.has_folds(recipe):
            folds = deal_folds(self.training, recipe.n_models, self.seed)
            return [folds == fold for fold in range(recipe.n_models)]
        rows = hold_out(self.training, recipe.validation_fraction, self.seed) if stops else None
        return [rows] * recipe.n_models

    def blank_model(self, recipe: Recipe) -> Model:
        """A model with the recipe's derived features and no trees."""
        table, schema, derived = self.training.table, self.training.schema, Derived()
        kinds, numeric = (
            recipe.derived_features,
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
        recipe: Recipe,
        start: Model,
        held_out: Sequence[np.ndarray | None],
        is_judged: bool = False,
    ) -> Algorithm:
        tree = self.constraints.imposed_on(
            recipe.settings.tree, start.schema.n_features, start.derived
        )
        settings = replace(recipe.settings, tree=tree)
        members: list[GradientBoosting] = []
        for problem in self._problems(recipe, start, held_out):
            loss = self.make_loss(problem)
            if recipe.vector_leaves and isinstance(loss, Multinomial):
                members.append(VectorLeafBoosting(problem, loss, settings))
            else:
                members.append(GradientBoosting(problem, loss, settings))
        algorithm: Algorithm = Committee(members) if len(members) > 1 else members[0]
        return Judged(algorithm, members, self.judge) if is_judged and self.judge else algorithm

    def _problems(
        self, recipe: Recipe, start: Model, held_out: Sequence[np.ndarray | None]
    ) -> list[Problem]:
        problems = [
            pose_problem(self.training, self.validation, rows, recipe.max_bins, self.team)
            for rows in held_out
        ]
        derived, tables = start.derived, list(problems[0].tables)
        features = [
            derive(table, derived, start.schema, self.team)
            for table in tables
            if derived.n_features
        ]
        are_own_lookups = (
            derived.n_looked_up
            and self._statistics
            and np.array_equal(self._lookup_values, derived.values)
        )
        # A warm start's rows may include some whose targets are in the stored lookups, so its
        # trees split on the categories themselves.
        n_withheld = 0 if are_own_lookups else derived.n_looked_up
        if (
            STATISTICS in recipe.derived_features
            and not n_withheld
            and isinstance(tables[0], DenseTable)
        ):
            tables[0] = _without(
                tables[0], columns_to_hide(self._n_telling_rows, start.schema.category_counts)
            )
        for number, rows in enumerate(held_out):
            if are_own_lookups and self._statistics:
                features[0] = features[0].copy()
                is_training = np.ones(tables[0].n_rows, bool) if rows is None else ~rows
                self._statistics.encode(
                    is_training, self.seed + number, features[0][-derived.n_looked_up :]
                )
            own = list(map(extended, tables, features)) or tables
            problems[number] = replace(
                problems[number],
                tables=own,
                category_counts=start.category_counts,
                n_withheld=n_withheld,
            )
        return problems

    @property
    def _n_telling_rows(self) -> int:
        """Where most targets are zero, as claims are, a category is known only by the others."""
        y = self.training.y
        is_amount = self.training.classes is None
        return int(np.count_nonzero(y.reshape(len(y), -1).any(axis=1))) if is_amount else len(y)

    @cached_property
    def _statistics(self) -> CategoryStatistics | None:
        """Of the pseudo-residuals at the best constant, which suit any loss."""
        table, counts = self.training.table, self.training.schema.category_counts
        if not (len(columns_to_encode(counts)) and isinstance(table, DenseTable)):
            return None
        problem = pose_problem(with_near_weights(self.training), None, None, 2, self.team)
        loss, pairs, statistics = (
            self.make_loss(problem),
            np.empty((table.n_rows, 2), np.float32),
            [],
        )
        baseline = loss.baseline()
        loss.attach(problem.constant_scores(baseline), pairs, use_hessian=False)
        loss.evaluate()
        for output in np.argsort(-baseline, kind="stable")[:MOST_OUTPUTS].tolist():
            loss.write_pseudo_residuals(output)
            statistics.append(pairs.copy())
        units = self.training.groups, self.training.groups_are_times
        return CategoryStatistics(
            table, counts, np.array(statistics), self.constraints.may_combine, *units
        )

    @cached_property
    def _lookup_values(self) -> np.ndarray:
        return (self._statistics.added_to(Derived()) if self._statistics else Derived()).values

    @cached_property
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


def _without(table: DenseTable, hidden: np.ndarray) -> DenseTable:
    """The table with these columns of categories all missing."""
    if not len(hidden):
        return table
    columns = list(table.columns)
    for column in hidden:
        columns[column] = np.broadcast_to(np.int8(-1), table.n_rows)
    return DenseTable(columns, table.n_rows)
