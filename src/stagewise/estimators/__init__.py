"""The public estimators. Importing them all tells `load` of every class."""

from stagewise.estimators import old_pickles
from stagewise.estimators.adaboost import AdaBoostClassifier as AdaBoostClassifier
from stagewise.estimators.gradient import GradientBoostingClassifier as GradientBoostingClassifier
from stagewise.estimators.gradient import GradientBoostingRegressor as GradientBoostingRegressor
from stagewise.estimators.logitboost import LogitBoostClassifier as LogitBoostClassifier
from stagewise.estimators.persistence import load as load
from stagewise.estimators.r2 import AdaBoostRegressor as AdaBoostRegressor
from stagewise.estimators.ranker import GradientBoostingRanker as GradientBoostingRanker

old_pickles.register_modules()
