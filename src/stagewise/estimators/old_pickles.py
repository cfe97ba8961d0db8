"""The old names in pickles of format 1: of learners given as `estimator=`, and `estimators_`.

Pickle imports an estimator's class before it reads the state. All that can hold such names import
`weak_trees`, which registers them in time.
"""

import sys
from types import ModuleType
from typing import Any

from stagewise.algorithms import adaboost, external, gentle, logitboost, real, weak_learners
from stagewise.model.trees import Tree


class _ForeignTerm:
    def __setstate__(self, state: dict[str, Any]) -> None:
        state["to_matrix"] = state.pop("present")
        vars(self).update(state)
        object.__setattr__(self, "__class__", external.ExternalTerm)


_NAMES: dict[str, dict[str, Any]] = {
    "boosting.foreign": {
        "ForeignTerm": _ForeignTerm,
        "Presentation": external.InputFormat,
        "_Constant": external._Constant,
        "_read_classes": external._read_classes,
        "_read_numbers": external._read_numbers,
        "_read_sides": external._read_probabilities,
    },
    "boosting.adaboost": {
        "_signed_vote": adaboost._signed_vote,
        "_class_vote": adaboost._class_vote,
    },
    "boosting.real": {"_shrunk": real._leaf_values, "half_log_odds": real.half_log_odds},
    "boosting.gentle": {"weighted_mean": gentle.weighted_mean},
    "boosting.learners": {"as_they_are": weak_learners.shrink},
    "boosting.logitboost": {"_step": logitboost._clipped_step},
    "growing.freezing": {"Tree": Tree},
}


def register_modules() -> None:
    for name, contents in _NAMES.items():
        module = ModuleType(f"stagewise.{name}")
        vars(module).update(contents)
        sys.modules[module.__name__] = module
