"""Scores on held-out rows, beside those of the best constant."""

from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import metrics

from stagewise.cli.algorithms import Recipe, Task
from stagewise.cli.printing import say

MIN_HELD_ROWS = 2

Scores = dict[str, tuple[float, float]]  # for each measure, the model's and the constant's


def report_holdout(recipe: Recipe, task: Task, X: pa.Table, y: np.ndarray, share: float) -> None:
    """Fit on the other rows and print the scores, if there are enough rows."""
    classify = task is Task.CLASSIFICATION
    strata = (
        pa.array(y).dictionary_encode().indices.to_numpy() if classify else np.zeros(len(y), int)
    )
    held = held_out_rows(strata, share, recipe.parameters["random_state"])
    if held.sum() < MIN_HELD_ROWS:
        say("Too few rows to hold any out for a score.")
        return
    model = recipe.estimator(task).fit(X.filter(~held), y[~held])
    score = _classification_scores if classify else _regression_scores
    say(f"{f'On {held.sum():,} held-out rows':<28}{'model':>12}{'constant':>12}")
    for name, (ours, constant) in score(model, X.filter(held), y[held], y[~held]).items():
        say(f"  {name:<26}{ours:>12.5g}{constant:>12.5g}")


def held_out_rows(strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A random `share` of each stratum, rounded down so that training sees every class."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.bincount(strata)
    place = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.zeros(len(order), bool)
    held[order] = place < np.repeat((share * sizes).astype(int), sizes)
    return held


def _classification_scores(model: Any, X: pa.Table, y: np.ndarray, y_train: np.ndarray) -> Scores:
    truth = np.searchsorted(model.classes_, y)
    priors = np.bincount(np.searchsorted(model.classes_, y_train)) / len(y_train)
    probabilities = model.predict_proba(X)
    of_truth = np.maximum(probabilities[np.arange(len(y)), truth], np.finfo(float).eps)
    return {
        "accuracy": (
            np.mean(probabilities.argmax(axis=1) == truth),
            np.mean(priors.argmax() == truth),
        ),
        "log loss": (-np.log(of_truth).mean(), -np.log(priors[truth]).mean()),
    }


def _regression_scores(model: Any, X: pa.Table, y: np.ndarray, y_train: np.ndarray) -> Scores:
    predicted = model.predict(X)

    def compare(measure: Any, constant: Any, **options: float) -> tuple[float, float]:
        return measure(y, predicted, **options), measure(y, np.full(len(y), constant), **options)

    if model.loss == "quantile":
        level = model.quantile
        best = np.quantile(y_train, level)
        return {"pinball loss": compare(metrics.mean_pinball_loss, best, alpha=level)}
    return {
        "root mean squared error": compare(metrics.root_mean_squared_error, y_train.mean()),
        "mean absolute error": compare(metrics.mean_absolute_error, np.median(y_train)),
    }
