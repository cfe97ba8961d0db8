"""Boosting as forward stagewise additive modelling."""

from stagewise.estimators.adaboost import AdaBoostClassifier
from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.logitboost import LogitBoostClassifier
from stagewise.estimators.persistence import load
from stagewise.estimators.r2 import AdaBoostRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "LogitBoostClassifier",
    "load",
]
