"""A table's rows as an estimator takes them: features, targets, and what comes with each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.data.codes import code_type
from stagewise.data.target_forms import events_and_times
from stagewise.estimators.metrics import Scores, Truth, model_scores
from stagewise.estimators.predicting import responses
from stagewise.io.features import Features

NO_CLASS = -1


@dataclass(frozen=True)
class LabelledTable:
    X: Features
    y: np.ndarray  # numbers, signed times, a matrix of flags, or positions in `labels`
    labels: pa.Array | None  # of a classifier's target
    row_metadata: Mapping[str, np.ndarray]  # named as the arguments of `fit`
    target_names: Sequence[str]
    is_censored: bool = False

    def filter(self, chosen: np.ndarray) -> "LabelledTable":
        if chosen.all():
            return self
        row_metadata = {name: values[chosen] for name, values in self.row_metadata.items()}
        return replace(self, X=self.X.filter(chosen), y=self.y[chosen], row_metadata=row_metadata)

    def with_metadata(self, **values: np.ndarray) -> "LabelledTable":
        return replace(self, row_metadata={**self.row_metadata, **values})

    def counted(self) -> "LabelledTable":
        """Without the rows of weight zero."""
        weights = self.row_metadata.get("sample_weight")
        return self if weights is None else self.filter(weights > 0)

    def targets(self) -> np.ndarray | pa.Array:
        """As an estimator takes them."""
        if self.labels is None:
            return np.column_stack(events_and_times(self.y)) if self.is_censored else self.y
        return pa.DictionaryArray.from_arrays(self.y, self.labels)

    def class_positions(self, model: Any) -> np.ndarray:
        """Each label's position in the model's classes, or NO_CLASS."""
        return self.positions_in(model.classes_.tolist())

    def positions_in(self, classes: Sequence[Any]) -> np.ndarray:
        assert self.labels is not None
        positions = {label: at for at, label in enumerate(classes)}
        found = [positions.get(label, NO_CLASS) for label in self.labels.to_pylist()]
        return np.array(found, code_type(len(positions)))[self.y]

    def scores(self, model: Any, known: "LabelledTable | None" = None) -> Scores:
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
        weights = self.row_metadata.get("sample_weight", np.broadcast_to(1.0, len(y)))
        return Truth(y, weights, self.row_metadata.get("offset"), self.row_metadata.get("qid"))
