"""The gain of a split. These work on numbers and on vectors alike."""

from typing import Any

from stagewise.runtime.compiling import inlined


@inlined
def imbalance(left_sum: Any, right_sum: Any, left_fraction: Any, right_fraction: Any) -> Any:
    """The square of how far the left sum is from its proportion of the total.

    With sums L and R and weights a and b, whose fractions of a + b are p and q,
    L²/a + R²/b - (L + R)²/(a + b) = imbalance / (p·q·(a + b)).
    The right side subtracts no nearly equal squares, so float32 is enough for it. Added up over
    the classes' weights, the same expression is the decrease in Gini impurity.
    """
    difference = left_sum * right_fraction - right_sum * left_fraction
    return difference * difference


@inlined
def splitting_penalty(total: float, weight: float, l2: float) -> float:
    """What the gain loses because two leaves each pay the L2 penalty that one paid before."""
    return total * total * l2 / ((weight + l2) * (weight + 2 * l2))


@inlined
def absorbed(total: Any, l1: float) -> Any:
    """The part of a leaf's sum that the L1 penalty takes away."""
    return min(max(total, -l1), l1)


@inlined
def penalised_imbalance(
    left_sum: Any, right_sum: Any, left_fraction: Any, right_fraction: Any, l1: float
) -> Any:
    """`imbalance / (p·q)` for sums that L1 has shrunk, which no longer add up to their parent's."""
    left, right = left_sum - absorbed(left_sum, l1), right_sum - absorbed(right_sum, l1)
    excess = absorbed(left_sum + right_sum, l1) - absorbed(left_sum, l1) - absorbed(right_sum, l1)
    between = imbalance(left, right, left_fraction, right_fraction)
    return between / (left_fraction * right_fraction) + excess * (2 * (left + right) - excess)
