"""A saved model, and a table read as that model was fitted."""

from collections.abc import Mapping, Sequence
from typing import Any

from stagewise.cli.printing import echo
from stagewise.cli.roles import KINDS, Roles, check_exposure, remembered_targets
from stagewise.io.conventions import Conventions
from stagewise.io.features import Features
from stagewise.io.fields import Field, read_fields
from stagewise.io.files import TableFile
from stagewise.io.inference import iso_times
from stagewise.io.migration import is_first_version, migrate_table
from stagewise.io.table import RawTable, read_file
from stagewise.model.schema import Column


def check_offset(model: Any, roles: Roles) -> None:
    if model.model_.has_offset and not roles.has_offset:
        raise ValueError("the model was fitted with an offset; pass --offset or --exposure")
    if roles.has_offset and not model.model_.has_offset:
        raise ValueError("the model was fitted without an offset or exposure, so it takes neither")
    check_exposure(model, roles)


def check_intervals(model: Any, coverage: float | None) -> None:
    if coverage is not None and model.model_.calibration is None:
        raise ValueError(
            "--coverage needs a regressor that was fitted by gradient boosting at its defaults, "
            "or calibrated before it was saved"
        )


def open_table(file: TableFile, model: Any, others: Sequence[str]) -> RawTable:
    table = read_file(file, [*feature_names(model), *others], trusted=True)
    conventions = model.metadata_.get("conventions")
    if file.has_header is False:
        table = _named_by_position(table, model)
    if model.schema_.underscores_spaces:
        table = _named_as_in_model(table, model)
    if is_first_version(conventions):
        table = migrate_table(table, {column.name: column.kind for column in model.schema_.columns})
    for note in table.notes:
        echo(note)
    return table


def read_unlabelled(table: RawTable, model: Any, roles: Roles) -> tuple[Features, dict[str, Field]]:
    """The features, and the column of each role."""
    features = {
        column.name: ("category" if _takes_strings(column) else column.kind, column.categories)
        for column in model.schema_.columns
    }
    return read_features(table, features, roles, model.metadata_.get("conventions"))


def read_features(
    table: RawTable,
    features: Mapping[str, tuple[str, Any]],
    roles: Roles,
    conventions: Conventions | None,
) -> tuple[Features, dict[str, Field]]:
    """`features` has the kind and the categories that each column had in training."""
    names = list(features)
    wanted = [*features.values(), *((KINDS[role], None) for role in roles.columns)]
    fields = read_fields(table, [*names, *roles.columns.values()], wanted, conventions)
    X = {
        name: iso_times(column, parsed) if parsed.is_partly_zoned else parsed.values
        for name, (column, parsed) in zip(names, fields, strict=False)
    }
    return Features(X), dict(zip(roles.columns, fields[len(names) :], strict=True))


def _takes_strings(column: Column) -> bool:
    """A model that was fitted on written dates knows the order of their day and month."""
    return bool(column.categories) or column.is_empty or column.date_format.startswith(("%d", "%m"))


def feature_names(model: Any) -> list[str]:
    return [column.name for column in model.schema_.columns]


def _named_as_in_model(table: RawTable, model: Any) -> RawTable:
    names = [column.name for column in table.columns]
    absent, own_name = set(feature_names(model)).difference(names), model.schema_.own_name
    return table.renamed([own_name(name) if own_name(name) in absent else name for name in names])


def _named_by_position(table: RawTable, model: Any) -> RawTable:
    """A file with no header has the training file's columns, those less the targets, or just X."""
    features, width = feature_names(model), len(table.columns)
    n_fitted = model.metadata_.get("conventions", {}).get("n_columns") or 0
    fitted = [f"x{at}" for at in range(n_fitted)]
    unlabelled = [name for name in fitted if name not in remembered_targets(model.metadata_)]
    for names in fitted, unlabelled, features:
        if len(names) == width:
            return table.renamed(names)
    if fitted or not set(features) <= {column.name for column in table.columns}:
        raise ValueError(
            f"{table.file.path} has {width} columns and no header, but the model predicts from "
            f"{len(features)}; give it just those in their order, or a header row"
        )
    return table
