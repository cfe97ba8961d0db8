"""Reading the parameters that say how columns are to be treated."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.sources import listing
from stagewise.model.schema import Schema, find_columns


class ColumnOptions(NamedTuple):
    """What the user asked for the columns, by their positions in the schema."""

    from_dtype: bool
    categorical: set[int]  # these hold categories whatever their type
    monotonic: set[int]  # the categories of these keep their order, if they have one
    text: Collection[int] = ()  # these are read as text
    finds_text: bool = False  # and so is any column that looks like it


def read_column_options(
    categorical_features: Any, monotonic_cst: Any, schema: Schema, text_features: Any = None
) -> ColumnOptions:
    from_dtype = isinstance(categorical_features, str) and categorical_features == "from_dtype"
    chosen = set() if from_dtype else named_columns(categorical_features, schema)
    finds_text = isinstance(text_features, str) and text_features == "auto"
    text = set() if finds_text else named_columns(text_features, schema, "text_features")
    return ColumnOptions(from_dtype, chosen, _constrained(monotonic_cst, schema), text, finds_text)


def _constrained(monotonic_cst: Any, schema: Schema) -> set[int]:
    """The positions with a direction. The directions are validated where they are imposed."""
    if monotonic_cst is None:
        return set()
    given = dict(
        monotonic_cst.items() if hasattr(monotonic_cst, "items") else enumerate(monotonic_cst)
    )
    positions = find_columns(given, schema.names, schema.n_features)
    pairs = zip(positions, given.values(), strict=True)
    return {at for at, direction in pairs if at is not None and np.any(direction)}


def named_columns(given: Any, schema: Schema, parameter: str = "categorical_features") -> set[int]:
    """The positions that names, positions or a mask stand for."""
    if given is None:
        return set()
    entries = np.array(list(given) if isinstance(given, set | frozenset) else given, object)
    chosen: list[Any] = entries.tolist() if entries.ndim == 1 else [None]
    found = find_columns(chosen, schema.names, schema.n_features)
    absent = [entry for entry, at in zip(chosen, found, strict=True) if at is None]
    if all(isinstance(entry, str) for entry in chosen):
        if absent:
            raise ValueError(f"{parameter} names columns that X lacks: {listing(absent)}.")
        return {at for at in found if at is not None}
    if all(isinstance(entry, bool | np.bool_) for entry in chosen):
        if len(chosen) != schema.n_features:
            raise ValueError(
                f"{parameter} is a mask of {len(chosen)} entries, "
                f"but X has {schema.n_features} columns."
            )
        return set(np.flatnonzero(chosen).tolist())
    if all(isinstance(entry, int | np.integer) for entry in chosen):
        if absent:
            raise ValueError(
                f"{parameter} has positions outside 0 to {schema.n_features - 1}: "
                f"{listing(absent)}."
            )
        return {at for at in found if at is not None}
    automatic = "auto" if parameter == "text_features" else "from_dtype"
    raise ValueError(
        f"{parameter} must be {automatic!r}, None, or a list of names, of positions or of "
        f"booleans, not {given!r}."
    )
