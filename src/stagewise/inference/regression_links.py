"""The links of regression, which are applied after the compiled predictor."""

from collections.abc import Callable

import numpy as np

from stagewise.inference.trees import Predictor
from stagewise.model.fitted import LOG, SORTED
from stagewise.model.forest import Forest
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool

# Sorting quantiles that cross never raises their total pinball loss (Chernozhukov et al. 2010).
_RESPONSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {LOG: np.exp, SORTED: np.sort}


def linked_predictor(forest: Forest, counts: np.ndarray, link: str, scale: float) -> Predictor:
    if link in _RESPONSES:
        return _LinkedAfterwards(forest, counts, link)
    return Predictor(forest, counts, link, scale)


class _LinkedAfterwards(Predictor):
    def __init__(self, forest: Forest, category_counts: np.ndarray, link: str) -> None:
        super().__init__(forest, category_counts)
        self._respond, self._given = _RESPONSES[link], (forest, category_counts, link)

    def __reduce__(self) -> tuple[type, tuple[Forest, np.ndarray, str]]:
        return type(self), self._given

    def apply_link(self, scores: np.ndarray) -> np.ndarray:
        return self._respond(scores)

    def responses(self, table: Table, pool: ThreadPool) -> np.ndarray:
        return self._respond(self.scores(table, pool))

    def row_responses(self, X: np.ndarray) -> np.ndarray:
        return self._respond(super().row_responses(X))
