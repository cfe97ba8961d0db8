"""A model's scores on a table, beside those of the best constant for that table."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

Scores = dict[str, tuple[float, float]]


def classification_scores(y: np.ndarray, probabilities: np.ndarray) -> Scores:
    """`y` holds positions in the classes."""
    n_rows, n_classes = probabilities.shape
    shares = np.bincount(y, minlength=n_classes) / n_rows
    of_truth = np.maximum(probabilities[np.arange(n_rows), y], np.finfo(float).eps)
    scores = {
        "accuracy": (np.mean(probabilities.argmax(axis=1) == y), shares.max()),
        "log loss": (np.log(1 / of_truth).mean(), np.log(1 / shares[y]).mean()),
    }
    if n_classes == 2 and shares.all():
        scores["area under the ROC curve"] = metrics.roc_auc_score(y, probabilities[:, 1]), 0.5
    return scores


def regression_scores(y: np.ndarray, predicted: np.ndarray, quantile: float | None) -> Scores:
    def compare(measure: Any, constant: Any) -> tuple[float, float]:
        return measure(y, predicted), measure(y, np.full(len(y), constant))

    if quantile is not None:
        best = np.quantile(y, quantile, method="inverted_cdf")
        return {
            "pinball loss": compare(partial(metrics.mean_pinball_loss, alpha=quantile), best),
            f"share at or below the prediction (aim: {quantile:g})": compare(_share_below, best),
        }
    scores = {
        "root mean squared error": compare(metrics.root_mean_squared_error, y.mean()),
        "mean absolute error": compare(metrics.mean_absolute_error, np.median(y)),
    }
    return scores | ({"R²": (metrics.r2_score(y, predicted), 0.0)} if np.ptp(y) else {})


def _share_below(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean(y <= predicted))
