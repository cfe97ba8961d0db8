"""Choosing a model's derived features, and adding them to the tables that it is fitted on."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stagewise.backends.protocol import Array, Backend, TargetEncoder
from stagewise.data.training import TrainingSet
from stagewise.features import projections
from stagewise.features.calendar import with_calendar
from stagewise.features.category_statistics import (
    columns_to_encode,
    columns_to_hide,
    pairs_to_encode,
)
from stagewise.features.constraints import Constraints
from stagewise.features.text import Label, TextColumns
from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.runtime.forking import cached_property

CALENDAR, STATISTICS, COMPONENTS, PAIRS = "calendar", "category_statistics", "components", "pairs"
DERIVED_KINDS = CALENDAR, STATISTICS, COMPONENTS, PAIRS


class Prepared(NamedTuple):
    """Rows whose tables have the derived features too."""

    trainings: list[TrainingSet]  # for each booster, since target statistics depend on its fold
    validation: TrainingSet | None
    excluded: Sequence[int]  # features that new trees may not split on


@dataclass(frozen=True)
class FeatureMaker:
    """What is costly is computed once, when a kind of feature first needs it."""

    training: TrainingSet
    constraints: Constraints
    backend: Backend
    residuals: Callable[[], Array]  # the `statistics` of a TargetEncoder
    importances: Callable[[], np.ndarray]  # of the columns, to a quick model
    residuals_without: Callable[[Iterable[int]], Array]  # of a quick model of the other columns

    def choose(self, kinds: Collection[str], text_features: Collection[Label] = ()) -> Derived:
        training, backend, derived = self.training, self.backend, Derived()
        if CALENDAR in kinds:
            derived = with_calendar(derived, training, self.constraints, backend)
        if COMPONENTS in kinds:
            numeric = np.flatnonzero(training.schema.category_counts == 0)
            columns = self.constraints.combinable(numeric)
            if len(columns) > projections.MOST_COLUMNS_FOR_COMPONENTS:
                columns = self._by_importance[: projections.MOST_COLUMNS_FOR_COMPONENTS]
            derived = projections.with_components(derived, training, np.sort(columns), backend)
        if PAIRS in kinds:
            derived = projections.with_pairs(derived, training, self._by_importance, backend)
        if STATISTICS in kinds and self._encoder:
            derived = self._encoder.added_to(derived)
        return self.text.added_to(derived, text_features)

    def prepare(
        self,
        model: Model,
        kinds: Collection[str],
        validation: TrainingSet | None,
        held_out: Sequence[Array | None],
    ) -> Prepared:
        """`held_out` flags the rows that each booster leaves out."""
        derived, backend = model.derived, self.backend
        validation = validation and self._with(validation, derived)
        if not self._was_learned_here(derived):
            # A warm start's rows may include some whose targets are in the stored statistics, so
            # its trees split on the categories themselves, unless new text shows that they do not.
            sources = list(enumerate(derived.sources(), model.schema.n_features))
            excluded = [
                feature
                for feature, columns in sources[derived.n_features - derived.n_supervised :]
                if not self.training.new_text.issuperset(columns)
            ]
            return Prepared(
                [self._with(self.training, derived)] * len(held_out), validation, excluded
            )

        training = self._with(self.training, derived.unsupervised())
        trainings = [training] * len(held_out)
        if derived.n_supervised:
            flags = [np.ones(len(training.y), bool) if rows is None else ~rows for rows in held_out]
            scores = [self.text.encoder(t.column).encode(flags, model.seed) for t in derived.texts]
            for number, is_training in enumerate(flags):
                parts = [each[number] for each in scores]
                if derived.n_looked_up and self._encoder:
                    parts.insert(0, self._encoder.encode(is_training, model.seed + number))
                table = functools.reduce(backend.with_columns, parts, training.table)
                trainings[number] = replace(training, table=table)
        # On a warm start's new rows, a column that had no statistics may have become useful.
        hides = STATISTICS in kinds and (derived.n_looked_up or not model.n_inherited)
        if not (hides or derived.texts):
            return Prepared(trainings, validation, [])
        hidden = columns_to_hide(self._n_informative_rows(), model.schema.category_counts).tolist()
        texts = model.schema.text_columns
        return Prepared(trainings, validation, [at for at in hidden if hides or at in texts])

    @cached_property
    def text(self) -> TextColumns:
        sources = self.residuals, self.residuals_without
        return TextColumns(self.training, self.constraints, self.backend, *sources)

    def _was_learned_here(self, derived: Derived) -> bool:
        """Whether these rows give the same lookups and weights."""
        if derived.n_looked_up and not np.array_equal(self._lookup_values, derived.values):
            return False
        return all(
            np.array_equal(self.text.encoder(text.column).model.weights, text.weights)
            for text in derived.texts
        )

    def _with(self, rows: TrainingSet, derived: Derived) -> TrainingSet:
        return replace(rows, table=self.backend.with_derived(rows.table, derived, rows.schema))

    def _n_informative_rows(self) -> int:
        """Where most targets are zero, as insurance claims are, only the others count."""
        if self.training.classes is not None:
            return self.training.n_rows
        return self.backend.count(np.count_nonzero(self.training.target_columns, axis=1))

    @cached_property
    def _encoder(self) -> TargetEncoder | None:
        counts = self.training.schema.category_counts
        if not len(columns_to_encode(counts)):
            return None
        statistics = self.residuals()
        pairs = pairs_to_encode(counts, len(statistics), self.constraints)
        return self.backend.target_encoder(self.training, pairs, statistics)

    @cached_property
    def _lookup_values(self) -> np.ndarray:
        return (self._encoder.added_to(Derived()) if self._encoder else Derived()).values

    @cached_property
    def _by_importance(self) -> np.ndarray:
        """The numeric columns that may be combined."""
        ranked = np.argsort(-self.importances(), kind="stable")
        is_numeric = self.training.schema.category_counts[ranked] == 0
        return self.constraints.combinable(ranked[is_numeric])
