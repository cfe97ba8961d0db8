"""Predicting from a model whose learners are foreign, or vote by weighted median."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from stagewise.inference.trees import MedianPredictor, Predictor, weighted_medians
from stagewise.model.batched import FitTable, joined
from stagewise.model.fitted import MEDIAN, Model
from stagewise.model.table import DenseTable, Table
from stagewise.model.trees import Tree, assemble, take_apart
from stagewise.runtime.threads import ThreadPool, thread_pool


def predictor_for(model: Model) -> Any:
    counts = model.schema.category_counts
    if model.link == MEDIAN:
        if model.external:
            return ForeignMedians(model)
        return MedianPredictor(model.forest, counts, model.estimator_weights)
    if model.external:
        return ForeignSums(model)
    return Predictor(model.forest, counts, model.link, model.link_scale)


def tree_predictor(tree: Tree, model: Model) -> Predictor:
    """What one of the model's trees adds to the scores."""
    alone = assemble([tree], np.zeros(len(model.forest.baseline)), 1)
    return Predictor(alone, model.schema.category_counts)


def each_prediction(model: Model, table: FitTable, pool: ThreadPool) -> Iterator[np.ndarray]:
    """What each learner of a regression model predicts."""
    matrix = model.external and model.external[0].present(table)
    for term in model.external:
        yield term.values(matrix)[0]
    for tree in take_apart(model.forest):
        yield joined(table, partial(tree_predictor(tree, model).scores, pool=pool))[:, 0]


class ForeignSums:
    """Stands in for a `Predictor`."""

    def __init__(self, model: Model) -> None:
        self._model, counts = model, model.schema.category_counts
        self.apply_link = Predictor(model.forest, counts, model.link, model.link_scale).apply_link

    def staged_scores(self, table: Table, pool: ThreadPool) -> Iterator[np.ndarray]:
        terms, forest = self._model.external, self._model.forest
        matrix, rows = terms[0].present(table), np.arange(table.n_rows)
        scores = np.tile(forest.baseline, (table.n_rows, 1))
        for count, term in enumerate(terms, 1):
            values, outputs = term.values(matrix)
            scores[rows, outputs] += values
            if count % forest.trees_per_round == 0:
                yield scores.copy()

    def scores(self, table: Table, pool: ThreadPool) -> np.ndarray:
        for scores in self.staged_scores(table, pool):
            last = scores
        return last

    def responses(self, table: Table, pool: ThreadPool) -> np.ndarray:
        return self.apply_link(self.scores(table, pool))

    def row_responses(self, X: np.ndarray) -> np.ndarray:
        return self.responses(DenseTable(X.T, len(X)), thread_pool(1))


class ForeignMedians:
    """Stands in for a `MedianPredictor`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def medians(self, table: Table, pool: ThreadPool) -> np.ndarray:
        return weighted_medians(self._predictions(table, pool), self._model.estimator_weights, pool)

    def staged_medians(self, table: Table, pool: ThreadPool) -> Iterator[np.ndarray]:
        predictions, estimator_weights = (
            self._predictions(table, pool),
            self._model.estimator_weights,
        )
        for count in range(1, len(estimator_weights) + 1):
            yield weighted_medians(predictions[:, :count], estimator_weights[:count], pool)

    def _predictions(self, table: Table, pool: ThreadPool) -> np.ndarray:
        return np.column_stack(list(each_prediction(self._model, table, pool)))
