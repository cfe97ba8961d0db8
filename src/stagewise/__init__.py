"""Boosting as forward stagewise additive modelling."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.estimators import *  # noqa: F403

__all__ = [  # noqa: F405
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "LogitBoostClassifier",
    "load",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `stagewise --help` need not wait for scikit-learn and Numba.
    if name not in __all__:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(importlib.import_module("stagewise.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
