"""Boosting as forward stagewise additive modelling."""

from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.persistence import load

__all__ = ["GradientBoostingClassifier", "GradientBoostingRegressor", "load"]
