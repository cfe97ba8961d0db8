"""Derived features that combine a number with another number, or with its mean in a category."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from stagewise.model.schema import Schema

SUM, DIFFERENCE, PRODUCT, RATIO, GROUP_MEAN, GROUP_DEVIATION = OPERATIONS = range(6)
LARGEST = float(np.finfo(np.float32).max)  # a result beyond it, such as x / 0, is missing
_NAMES = "{} + {}", "{} - {}", "{} * {}", "{} / {}", "mean({} by {})", "deviation({} by {})"


@dataclass(frozen=True, eq=False)
class Combinations:
    """Each array has an entry for each feature, except `means`, which has theirs end to end."""

    # An operation and two columns. In a group statistic, the second column has the categories,
    # and the second operand is their mean: first for codes that have none, then for each code.
    operands: np.ndarray = field(default_factory=partial(np.zeros, (0, 3), np.int64))
    # Factors on the two operands, which are 1 unless the result would not fit in float32.
    units: np.ndarray = field(default_factory=partial(np.zeros, (0, 2)))
    mean_counts: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    means: np.ndarray = field(default_factory=partial(np.zeros, 0))
    # These only divide a feature's credit between its columns: the `Derived.standards` of the two
    # operands and of the feature, and the feature's regression on the operands, all standardised.
    standards: np.ndarray = field(default_factory=partial(np.zeros, (0, 3, 4)))
    slopes: np.ndarray = field(default_factory=partial(np.zeros, (0, 2)))

    def __len__(self) -> int:
        return len(self.operands)

    @property
    def columns(self) -> np.ndarray:
        """Two for each feature."""
        return self.operands[:, 1:].ravel()

    def means_by_feature(self) -> list[np.ndarray]:
        return np.split(self.means, self.mean_counts.cumsum())[:-1]

    def with_means(self, means: list[np.ndarray]) -> Self:
        counts = np.array(list(map(len, means)), np.int64)
        return replace(self, mean_counts=counts, means=np.concatenate([np.zeros(0), *means]))

    def sources(self) -> list[dict[int, float]]:
        """What the regression leaves unexplained is credited to both columns equally."""
        squares = self.slopes**2
        squares += (1 - squares.sum(axis=1, keepdims=True)).clip(0) / 2
        fractions = (squares / squares.sum(axis=1, keepdims=True)).tolist()
        return [
            {columns[1]: 1.0} if operation == GROUP_MEAN else dict(zip(columns, own, strict=True))
            for (operation, *columns), own in zip(self.operands.tolist(), fractions, strict=True)
        ]

    def names(self, columns: list[str]) -> list[str]:
        return [_NAMES[how].format(columns[a], columns[b]) for how, a, b in self.operands.tolist()]

    def recoded(self, new_codes: dict[int, np.ndarray]) -> Self:
        """`new_codes` has, for some columns, the code that takes the place of each old one."""
        means = self.means_by_feature()
        for feature, column in enumerate(self.operands[:, 2].tolist()):
            if (codes := new_codes.get(column)) is not None:
                old = means[feature]
                means[feature] = np.full(len(codes) + 1, old[0])
                means[feature][codes[: len(old) - 1] + 1] = old[1:]
        return self.with_means(means)

    def suits(self, schema: Schema) -> bool:
        """Whether the arrays fit each other and these columns."""
        count, counts = len(self), self.mean_counts.tolist()
        shapes = self.operands.shape, self.standards.shape, self.slopes.shape, self.units.shape
        if shapes != ((count, 3), (count, 3, 4), (count, 2), (count, 2)) or len(counts) != count:
            return False
        sizes, known = schema.category_counts, range(schema.n_features)

        def is_sound(operation: int, first: int, second: int, n_means: int) -> bool:
            if not (operation in OPERATIONS and first in known and second in known):
                return False
            is_grouped = operation >= GROUP_MEAN
            has_operand = 1 < n_means <= sizes[second] + 1 if is_grouped else not sizes[second]
            return (
                has_operand and (is_grouped or not n_means) and not sizes[first] and first != second
            )

        return bool(
            all(map(is_sound, *self.operands.T.tolist(), counts))
            and sum(counts) == len(self.means)
            and all(np.isfinite(each).all() for each in (self.units, self.means, self.standards))
            and (self.standards[..., -1] > 0).all()
            and (np.abs(self.slopes) < LARGEST).all()
        )
