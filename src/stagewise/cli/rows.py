"""A table's rows as an estimator takes them: features, targets, and what comes with each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.features import Features
from stagewise.cli.parsing import Reading
from stagewise.cli.pieces import Pieces, flagged
from stagewise.cli.sheet import Column
from stagewise.data.codes import code_type
from stagewise.report.scores import Scores, Truth, model_scores, responses

NO_CLASS = -1


class Field(NamedTuple):
    column: Column
    reading: Reading


@dataclass(frozen=True)
class Rows:
    X: Features
    y: np.ndarray  # numbers, or positions in `labels`
    labels: pa.Array | None  # of a classifier's target
    companions: Mapping[str, np.ndarray]  # named as the arguments of `fit`
    target_names: Sequence[str]

    def filter(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        companions = {name: values[chosen] for name, values in self.companions.items()}
        return replace(self, X=self.X.filter(chosen), y=self.y[chosen], companions=companions)

    def counted(self) -> "Rows":
        """Without the rows of weight zero."""
        weights = self.companions.get("sample_weight")
        return self if weights is None else self.filter(weights > 0)

    def targets(self) -> np.ndarray | pa.Array:
        """As an estimator takes them."""
        if self.labels is None:
            return self.y
        return pa.DictionaryArray.from_arrays(self.y, self.labels)

    def class_positions(self, model: Any) -> np.ndarray:
        """Each label's position in the model's classes, or NO_CLASS."""
        assert self.labels is not None
        positions = {label: at for at, label in enumerate(model.classes_.tolist())}
        found = [positions.get(label, NO_CLASS) for label in self.labels.to_pylist()]
        return np.array(found, code_type(len(positions)))[self.y]

    def scores(self, model: Any, known: "Rows | None" = None) -> Scores:
        """The constant comes from `known`, or these rows. All need a weight and a known class."""
        truth, basis = self._truth(model), known._truth(model) if known else None
        predicted = np.concatenate(list(self._responses(model, truth.offset)))
        return model_scores(model, predicted, truth, basis, self.target_names)

    def _responses(self, model: Any, offset: np.ndarray | None) -> Iterator[np.ndarray]:
        for batch in self.X:
            yield responses(model, batch, None if offset is None else offset[: len(batch)])
            offset = None if offset is None else offset[len(batch) :]

    def _truth(self, model: Any) -> Truth:
        y = self.y if self.labels is None else self.class_positions(model)
        weights = self.companions.get("sample_weight", np.broadcast_to(1.0, len(y)))
        return Truth(y, weights, self.companions.get("offset"), self.companions.get("qid"))


def encode_labels(values: Pieces) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct labels, and those. A gap counts as one."""
    encoded = values.encoded()
    labels, positions = encoded.dictionary, encoded.indices
    if positions.null_count:
        positions = positions.fill_null(len(labels))
        labels = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    return positions.to_numpy().astype(code_type(len(labels))), labels


def refuse(column: Column, is_bad: Iterable[Any], wanted: str) -> None:
    """`is_bad` has flags for one piece of the column after another."""
    if (bad := flagged(is_bad)).n_rows:
        raise ValueError(
            f"{column.describe(bad.first)} is not {wanted}; "
            f"correct or remove such rows ({bad.n_rows:,} in all)"
        )


def companion_values(fields: Mapping[str, Field]) -> dict[str, np.ndarray]:
    """From the column of each role to the arguments of `fit`."""
    readers = {
        "weight": ("sample_weight", _weights),
        "offset": ("offset", lambda *field: _offsets(*field).to_numpy(np.float64)),
        "exposure": ("offset", lambda *field: _log_exposures(*field).to_numpy(np.float64)),
        "group": ("groups", _labels),
        "query": ("qid", _labels),
        "time": ("time", _times),
    }
    return {readers[role][0]: readers[role][1](*field) for role, field in fields.items()}


def offset_pieces(fields: Mapping[str, Field]) -> Pieces | None:
    for role, read in ("offset", _offsets), ("exposure", _log_exposures):
        if role in fields:
            return read(*fields[role])
    return None


def _numbers(values: pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy().astype(np.float64)


def _weights(column: Column, reading: Reading) -> np.ndarray:
    weights = reading.values.to_numpy(np.float64)
    refuse(column, [~np.isfinite(weights) | (weights < 0)], "a weight of 0 or more")
    if not weights.any():
        raise ValueError(f"every weight in column {column.name!r} is 0")
    return weights


def _offsets(column: Column, reading: Reading) -> Pieces:
    refuse(column, (~np.isfinite(x) for x in map(_numbers, reading.values)), "a finite offset")
    return reading.values


def _log_exposures(column: Column, reading: Reading) -> Pieces:
    is_bad = (~np.isfinite(x) | (x <= 0) for x in map(_numbers, reading.values))
    refuse(column, is_bad, "an exposure above 0")
    return reading.values.map(lambda values: pa.chunked_array([np.log(_numbers(values))]))


def _labels(column: Column, reading: Reading) -> np.ndarray:
    refuse(column, map(pc.is_null, reading.values), "the name of a group or query")
    encoded = reading.values.encoded()
    return _ranks(encoded.dictionary)[encoded.indices.to_numpy()]


def _times(column: Column, reading: Reading) -> np.ndarray:
    if reading.kind == "category":
        raise ValueError(f"--time needs numbers or dates, but {column.name!r} holds categories")
    refuse(column, (values.is_null(nan_is_null=True) for values in reading.values), "a time")
    return _ranks(reading.values.whole())


def _ranks(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Whole numbers from 0 that are equal, and ordered, as the values are."""
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1
