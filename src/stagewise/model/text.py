"""A linear model of a text column's hashed n-grams. It holds no text."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stagewise.model.file import Arrays, damaged
from stagewise.runtime.forking import cached_property

N_BUCKETS = 2**20
_TYPES = {"buckets": (np.int32, 1), "idf": (np.float32, 1), "weights": (np.float32, 2)}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    buckets: np.ndarray  # the hashes of the known n-grams, rising
    idf: np.ndarray  # the inverse document frequency of each

    @cached_property
    def positions(self) -> np.ndarray:
        """Of every bucket in `buckets`, or -1."""
        positions = np.full(N_BUCKETS, -1, np.int32)
        positions[self.buckets] = np.arange(len(self.buckets))
        return positions

    @cached_property
    def unknown_idf(self) -> float:
        return float(self.idf.max(initial=1))


@dataclass(frozen=True, eq=False)
class TextModel:
    column: int
    vocabulary: Vocabulary
    weights: np.ndarray  # n-gram, score

    @property
    def n_scores(self) -> int:
        return int(self.weights.shape[1])

    def to_arrays(self, prefix: str) -> Arrays:
        parts = self.vocabulary.buckets, self.vocabulary.idf, self.weights
        return {f"{prefix}{self.column}.{n}": part for n, part in zip(_TYPES, parts, strict=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str, column: int) -> Self:
        parts = []
        for name, form in _TYPES.items():
            array = arrays.get(key := f"{prefix}{column}.{name}")
            if array is None or (array.dtype, array.ndim) != form:
                raise damaged(f"the array {key!r} is missing or of the wrong type")
            parts.append(np.require(array, requirements=["C", "A", "W"]))
        buckets, idf, weights = parts
        if not (
            len(buckets) == len(idf) == len(weights)
            and weights.size > 0
            and (np.diff(buckets.astype(np.int64), prepend=-1, append=N_BUCKETS) > 0).all()
            and ((idf > 0) & (idf < np.inf)).all()
            and np.isfinite(weights).all()
        ):
            raise damaged("the weights of its text do not fit their n-grams")
        return cls(column, Vocabulary(buckets, idf), weights)
