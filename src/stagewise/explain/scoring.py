"""A model's raw scores, whatever its learners are and however they combine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.inference.derived import derive, extended
from stagewise.model.fitted import MEDIAN, Model
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool


@dataclass(frozen=True)
class Scorer:
    model: Model
    predictor: Any
    pool: ThreadPool

    @property
    def sums_trees(self) -> bool:
        return self.model.link != MEDIAN and not self.model.external

    def features(self, table: Table) -> Table:
        """The user's columns, then the derived ones."""
        derived, schema = self.model.derived, self.model.schema
        if not derived.n_features:
            return table
        return extended(table, derive(table, derived, schema, self.pool))

    def scores(self, table: Table) -> np.ndarray:
        """Rows by outputs."""
        if self.model.link == MEDIAN:
            return self.predictor.medians(self.features(table), self.pool)[:, None]
        return self.predictor.scores(self.features(table), self.pool)
