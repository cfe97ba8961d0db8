"""Reading the parameters that say how columns are to be treated."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.sources import listing
from stagewise.model.schema import Schema, find_columns


class ColumnOptions(NamedTuple):
    """What the user asked for the columns, by their positions in the schema."""

    from_dtype: bool
    categorical: set[int]  # these hold categories whatever their type
    monotonic: set[int]  # the categories of these keep their order, if they have one


def read_column_options(
    categorical_features: Any, monotonic_cst: Any, schema: Schema
) -> ColumnOptions:
    from_dtype = isinstance(categorical_features, str) and categorical_features == "from_dtype"
    chosen = set() if from_dtype else _chosen_columns(categorical_features, schema)
    return ColumnOptions(from_dtype, chosen, _constrained(monotonic_cst, schema))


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


def _chosen_columns(categorical_features: Any, schema: Schema) -> set[int]:
    """The positions that names, positions or a mask stand for."""
    if categorical_features is None:
        return set()
    entries = np.array(categorical_features, object)
    chosen: list[Any] = entries.tolist() if entries.ndim == 1 else [None]
    found = find_columns(chosen, schema.names, schema.n_features)
    absent = [entry for entry, at in zip(chosen, found, strict=True) if at is None]
    if all(isinstance(entry, str) for entry in chosen):
        if absent:
            raise ValueError(f"categorical_features names columns that X lacks: {listing(absent)}.")
        return {at for at in found if at is not None}
    if all(isinstance(entry, bool | np.bool_) for entry in chosen):
        if len(chosen) != schema.n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(chosen)} entries, "
                f"but X has {schema.n_features} columns."
            )
        return set(np.flatnonzero(chosen).tolist())
    if all(isinstance(entry, int | np.integer) for entry in chosen):
        if absent:
            raise ValueError(
                f"categorical_features has positions outside 0 to {schema.n_features - 1}: "
                f"{listing(absent)}."
            )
        return {at for at in found if at is not None}
    raise ValueError(
        "categorical_features must be 'from_dtype', None, or a list of names, of positions or of "
        f"booleans, not {categorical_features!r}."
    )
