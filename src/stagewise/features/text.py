"""Choosing the columns that are read as text, and their linear models."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Array, Backend, TextEncoder
from stagewise.data.categories import digested
from stagewise.data.parameters import named_columns
from stagewise.data.texts import FEWEST_STRINGS
from stagewise.data.training import TrainingSet
from stagewise.features.constraints import Constraints
from stagewise.model.derived import Derived
from stagewise.model.schema import Schema
from stagewise.runtime.forking import cached_property

Label = str | int  # a column's name, or its position if it has none


@dataclass(frozen=True)
class TextColumns:
    training: TrainingSet
    constraints: Constraints
    backend: Backend
    residuals: Callable[[], Array]
    residuals_without: Callable[[Iterable[int]], Array]
    _encoders: dict[int, TextEncoder] = field(default_factory=dict)

    def encoder(self, column: int) -> TextEncoder:
        if column not in self._encoders:
            self._encoders[column] = self.backend.text_encoder(self.training, column, self._targets)
        return self._encoders[column]

    def predictive(self) -> tuple[Label, ...]:
        """What `text_features="auto"` comes to."""
        columns = [at for at in self._allowed if self.encoder(at).is_predictive()]
        return labels_of(columns, self.training.schema)

    @property
    def _allowed(self) -> list[int]:
        return [
            at for at in self.training.schema.text_columns if at not in self.constraints.excluded
        ]

    @cached_property
    def _targets(self) -> list[Array]:
        """What the other columns leave unexplained, and then all that there is to explain.

        The first shows an effect of text that stronger columns would drown. Its model leaves out
        every column that might be text, so that it does not depend on which of them are.
        """
        counts = self.training.schema.category_counts
        left_out = {*np.flatnonzero(counts >= FEWEST_STRINGS).tolist(), *self.constraints.excluded}
        if len(left_out) == len(counts):
            return [self.residuals()]
        return [self.residuals_without(sorted(left_out)), self.residuals()]

    def added_to(self, derived: Derived, labels: Collection[Label]) -> Derived:
        schema = self.training.schema
        columns = [at for at in self._allowed if labels_of([at], schema)[0] in labels]
        return replace(derived, texts=tuple(self.encoder(at).model for at in columns))


def named_text(text_features: Any, schema: Schema) -> tuple[Label, ...]:
    """A column that was empty has no text to read."""
    named = named_columns(text_features, schema, "text_features")
    return labels_of((at for at in named if not schema.column(at).is_empty), schema)


def labels_of(positions: Iterable[int], schema: Schema) -> tuple[Label, ...]:
    return tuple(at if schema.names is None else schema.names[at] for at in sorted(positions))


def schema_for(derived: Derived, schema: Schema) -> Schema:
    """Only the columns that have a linear model stay text, and those keep only digests."""
    described, used = dict(schema.described), {text.column for text in derived.texts}
    for at in schema.text_columns:
        column = described[at]
        if at not in used:
            described[at] = replace(column, is_text=False)
        elif not column.has_digests:
            described[at] = replace(
                column, categories=digested(column.categories), has_digests=True
            )
    return replace(schema, described=described) if schema.text_columns else schema
