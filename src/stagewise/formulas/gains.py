"""What a split is worth. These work on numbers and on vectors alike."""

from typing import Any

from stagewise.runtime.compiling import inlined


@inlined
def imbalance(left_sum: Any, right_sum: Any, left_share: Any, right_share: Any) -> Any:
    """The square of how far the left sum is from its share of the total.

    With sums L and R and weights a and b, whose shares are p and q,
    L²/a + R²/b - (L + R)²/(a + b) = imbalance / (p·q·(a + b)).
    The right side subtracts no nearly equal squares, so float32 is enough for it. Added up over
    the classes' weights, the same expression is the fall in Gini impurity.
    """
    difference = left_sum * right_share - right_sum * left_share
    return difference * difference


@inlined
def splitting_penalty(total: float, weight: float, l2: float) -> float:
    """What the gain loses because two leaves each pay the L2 penalty that one paid before."""
    return total * total * l2 / ((weight + l2) * (weight + 2 * l2))
