"""Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000): Real AdaBoost with Newton steps.

On labels of -1 and +1, weighted least squares chooses the same splits as Gini impurity.
"""

import numpy as np

from stagewise.algorithms.real import LeafValue, RealAdaBoost
from stagewise.algorithms.weak_learners import ratio


def weighted_mean(negative: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return ratio(positive - negative, positive + negative)


class GentleAdaBoost(RealAdaBoost):
    def leaf_value(self) -> LeafValue:
        return weighted_mean
