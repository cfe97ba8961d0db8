"""What AdaBoost makes of one row: `(y, learner's prediction, scale) -> number`."""

from stagewise.formulas.elementary import exp
from stagewise.runtime.compiling import inlined


@inlined
def mistake(label: int, vote: int, _: float) -> float:
    return vote != label


@inlined
def margin(label: int, score: float, _: float) -> float:
    """`y * f(x)`, where the labels 0 and 1 stand for -1 and +1."""
    return (2 * label - 1) * score


@inlined
def absolute_residual(y: float, prediction: float, _: float) -> float:
    return abs(y - prediction)


# The losses of AdaBoost.R2, which lie between 0 and 1.


@inlined
def linear_loss(y: float, prediction: float, largest_residual: float) -> float:
    residual = abs(y - prediction)
    return residual / largest_residual if residual < largest_residual else 1.0


@inlined
def square_loss(y: float, prediction: float, largest_residual: float) -> float:
    loss = linear_loss(y, prediction, largest_residual)
    return loss * loss


@inlined
def exponential_loss(y: float, prediction: float, largest_residual: float) -> float:
    return 1 - exp(-linear_loss(y, prediction, largest_residual))
