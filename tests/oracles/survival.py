"""Survival's formulas, straight from their definitions, and a table to try them on."""

import numpy as np


def as_records(events, times):
    return np.rec.fromarrays([np.asarray(events, bool), times], names="event,time").view(np.ndarray)


def weibull_sample(n_rows=400, seed=0):
    """Columns, outcomes and true risks. The cumulative hazard is time² * exp(risk)."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    risks = X[:, 0] + 0.7 * (X[:, 1] > 0)
    failures = np.sqrt(random.exponential(size=n_rows) / np.exp(risks))
    censorings = random.exponential(2.0, n_rows)
    return X, as_records(failures <= censorings, np.minimum(failures, censorings)), risks


def efron_loss(events, times, weights, scores):
    ratios, total = weights * np.exp(scores), -(weights * scores)[events].sum()
    for time in np.unique(times[events]):
        is_tied = events & (times == time)
        for gone in np.arange(is_tied.sum()) / is_tied.sum():
            at_risk = ratios[times >= time].sum() - gone * ratios[is_tied].sum()
            total += weights[is_tied].mean() * np.log(at_risk)
    return total


def concordance(events, times, weights, risks):
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = np.outer(weights * events, weights) * outlasts
    return (pairs * (1 + np.sign(risks[:, None] - risks)) / 2).sum() / pairs.sum()
