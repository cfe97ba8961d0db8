"""A saved model, and a table read as that model was fitted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier, is_regressor

import stagewise
from stagewise.cli.algorithms import Task
from stagewise.cli.labelled import NO_CLASS, LabelledTable
from stagewise.cli.printing import echo
from stagewise.cli.roles import KINDS, Roles, remembered_targets
from stagewise.cli.target import check_exposure, labelled_rows
from stagewise.io.features import Features
from stagewise.io.fields import Field, encode_labels, read_fields, read_row_metadata, refuse
from stagewise.io.files import TableFile
from stagewise.io.inference import iso_times
from stagewise.io.migration import is_first_version, migrate_table
from stagewise.io.table import RawTable, read_file
from stagewise.io.targets import numeric_targets
from stagewise.model.schema import Column


def load_model(path: Path, threads: int | None) -> Any:
    return stagewise.load(path).set_params(n_jobs=threads)


def is_ranker(model: Any) -> bool:
    return not (is_classifier(model) or is_regressor(model))


def count_targets(model: Any) -> int:
    return 1 if is_classifier(model) else model.model_.n_targets


def check_offset(model: Any, roles: Roles) -> None:
    if model.model_.has_offset and not roles.has_offset:
        raise ValueError("the model was fitted with an offset; pass --offset or --exposure")
    if roles.has_offset and not model.model_.has_offset:
        raise ValueError("the model was fitted without an offset or exposure, so it takes neither")
    check_exposure(model, roles)


def open_table(file: TableFile, model: Any, others: Sequence[str]) -> RawTable:
    table = read_file(file, [*_feature_names(model), *others], trusted=True)
    conventions = model.metadata_.get("conventions")
    if file.has_header is False:
        table = _named_by_position(table, model)
    if is_first_version(conventions):
        table = migrate_table(table, {column.name: column.kind for column in model.schema_.columns})
    for note in table.notes:
        echo(note)
    return table


def read_unlabelled(table: RawTable, model: Any, roles: Roles) -> tuple[Features, dict[str, Field]]:
    """The features, and the column of each role."""
    names, fitted = _feature_names(model), model.schema_.columns
    wanted = [("category" if _takes_strings(c) else c.kind, c.categories) for c in fitted]
    wanted += [(KINDS[role], None) for role in roles.columns]
    conventions = model.metadata_.get("conventions")
    fields = read_fields(table, [*names, *roles.columns.values()], wanted, conventions)
    X = {
        name: iso_times(column, parsed) if parsed.is_partly_zoned else parsed.values
        for name, (column, parsed) in zip(names, fields, strict=False)
    }
    return Features(X), dict(zip(roles.columns, fields[len(names) :], strict=True))


def read_labelled(table: RawTable, model: Any, roles: Roles) -> LabelledTable:
    _check_targets(table, model, roles.targets)
    X, fields = read_unlabelled(table, model, roles)
    kind = ("category", model.classes_.tolist()) if is_classifier(model) else ("number", None)
    conventions = model.metadata_.get("conventions")
    targets = read_fields(table, roles.targets, [kind] * len(roles.targets), conventions)
    labelled = labelled_rows(targets)
    X, targets = X.filter(labelled), [target.filter(labelled) for target in targets]
    row_metadata = read_row_metadata({role: f.filter(labelled) for role, f in fields.items()})
    names = [target.column.name for target in targets]
    if not is_classifier(model):
        task = Task.RANKING if is_ranker(model) else Task.REGRESSION
        y = numeric_targets(targets, getattr(model, "loss", None), task)
        return LabelledTable(X, y, None, row_metadata, names)
    rows = LabelledTable(X, *encode_labels(targets[0].parsed.values), row_metadata, names)
    is_new = (rows.class_positions(model) == NO_CLASS) & (row_metadata.get("sample_weight", 1) > 0)
    refuse(targets[0].column, [is_new], "one of the model's classes")
    return rows


def _takes_strings(column: Column) -> bool:
    """A model that was fitted on written dates knows the order of their day and month."""
    return bool(column.categories) or column.is_empty or column.date_format.startswith(("%d", "%m"))


def _feature_names(model: Any) -> list[str]:
    return [column.name for column in model.schema_.columns]


def _named_by_position(table: RawTable, model: Any) -> RawTable:
    """A file with no header has the training file's columns, those less the targets, or just X."""
    features, width = _feature_names(model), len(table.columns)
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


def _check_targets(table: RawTable, model: Any, names: Sequence[str]) -> None:
    if not names:
        raise ValueError("the model does not name its target column; pass --target")
    if len(names) != (count := count_targets(model)):
        times = "once" if count == 1 else f"{count} times"
        raise ValueError(f"pass --target {times}, for each column that the model predicts")
    features = {column.name for column in table.find(_feature_names(model))}
    for column in table.find(names):
        if column.name in features:
            raise ValueError(f"the model predicts from {column.name!r}, so that is not its target")
