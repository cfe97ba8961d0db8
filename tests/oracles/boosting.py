"""Friedman's gradient boosting in NumPy. Each function returns the training rows' scores."""

import numpy as np
from oracles import losses, trees
from scipy.special import logit, softmax


def add_tree(X, y, scores, weights, loss, *, method, leaf_fit, l2, limit, rules, damping=1.0):
    """Each row's step."""
    residuals = -weights * loss.gradient(y, scores)
    hessians = damping * weights * loss.hessian(y, scores) if hasattr(loss, "hessian") else None
    by_newton = method == "newton" and hessians is not None
    sums = np.column_stack([residuals, hessians if by_newton else weights])
    steps = np.empty(len(y))
    for rows in trees.grow(X, sums, trees.Rules(trees.second_order(l2), **rules)):
        if leaf_fit == "newton" and hessians is not None:
            steps[rows] = residuals[rows].sum() / (hessians[rows].sum() + l2)
        else:
            steps[rows] = losses.best_step(loss, y[rows], scores[rows], weights[rows], l2, limit)
    return steps.clip(-limit, limit)


def boost(X, y, weights, loss_at, n_rounds, learning_rate, **options):
    """`loss_at(scores)` is the round's loss, because Huber's changes with the residuals."""
    median = losses.weighted_quantile(y, weights, 0.5)
    scores = np.full(len(y), losses.best_step(loss_at(median), y, 0 * y, weights))
    for _ in range(n_rounds):
        scores += learning_rate * add_tree(X, y, scores, weights, loss_at(scores), **options)
    return scores


def boost_classes(X, y, weights, n_rounds, learning_rate, **options):
    log_totals, loss = np.log(np.bincount(y, weights)), losses.Logistic()
    scores, n_classes = np.tile(log_totals - log_totals.mean(), (len(y), 1)), len(log_totals)
    options["damping"] = n_classes / (n_classes - 1)
    for _ in range(n_rounds):
        for k, log_odds in enumerate(logit(softmax(scores, axis=1)).T):
            steps = add_tree(X, 1.0 * (y == k), log_odds, weights, loss, **options)
            scores[:, k] += learning_rate * steps
    return scores
