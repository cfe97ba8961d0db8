"""Choosing a model's derived features, and adding them to the tables that it is fitted on."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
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
from stagewise.features.generated import (
    ARITHMETIC,
    CROSSES,
    GROUP_STATISTICS,
    FeatureGenerator,
)
from stagewise.features.text import Label, TextColumns
from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.runtime.forking import cached_property

CALENDAR, STATISTICS, COMPONENTS, PAIRS = "calendar", "category_statistics", "components", "pairs"
DERIVED_KINDS = CALENDAR, STATISTICS, COMPONENTS, PAIRS, ARITHMETIC, GROUP_STATISTICS, CROSSES
_FEWEST_ROWS_TO_GENERATE = 400  # with fewer, validation cannot tell a good feature from a lucky one


class Prepared(NamedTuple):
    """Rows whose tables have the derived features too."""

    trainings: list[TrainingSet]  # for each booster, since target statistics depend on its fold
    validation: TrainingSet | None
    excluded: Sequence[int]  # features that new trees may not split on


class _Encoding(NamedTuple):
    encoder: TargetEncoder | None
    values: np.ndarray  # of its lookups


@dataclass(frozen=True)
class FeatureMaker:
    """What is costly is computed once, when a kind of feature first needs it."""

    training: TrainingSet
    constraints: Constraints
    backend: Backend
    residuals: Callable[..., Array]  # the `statistics` of a TargetEncoder, or those after a model
    fit_probe: Callable[[], Model]  # a quick model of the user's columns
    residuals_without: Callable[[Iterable[int]], Array]  # of a quick model of the other columns
    _encodings: dict[tuple, _Encoding] = field(default_factory=dict)

    def worth_trying(self, is_small: bool) -> list[tuple[str, ...]]:
        """The kinds to add in each of a search's trials."""
        training = self.training
        has_numbers = np.count_nonzero(training.schema.category_counts == 0) > 1
        trials = [(COMPONENTS if is_small else PAIRS,) * int(has_numbers)]
        if training.n_rows >= _FEWEST_ROWS_TO_GENERATE and training.schema.n_features > 1:
            generator = self.generator
            found = {GROUP_STATISTICS: generator.group_statistics, CROSSES: generator.crosses}
            trials += [(ARITHMETIC,) * bool(generator.arithmetic), tuple(filter(found.get, found))]
        return list(filter(None, trials))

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
        if ARITHMETIC in kinds or GROUP_STATISTICS in kinds:
            derived = replace(derived, combinations=self.generator.combinations(kinds))
        if encoder := self._encoding(kinds).encoder:
            derived = encoder.added_to(derived)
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
        if not self._was_learned_here(derived, kinds):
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
                if derived.n_looked_up and (encoder := self._encoding(kinds).encoder):
                    parts.insert(0, encoder.encode(is_training, model.seed + number))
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

    def _was_learned_here(self, derived: Derived, kinds: Collection[str]) -> bool:
        """Whether these rows give the same lookups and weights."""
        if derived.n_looked_up and not np.array_equal(self._encoding(kinds).values, derived.values):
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

    def _encoding(self, kinds: Collection[str]) -> _Encoding:
        counts = self.training.schema.category_counts
        has_statistics = STATISTICS in kinds and len(columns_to_encode(counts)) > 0
        crosses = tuple(self.generator.crosses) if CROSSES in kinds else ()
        if not (has_statistics or crosses):
            return _Encoding(None, Derived().values)
        if (has_statistics, crosses) not in self._encodings:
            statistics, pairs = self.residuals(), []
            if has_statistics:
                pairs = pairs_to_encode(counts, len(statistics), self.constraints)
            pairs += [pair for pair in crosses if pair not in pairs and pair[::-1] not in pairs]
            encoder = self.backend.target_encoder(self.training, pairs, statistics)
            values = encoder.added_to(Derived()).values
            self._encodings[has_statistics, crosses] = _Encoding(encoder, values)
        return self._encodings[has_statistics, crosses]

    @cached_property
    def generator(self) -> FeatureGenerator:
        residuals = self.residuals(self._probe)[..., 0]
        return FeatureGenerator(
            self.training, self.constraints, self.backend, self._ranked, residuals
        )

    @cached_property
    def _probe(self) -> Model:
        return self.fit_probe()

    @cached_property
    def _ranked(self) -> np.ndarray:
        """All the columns, the most important first."""
        return np.argsort(-self._probe.feature_importances(), kind="stable")

    @cached_property
    def _by_importance(self) -> np.ndarray:
        """The numeric columns that may be combined."""
        is_numeric = self.training.schema.category_counts[self._ranked] == 0
        return self.constraints.combinable(self._ranked[is_numeric])
