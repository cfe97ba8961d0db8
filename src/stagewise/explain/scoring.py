"""A model's raw scores, whatever its learners are and however they combine."""

from dataclasses import dataclass

import numpy as np

from stagewise.inference.derived import with_derived
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool


@dataclass(frozen=True)
class Scorer:
    model: Model
    predictor: Predictor
    pool: ThreadPool

    def features(self, table: Table) -> Table:
        return with_derived(table, self.model, self.pool)

    def scores(self, table: Table) -> np.ndarray:
        """Rows by outputs."""
        return self.predictor.scores(self.features(table), self.pool)
