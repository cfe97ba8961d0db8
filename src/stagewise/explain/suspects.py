"""The rows that boosting fitted last or never, whose labels are the likeliest to be wrong.

Enough rounds fit even a wrong label, but only after the rounds that found the real pattern. So
rows are ranked by their score averaged over the rounds, not by the last.
"""

import functools
from dataclasses import replace

import numpy as np

from stagewise.inference.derived import with_derived
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool


def suspect_rows(
    model: Model,
    predictor: Predictor,
    pool: ThreadPool,
    table: Table,
    y: np.ndarray,
    offsets: np.ndarray | None,
) -> np.ndarray:
    scores = _mean_over_rounds(model, predictor, pool, table)
    scores = scores if offsets is None else scores + offsets
    if model.is_multilabel:
        _check_width(y, scores)
        suspicion = ((1 - 2 * y) * scores).max(axis=1)
    elif model.classes is None:
        suspicion = _scaled_residuals(scores, y.reshape(len(y), -1), model.link)
    else:
        suspicion = -true_class_leads(scores, y)
    return np.argsort(-suspicion, kind="stable")


def true_class_leads(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far the score of each row's class is ahead of the best other class."""
    if scores.shape[1] == 1:
        return (2.0 * labels - 1) * scores[:, 0]
    is_given = labels[:, None] == np.arange(scores.shape[1])
    return scores[is_given] - np.where(is_given, -np.inf, scores).max(axis=1)


def _scaled_residuals(scores: np.ndarray, y: np.ndarray, link: Link) -> np.ndarray:
    """Each row's largest residual, in units of that target's mean residual."""
    if link is Link.SORTED:
        scores = np.median(scores, axis=1, keepdims=True)
    _check_width(y, scores)
    if link is Link.LOG:  # the square root stabilises a variance that grows with the mean
        y, scores = np.sign(y) * np.sqrt(np.abs(y)), np.exp(scores / 2)
    residuals = np.abs(y - scores)
    return (residuals / np.maximum(residuals.mean(axis=0), np.finfo(float).tiny)).max(axis=1)


def _check_width(y: np.ndarray, scores: np.ndarray) -> None:
    if y.shape != scores.shape:
        raise ValueError(
            f"y has {y.shape[1]} columns, but the model has {scores.shape[1]} targets."
        )


def _mean_over_rounds(
    model: Model, predictor: Predictor, pool: ThreadPool, table: Table
) -> np.ndarray:
    forest = model.forest
    if not model.n_rounds:
        return predictor.scores(with_derived(table, model, pool), pool)
    if not predictor.sums_trees:
        stages = predictor.staged_scores(table, pool)
        return functools.reduce(np.add, stages) / model.n_rounds
    # A tree counts in its own round and in all that follow.
    presence = 1 - np.arange(forest.n_trees) // forest.trees_per_round / forest.n_rounds
    values = forest.values * presence.repeat(np.diff(forest.tree_starts))[:, None]
    predictor = Predictor(replace(forest, values=values), model.category_counts)
    return predictor.scores(with_derived(table, model, pool), pool)
