"""The columns of an output table: those that are copied, and the names of the new ones."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from stagewise.cli.roles import remembered_targets
from stagewise.estimators.predicting import count_targets, quantile_levels
from stagewise.io.files import is_parquet
from stagewise.io.inference import as_text
from stagewise.io.table import RawTable


class KeptColumns:
    """The columns that `--keep` names."""

    def __init__(self, table: RawTable, names: Sequence[str], output: Path) -> None:
        self._cells = {column.name: column.cells for column in table.find(names)}
        self._is_text = not is_parquet(output)

    def of_batch(self, at: int, beside: Iterable[str]) -> dict[str, pa.ChunkedArray]:
        if clashes := self._cells.keys() & beside:
            raise ValueError(f"cannot keep {min(clashes)!r}: the output has a column of that name")
        cells = {name: column.chunks[at].load() for name, column in self._cells.items()}
        return {name: as_text(chunk) for name, chunk in cells.items()} if self._is_text else cells


def class_suffixes(model: Any) -> list[str]:
    labels = pa.array(model.classes_.tolist()).cast(pa.string())
    return [f"_{label}" for label in labels.to_pylist()]


def target_suffixes(model: Any) -> list[str]:
    """What tells the columns of several targets apart: their names, or else their positions."""
    count, names = count_targets(model), remembered_targets(model.metadata_)
    if count == 1:
        return [""]
    are_named = len(set(names)) == len(names) == count
    return [f"_{name}" for name in (names if are_named else range(count))]


def score_suffixes(model: Any) -> list[str]:
    """One for each of a row's raw scores."""
    if len(model.model_.forest.baseline) == 1:
        return [""]
    if model.model_.classes is not None:
        return class_suffixes(model)
    levels = quantile_levels(model)
    return [f"_{level}" for level in levels] if len(levels) > 1 else target_suffixes(model)
