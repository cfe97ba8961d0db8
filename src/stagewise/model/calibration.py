"""What a regressor keeps from held-out rows, to put intervals around its predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stagewise.model.file import Arrays, damaged
from stagewise.model.forest import Forest
from stagewise.model.forest_checks import forest_from_arrays, forest_to_arrays

_PREFIX = "calibration."


@dataclass(frozen=True, eq=False)
class Calibration:
    spread: Forest  # the logarithm of each target's noise, from the features and the predictions
    misses: np.ndarray  # row, target: residuals in units of that noise, each column sorted
    is_not_negative: np.ndarray  # for each target, whether none of its known values was

    def to_arrays(self) -> Arrays:
        parts = forest_to_arrays(self.spread) | {"misses": self.misses}
        parts["is_not_negative"] = self.is_not_negative.astype(np.uint8)
        return {_PREFIX + name: array for name, array in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, counts: np.ndarray, n_targets: int) -> Self | None:
        parts = {n.removeprefix(_PREFIX): a for n, a in arrays.items() if n.startswith(_PREFIX)}
        if not parts:
            return None
        spread = forest_from_arrays(parts, with_predictions(counts, n_targets))
        misses = parts.get("misses", np.empty(0))
        flags = parts.get("is_not_negative", np.zeros(n_targets, np.uint8))  # format 1 has none
        if not (
            misses.dtype == np.float64
            and misses.shape[1:] == spread.baseline.shape == flags.shape == (n_targets,)
            and flags.dtype == np.uint8
            and np.isfinite(misses).all()
            and (misses[1:] >= misses[:-1]).all()
        ):
            raise damaged("its calibration does not fit its targets")
        return cls(spread, misses, flags > 0)


def with_predictions(category_counts: np.ndarray, n_targets: int) -> np.ndarray:
    """The category counts of the features that `Calibration.spread` sees."""
    return np.append(category_counts, np.zeros(n_targets, np.int64))
