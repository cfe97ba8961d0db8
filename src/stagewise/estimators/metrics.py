"""A model's scores on a table, beside those of the best constant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.data.target_forms import has_comparable_pair
from stagewise.estimators.predicting import PredictsClasses, quantile_levels
from stagewise.estimators.tasks import is_ranker, is_survival
from stagewise.runtime.shard import Shard

Scores = dict[str, tuple[float, float]]  # for each measure, the model's and the constant's

_N_SHUFFLES = 10


@dataclass(frozen=True)
class Truth:
    """The true values to score against, with `y` as a `TrainingSet` holds it."""

    y: np.ndarray
    weights: np.ndarray  # all above 0
    offset: np.ndarray | None = None
    queries: np.ndarray | None = None

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def of_target(self, at: int) -> "Truth":
        offset = self.offset if self.offset is None or self.offset.ndim == 1 else self.offset[:, at]
        return replace(self, y=self.y[:, at], offset=offset)

    def offset_or_zeros(self) -> np.ndarray:
        return np.broadcast_to(0.0, len(self.y)) if self.offset is None else self.offset


def model_scores(
    model: Any,
    predicted: np.ndarray,
    truth: Truth,
    known: Truth | None = None,
    target_names: Sequence[str] = (),
) -> Scores:
    """The measures that suit the model's `responses`. Several targets need their names.

    The constant is the best one for the `known` rows, which by default are the scored ones.
    """
    known = known or truth
    if is_survival(model):
        return {"concordance": (concordance(truth.y, predicted, truth.weights), 0.5)}
    if isinstance(model, PredictsClasses):
        if truth.y.ndim == 2:
            return _label_scores(predicted, truth, known)
        return _classification_scores(predicted, truth, known)
    if is_ranker(model):
        return _ranking_scores(model, predicted, truth)
    if truth.y.ndim == 1:
        return _regression_scores(model, predicted, truth, known)
    scores: Scores = {}
    for at, name in enumerate(target_names):
        own = _regression_scores(model, predicted[:, at], truth.of_target(at), known.of_target(at))
        scores |= {f"{name}: {measure}": pair for measure, pair in own.items()}
    return scores


def concordance(y: np.ndarray, risks: np.ndarray, weights: np.ndarray | None) -> float:
    """Harrell's, of signed times. A pair of rows counts for the product of their weights."""
    from stagewise.backends.choice import open_backend

    weights = np.ones(len(y)) if weights is None else weights
    if not has_comparable_pair(y[weights > 0]):
        raise ValueError("No two rows can be compared: none is known to outlast another's event.")
    return open_backend(1, Shard.whole(len(y))).concordance(y, weights, risks)


def _label_scores(probabilities: np.ndarray, truth: Truth, known: Truth) -> Scores:
    """Means over the labels, of each measure that they all have."""
    each = [
        _classification_scores(
            np.column_stack([1 - own, own]), truth.of_target(at), known.of_target(at)
        )
        for at, own in enumerate(probabilities.T)
    ]
    commoner = np.average(known.y, 0, known.weights) > 0.5
    ours, constant = (
        truth.mean((truth.y == guess).all(axis=1)) for guess in (probabilities > 0.5, commoner)
    )
    return {"share of rows with every label right": (ours, constant)} | {
        f"mean {name}": tuple(np.mean([scores[name] for scores in each], axis=0))
        for name in each[0]
        if all(name in scores for scores in each)
    }


def _classification_scores(probabilities: np.ndarray, truth: Truth, known: Truth) -> Scores:
    y, (n_rows, n_classes) = truth.y, probabilities.shape
    totals = np.bincount(known.y, known.weights, n_classes)
    priors = totals / totals.sum()
    of_truth = np.maximum(probabilities[np.arange(n_rows), y], tiny := np.finfo(float).eps)
    is_right = probabilities.argmax(axis=1) == y
    scores = {
        "accuracy": (truth.mean(is_right), truth.mean(priors.argmax() == y)),
        "log loss": (
            truth.mean(np.log(1 / of_truth)),
            truth.mean(np.log(1 / np.maximum(priors[y], tiny))),
        ),
    }
    if n_classes == 2 and np.ptp(y):
        scores["area under the ROC curve"] = _roc_area(probabilities[:, 1], truth), 0.5
    return scores


