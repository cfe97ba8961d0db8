"""What another library knows of its columns, and the schema that reads tables as it does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.dependencies as installed
import numpy as np

from stagewise.data.categories import learn_levels
from stagewise.data.sources import numbered_names
from stagewise.importing.trees import CategoryCodes, SourceTree
from stagewise.model.schema import Column, Schema, column_name

PASS_X = "Pass some rows of the training DataFrame too: import_model(model, X=frame)."


@dataclass(frozen=True)
class SourceColumns:
    count: int
    names: Sequence[str] | None = None
    categories: dict[int, Sequence[Any]] = field(default_factory=dict)  # by the library's code
    known_codes: dict[int, Sequence[int]] = field(default_factory=dict)  # where cells are codes
    missing_range: tuple[float, float] | None = None
    range_covers_sets: bool = False  # a code in that range is missing at splits on categories too
    absent_is_missing: bool = False
    underscores_spaces: bool = False


def frame_categories(X: Any, names: Sequence[str] | None, count: int) -> dict[int, Sequence[Any]]:
    """The categories of each categorical column of a frame that has a model's columns."""
    if not installed.is_pandas_dataframe(X):
        raise ValueError(f"X must be a pandas DataFrame, not a {type(X).__name__}.")
    labels = [str(label).replace(" ", "_") for label in X.columns]
    if len(labels) != count or (names and labels != [name.replace(" ", "_") for name in names]):
        raise ValueError(f"X must have the model's {count} columns, in their training order.")
    types = enumerate(X.dtypes)
    return {at: dtype.categories.tolist() for at, dtype in types if dtype.name == "category"}


def to_schema(
    source: SourceColumns, trees: list[SourceTree]
) -> tuple[Schema, dict[int, CategoryCodes]]:
    is_numbered = source.names is not None and list(source.names) == numbered_names(source.count)
    names = None if source.names is None or is_numbered else tuple(source.names)
    listed, compared = _split_features(trees)
    described, codes = {}, {}
    for at, values in source.categories.items():
        described[at] = _of_values(column_name(names, at), list(values))
        codes[at] = np.arange(len(values))
    for at in sorted(listed.keys() - described.keys()):
        name = column_name(names, at)
        if at in compared:
            raise ValueError(f"The trees split {name!r} both as categories and as numbers.")
        known = sorted({0, *listed[at], *source.known_codes.get(at, range(max(listed[at] | {0})))})
        codes[at] = np.array([*known, known[-1] + 1])
        missing_range = source.missing_range if source.range_covers_sets else None
        column = Column(name, "category", tuple(codes[at].tolist()), holds_codes=True)
        described[at] = replace(column, missing_range=missing_range)
    if source.missing_range:
        for at in sorted(compared - described.keys()):
            described[at] = Column(column_name(names, at), missing_range=source.missing_range)
    schema = Schema(
        source.count,
        names,
        described,
        is_numbered,
        absent_is_missing=source.absent_is_missing,
        underscores_spaces=source.underscores_spaces and any("_" in name for name in names or ()),
    )
    return schema, {at: _category_codes(own, source, described[at]) for at, own in codes.items()}


def _split_features(trees: list[SourceTree]) -> tuple[dict[int, set[int]], set[int]]:
    """The codes that splits list for each feature, and the features compared with thresholds."""
    listed: dict[int, set[int]] = defaultdict(set)
    compared: set[int] = set()
    for tree in trees:
        has_threshold = tree.left >= 0
        has_threshold[list(tree.sets)] = False
        compared.update(tree.feature[has_threshold].tolist())
        for node, (codes, _) in tree.sets.items():
            listed[int(tree.feature[node])].update(codes.tolist())
    return listed, compared


def _of_values(name: str, values: Sequence[Any]) -> Column:
    column = learn_levels(name, values)
    if len(column.categories) < len(values):
        raise ValueError(
            f"The column {name!r} has categories that Stagewise cannot tell apart, or that it "
            "reads as missing, such as None. Refit with NaN for the missing values."
        )
    return replace(column, kind="category")


def _category_codes(codes: np.ndarray, source: SourceColumns, column: Column) -> CategoryCodes:
    low, high = source.missing_range or (np.inf, np.inf)
    # Cells that are codes meet the range as they are read, before unknown ones share a code.
    is_missing = (codes >= low) & (codes <= high) & (not column.holds_codes)
    return CategoryCodes(codes, is_missing, is_missing & source.range_covers_sets)
