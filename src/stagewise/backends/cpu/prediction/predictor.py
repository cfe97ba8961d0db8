"""Scores, probabilities, leaves and medians of a forest, by plain traversal."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, log_expit, softmax

from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.team import Team, team_of


class Predictor:
    def __init__(
        self,
        forest: Forest,
        category_counts: np.ndarray,
        link: str = "identity",
        link_scale: float = 1.0,
    ) -> None:
        self.forest, self.link, self.link_scale = forest, link, link_scale

    def leaves(self, table: Table, team: Team) -> np.ndarray:
        nodes, sets = self.forest.nodes, self.forest.category_sets
        used = np.unique(nodes["feature"][nodes["feature"] != LEAF])
        if isinstance(table, SparseTable):
            cells = table.matrix[:, used].toarray().T
        else:
            cells = np.array([table.columns[feature] for feature in used], np.float64)
        leaves = np.zeros((self.forest.n_trees, table.n_rows), np.int32)
        for root, reached in zip(self.forest.tree_starts, leaves, strict=False):
            while len(rows := np.flatnonzero(nodes["feature"][root + reached] != LEAF)):
                node = nodes[root + reached[rows]]
                value = cells[np.searchsorted(used, node["feature"]), rows]
                numeric = (node["set_size"] == 0) & ~np.isnan(value)
                left = np.where(numeric, value <= node["threshold"], node["missing_left"])
                known = (value >= 0) & (value < node["set_size"])
                code = value[known].astype(np.int64)
                left[known] = sets[node["set_start"][known] + code // 8] >> code % 8 & 1
                reached[rows] = node["left"] + 1 - left
        return np.ascontiguousarray(leaves.T)

    def staged_scores(self, table: Table, team: Team) -> Iterator[np.ndarray]:
        forest, rows = self.forest, np.arange(table.n_rows)[:, None]
        scores = np.tile(forest.baseline, (table.n_rows, 1))
        for tree, leaves in enumerate((self.leaves(table, team) + forest.tree_starts[:-1]).T):
            outputs = forest.nodes["output"][leaves, None] + np.arange(forest.values.shape[1])
            scores[rows, outputs] += forest.values[leaves]
            if (tree + 1) % forest.trees_per_round == 0:
                yield scores.copy()

    def scores(self, table: Table, team: Team) -> np.ndarray:
        scores = np.tile(self.forest.baseline, (table.n_rows, 1))
        for stage in self.staged_scores(table, team):
            scores = stage
        return scores

    def apply_link(self, scores: np.ndarray) -> np.ndarray:
        if self.link == "identity":
            return scores
        scaled = scores * self.link_scale
        if self.link == "logistic":
            return expit(np.hstack([-scaled, scaled]))
        return softmax(scaled if self.link == "softmax" else log_expit(scaled), axis=1)

    def responses(self, table: Table, team: Team) -> np.ndarray:
        return self.apply_link(self.scores(table, team))

    def row_responses(self, X: np.ndarray) -> np.ndarray:
        responses = self.responses(DenseTable(X.T, len(X)), team_of(1))
        return responses[:, 0] if self.link == "identity" and responses.shape[1] == 1 else responses


class MedianPredictor:
    def __init__(
        self, forest: Forest, category_counts: np.ndarray, tree_weights: np.ndarray
    ) -> None:
        self.predictor, self.tree_weights = Predictor(forest, category_counts), tree_weights

    def _predictions(self, table: Table, team: Team) -> np.ndarray:
        forest = self.predictor.forest
        return forest.values[self.predictor.leaves(table, team) + forest.tree_starts[:-1], 0]

    def medians(self, table: Table, team: Team) -> np.ndarray:
        return weighted_medians(self._predictions(table, team), self.tree_weights, team)

    def staged_medians(self, table: Table, team: Team) -> Iterator[np.ndarray]:
        predictions = self._predictions(table, team)
        for count in range(1, len(self.tree_weights) + 1):
            yield weighted_medians(predictions[:, :count], self.tree_weights[:count], team)


def weighted_medians(predictions: np.ndarray, weights: np.ndarray, team: Team) -> np.ndarray:
    order = np.argsort(predictions, axis=1)
    reached = np.cumsum(weights[order], axis=1)
    rows = np.arange(len(predictions))
    return predictions[rows, order[rows, np.argmax(reached >= reached[:, -1:] / 2, axis=1)]]
