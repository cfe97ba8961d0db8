"""Boosting as forward stagewise additive modelling."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.estimators.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from stagewise.estimators.gradient import (
        GradientBoostingClassifier as GradientBoostingClassifier,
    )
    from stagewise.estimators.gradient import GradientBoostingRegressor as GradientBoostingRegressor
    from stagewise.estimators.logitboost import LogitBoostClassifier as LogitBoostClassifier
    from stagewise.estimators.persistence import load as load
    from stagewise.estimators.r2 import AdaBoostRegressor as AdaBoostRegressor
    from stagewise.estimators.ranker import GradientBoostingRanker as GradientBoostingRanker
    from stagewise.estimators.survival import GradientBoostingSurvival as GradientBoostingSurvival
    from stagewise.importing import import_model as import_model

# Each is imported on first use, so that a program waits only for what it needs.
_MODULES = {
    "AdaBoostClassifier": "estimators.adaboost",
    "AdaBoostRegressor": "estimators.r2",
    "GradientBoostingClassifier": "estimators.gradient",
    "GradientBoostingRanker": "estimators.ranker",
    "GradientBoostingRegressor": "estimators.gradient",
    "GradientBoostingSurvival": "estimators.survival",
    "LogitBoostClassifier": "estimators.logitboost",
    "import_model": "importing",
    "load": "estimators.persistence",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stagewise.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
