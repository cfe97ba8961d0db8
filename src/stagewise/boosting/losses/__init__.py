"""The losses of gradient boosting. Each is a thin class around a formula."""

from typing import Any

from stagewise.boosting.losses.base import Loss
from stagewise.boosting.losses.classification import Exponential, LogLoss, Multinomial
from stagewise.boosting.losses.custom import CustomLoss
from stagewise.boosting.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from stagewise.boosting.problem import Problem

__all__ = ["Loss", "make_loss"]


def make_loss(loss: Any, problem: Problem, alpha: float = 0.9, quantile: float = 0.5) -> Loss:
    """`loss` is a name, or a user's object."""
    if loss == "log_loss":
        return LogLoss(problem) if problem.n_classes == 2 else Multinomial(problem)
    if problem.n_classes not in (0, 2):
        raise ValueError(
            f"loss={loss!r} needs two classes, but y has {problem.n_classes} "
            f"{'class' if problem.n_classes == 1 else 'classes'}. Use loss='log_loss'."
        )
    if not isinstance(loss, str):
        return CustomLoss(problem, loss)
    if loss == "huber":
        return Huber(problem, alpha)
    if loss == "quantile":
        return Quantile(problem, quantile)
    plain = {
        "squared_error": SquaredError,
        "absolute_error": AbsoluteError,
        "exponential": Exponential,
    }
    return plain[loss](problem)
