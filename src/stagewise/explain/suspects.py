"""The rows that boosting fitted last or never, whose labels are the likeliest to be wrong.

Enough rounds fit even a wrong label, but only after the rounds that found the real pattern. So
rows are judged by their score averaged over the rounds, not by the last.
"""

from dataclasses import replace

import numpy as np

from stagewise.backends.cpu.prediction import Predictor
from stagewise.explain.scoring import Scorer
from stagewise.model.fitted import MEDIAN
from stagewise.model.table import Table


def suspect_rows(scorer: Scorer, table: Table, y: np.ndarray) -> np.ndarray:
    scores = _mean_over_rounds(scorer, table)
    if scorer.model.classes is None:
        doubts = np.abs(y - scores[:, 0])
    else:
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        is_true = y[:, None] == np.arange(scores.shape[1])
        doubts = np.where(is_true, -np.inf, scores).max(axis=1) - scores[is_true]
    return np.argsort(-doubts, kind="stable")


def _mean_over_rounds(scorer: Scorer, table: Table) -> np.ndarray:
    model, forest = scorer.model, scorer.model.forest
    if model.link == MEDIAN or not model.n_rounds:
        return scorer.scores(table)
    if model.foreign:
        return sum(scorer.predictor.staged_scores(table, scorer.team)) / model.n_rounds
    # A tree counts in its own round and in all that follow.
    presence = 1 - np.arange(forest.n_trees) // forest.trees_per_round / forest.n_rounds
    values = forest.values * presence.repeat(np.diff(forest.tree_starts))[:, None]
    predictor = Predictor(replace(forest, values=values), model.category_counts)
    return predictor.scores(scorer.features(table), scorer.team)