def _roc_area(probabilities: np.ndarray, truth: Truth) -> float:
    """How often a positive row is above a negative one. Tracing the curve takes far more memory."""

    def sorted_class(is_chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(chosen := probabilities[is_chosen])
        return chosen[order], truth.weights[is_chosen][order]

    negatives, below = sorted_class(truth.y == 0)
    below = np.append(0, below.cumsum())
    positives, weights = sorted_class(truth.y == 1)
    beaten = below[negatives.searchsorted(positives, "left")]
    beaten += below[negatives.searchsorted(positives, "right")]  # so a tie counts half
    return float(np.average(beaten, weights=weights) / (2 * below[-1]))


def _ranking_scores(model: Any, predicted: np.ndarray, truth: Truth) -> Scores:
    """A constant sets no order, so it gets the mean of some random ones."""
    from stagewise.backends.choice import open_backend

    assert truth.queries is not None
    if not truth.y.any():
        raise ValueError("NDCG needs a relevant row, but every grade to score on is 0.")
    queries = np.unique(truth.queries, return_inverse=True)[1]
    backend = open_backend(model.n_jobs, Shard.whole(len(queries)))
    ndcg = backend.ndcg(queries, truth.y.copy(), truth.weights.copy(), model.ndcg_at)
    random = np.random.default_rng(0)
    by_chance = np.mean([ndcg(random.random(len(predicted))) for _ in range(_N_SHUFFLES)])
    return {f"NDCG at {model.ndcg_at}": (ndcg(predicted), float(by_chance))}


def _regression_scores(model: Any, predicted: np.ndarray, truth: Truth, known: Truth) -> Scores:
    if levels := quantile_levels(model):
        return _quantile_scores(levels, predicted.reshape(len(predicted), -1), truth, known)
    if model.loss in LOG_LINKED:
        power = {"poisson": 1, "gamma": 2}.get(model.loss, model.tweedie_power)
        return {f"{model.loss} deviance": _deviances(power, predicted, truth, known)}
    y, offset = truth.y, truth.offset_or_zeros()
    mean = offset + known.mean(known.y - known.offset_or_zeros())
    median = offset + _best_quantile(0.5, known)
    ours, constant, variance = (
        truth.mean((y - guess) ** 2) for guess in (predicted, mean, truth.mean(y))
    )
    scores = {
        "root mean squared error": (ours**0.5, constant**0.5),
        "mean absolute error": (truth.mean(abs(y - predicted)), truth.mean(abs(y - median))),
    }
    has_spread = np.ptp(y) and variance
    return scores | ({"R²": (1 - ours / variance, 1 - constant / variance)} if has_spread else {})


def _deviances(
    power: float, predicted: np.ndarray, truth: Truth, known: Truth
) -> tuple[float, float]:
    """The constant is the one rate, for each unit of exposure, that has the least deviance."""
    from sklearn import metrics

    exposure = np.exp(known.offset_or_zeros())
    rate = known.mean(known.y * exposure ** (1 - power)) / known.mean(exposure ** (2 - power))

    def deviance(means: np.ndarray) -> float:
        positive = np.maximum(means, np.finfo(float).tiny)
        return metrics.mean_tweedie_deviance(
            truth.y, positive, sample_weight=truth.weights, power=power
        )

    return deviance(predicted), deviance(rate * np.exp(truth.offset_or_zeros()))


def _quantile_scores(
    levels: list[float], predicted: np.ndarray, truth: Truth, known: Truth
) -> Scores:
    from sklearn import metrics

    pinball = partial(metrics.mean_pinball_loss, truth.y, sample_weight=truth.weights)
    losses, coverages = [], {}
    for level, ours in zip(levels, predicted.T, strict=True):
        constant = truth.offset_or_zeros() + _best_quantile(level, known)
        losses.append((pinball(ours, alpha=level), pinball(constant, alpha=level)))
        name = f"share at or below the prediction (aim: {level:g})"
        coverages[name] = truth.mean(truth.y <= ours), truth.mean(truth.y <= constant)
    return {"pinball loss": tuple(np.mean(losses, axis=0)), **coverages}


def _best_quantile(level: float, known: Truth) -> float:
    rest = known.y - known.offset_or_zeros()
    return float(np.quantile(rest, level, method="inverted_cdf", weights=known.weights))
