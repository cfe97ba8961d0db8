"""A table's rows as an estimator takes them: features, targets, and what comes with each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.parsing import Reading
from stagewise.cli.sheet import Column
from stagewise.report.scores import Scores, Truth, model_scores, responses

NO_CLASS = -1


class Field(NamedTuple):
    column: Column
    reading: Reading


@dataclass(frozen=True)
class Rows:
    X: pa.Table
    y: np.ndarray
    companions: Mapping[str, np.ndarray]  # named as the arguments of `fit`
    target_names: Sequence[str]

    def filter(self, chosen: np.ndarray) -> "Rows":
        companions = {name: values[chosen] for name, values in self.companions.items()}
        return Rows(self.X.filter(chosen), self.y[chosen], companions, self.target_names)

    def counted(self) -> "Rows":
        """Without the rows of weight zero."""
        weights = self.companions.get("sample_weight")
        return self if weights is None else self.filter(weights > 0)

    def scores(self, model: Any, known: "Rows | None" = None) -> Scores:
        """The constant comes from `known`, or these rows. All need a weight and a known class."""
        truth, basis = self._truth(model), known._truth(model) if known else None
        predicted = responses(model, self.X, truth.offset)
        return model_scores(model, predicted, truth, basis, self.target_names)

    def _truth(self, model: Any) -> Truth:
        y = class_positions(self.y, model) if hasattr(model, "classes_") else self.y
        weights = self.companions.get("sample_weight", np.ones(len(y)))
        return Truth(y, weights, self.companions.get("offset"), self.companions.get("qid"))


def class_positions(labels: np.ndarray, model: Any) -> np.ndarray:
    """Each label's position in the model's classes, or NO_CLASS."""
    positions = {label: at for at, label in enumerate(model.classes_.tolist())}
    encoded = pa.array(labels).dictionary_encode(null_encoding="encode")
    found = [positions.get(label, NO_CLASS) for label in encoded.dictionary.to_pylist()]
    return np.array(found)[encoded.indices.to_numpy()]


def refuse(column: Column, is_bad: Any, wanted: str) -> None:
    flags = pa.chunked_array([is_bad]) if isinstance(is_bad, np.ndarray) else is_bad
    if count := pc.sum(flags).as_py():
        raise ValueError(
            f"{column.describe_first(flags)} is not {wanted}; "
            f"correct or remove such rows ({count:,} in all)"
        )


def companion_values(fields: Mapping[str, Field]) -> dict[str, np.ndarray]:
    """From the column of each role to the arguments of `fit`."""
    readers = {
        "weight": ("sample_weight", _weights),
        "offset": ("offset", _offsets),
        "exposure": ("offset", _log_exposures),
        "group": ("groups", _labels),
        "query": ("qid", _labels),
        "time": ("time", _times),
    }
    return {readers[role][0]: readers[role][1](*field) for role, field in fields.items()}


def _numbers(reading: Reading) -> np.ndarray:
    return reading.values.to_numpy().astype(np.float64)


def _weights(column: Column, reading: Reading) -> np.ndarray:
    weights = _numbers(reading)
    refuse(column, ~np.isfinite(weights) | (weights < 0), "a weight of 0 or more")
    if not weights.any():
        raise ValueError(f"every weight in column {column.name!r} is 0")
    return weights


def _offsets(column: Column, reading: Reading) -> np.ndarray:
    offsets = _numbers(reading)
    refuse(column, ~np.isfinite(offsets), "a finite offset")
    return offsets


def _log_exposures(column: Column, reading: Reading) -> np.ndarray:
    exposures = _numbers(reading)
    refuse(column, ~np.isfinite(exposures) | (exposures <= 0), "an exposure above 0")
    return np.log(exposures)


def _labels(column: Column, reading: Reading) -> np.ndarray:
    refuse(column, reading.values.is_null(), "the name of a group or query")
    return _ranks(reading)


def _times(column: Column, reading: Reading) -> np.ndarray:
    if reading.kind == "category":
        raise ValueError(f"--time needs numbers or dates, but {column.name!r} holds categories")
    refuse(column, reading.values.is_null(nan_is_null=True), "a time")
    return _ranks(reading)


def _ranks(reading: Reading) -> np.ndarray:
    """Whole numbers from 0 that are equal, and ordered, as the values are."""
    return pc.rank(reading.values, tiebreaker="dense").to_numpy().astype(np.int64) - 1
