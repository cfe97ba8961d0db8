"""`stagewise fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from stagewise.cli.algorithms import EstimatorSpec, Task
from stagewise.cli.holdout import Validation, fitted_on, report_validation, report_validation_rows
from stagewise.cli.labelled import LabelledTable
from stagewise.cli.printing import echo
from stagewise.cli.roles import KINDS, SPLITS, Roles, check_exposure
from stagewise.cli.scored import WantedTargets, labelled_table
from stagewise.cli.target import guess_task, labelled_rows
from stagewise.cli.validation_file import read_validation_rows
from stagewise.io.conventions import VERSION, Conventions
from stagewise.io.features import Features
from stagewise.io.fields import Field
from stagewise.io.files import TableFile
from stagewise.io.inference import read_columns
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawTable, read_file
from stagewise.io.writing import check_destination

_CHOICES = {
    "group_column": "The fit validated on whole groups of",
    "time_column": "The fit validated on whole periods of",
    "excluded_features": "Trees do not split on",
    "trend_column": "The model follows a trend in",
}


@dataclass(frozen=True)
class ColumnFlags:
    """The columns that the user wants left out, or read as one kind."""

    ignored: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]


@dataclass(frozen=True)
class _Fields:
    targets: list[Field]
    row_metadata: dict[str, Field]
    features: list[Field]
    conventions: Conventions


def fit_table(
    file: TableFile,
    roles: Roles,
    model_path: Path,
    spec: EstimatorSpec,
    *,
    task: Task | None,
    flags: ColumnFlags,
    validation: Validation,
) -> None:
    required = spec.required_task(task, roles)
    inputs = [each.path for each in (file, validation.file) if each]
    for written in filter(None, [model_path, spec.parameters.get("checkpoint")]):
        check_destination(Path(str(written)), inputs=inputs)
    named = [*roles.names, *flags.ignored, *flags.categorical, *flags.numeric]
    table = read_file(file, named)
    needs_numbers = required is not None and required[0] is not Task.CLASSIFICATION
    fields = _read_fields(table, roles, flags, "number" if needs_numbers else None)
    if "time" in roles.columns and spec.learns_from_time:
        fields = _with_time_as_feature(table, fields, flags)
    _describe_table(table, fields)
    labelled = labelled_rows(fields.targets)
    fields = replace(
        fields,
        targets=[target.filter(labelled) for target in fields.targets],
        row_metadata={role: field.filter(labelled) for role, field in fields.row_metadata.items()},
    )

    task, reason = required or guess_task(*fields.targets[0])
    estimator = spec.estimator(task)
    _check_roles(estimator, roles, validation)
    rows = _labelled_table(fields, labelled, estimator, task)
    named = [column.name for column in table.find(flags.categorical)]
    if estimator.categorical_features == "from_dtype" and rows.X.columns.keys() & named:
        # Otherwise the estimator might read their strings as dates or as text.
        estimator.set_params(categorical_features=[n for n in rows.X.columns if n in named])
    _set_time_column(estimator, fields, rows)
    echo(f"Task: {task}, " + (f"from {reason}." if required else f"as {reason}; --task overrides."))
    if validation.file is None:
        report_validation(estimator, rows, validation)
        model = fitted_on(estimator, rows)
    else:
        features = [field for field in fields.features if field.column.name in rows.X.columns]
        classes = None if rows.labels is None else rows.labels.to_pylist()
        targets = WantedTargets(roles.targets, classes, getattr(estimator, "loss", None), task)
        scored = read_validation_rows(validation.file, features, targets, roles, fields.conventions)
        model = fitted_on(estimator, rows, scored)
        report_validation_rows(model, rows, scored)
    _describe_choices(getattr(model, "chosen_parameters_", {}))
    found = {role: field.column.name for role, field in fields.row_metadata.items()}
    model.metadata_ |= Roles(list(rows.target_names), found).to_metadata()
    model.metadata_["conventions"] = {
        **fields.conventions,
        "version": VERSION,
        "n_columns": len(table.columns) if file.has_header is False else None,
    }
    if texts := [column.name for column in model.schema_.columns if column.is_text]:
        echo(f"Read as text: {', '.join(texts)}.")
    model.save(model_path)
    echo(f"Saved {model_path}: {model.n_estimators_:,} rounds on all {len(rows.y):,} rows.")


def _read_fields(
    table: RawTable, roles: Roles, flags: ColumnFlags, target_kind: str | None
) -> _Fields:
    special, n_targets = table.find(roles.names), len(roles.targets)
    names = [column.name for column in special]
    for name in names[:n_targets]:
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is a target, so no other flag can give it a role")
    forced = {column.name: "number" for column in table.find(flags.numeric)}
    forced |= {column.name: "category" for column in table.find(flags.categorical)}
    left_out = {*names, *(column.name for column in table.find(flags.ignored))}
    features = [column for column in table.columns if column.name not in left_out]
    kinds = [forced.get(name, target_kind) for name in names[:n_targets]]
    for role, name in zip(roles.columns, names[n_targets:], strict=True):
        kinds.append(KINDS[role] or forced.get(name))
    kinds += [forced.get(column.name) for column in features]
    readings, conventions = read_columns(table, special + features, kinds)
    fields = list(map(Field, special + features, readings))
    row_metadata = dict(zip(roles.columns, fields[n_targets : len(special)], strict=True))
    return _Fields(fields[:n_targets], row_metadata, fields[len(special) :], conventions)


def _with_time_as_feature(table: RawTable, fields: _Fields, flags: ColumnFlags) -> _Fields:
    time = fields.row_metadata["time"]
    if time.column.name in [column.name for column in table.find(flags.ignored)]:
        return fields
    places = {column.name: at for at, column in enumerate(table.columns)}
    features = sorted([*fields.features, time], key=lambda field: places[field.column.name])
    return replace(fields, features=features)


def _set_time_column(estimator: Any, fields: _Fields, rows: LabelledTable) -> None:
    """The estimator takes `time_column` or `groups=`, so with groups it gets `time=` instead."""
    if "time" not in fields.row_metadata or not hasattr(estimator, "time_column"):
        return
    name = fields.row_metadata["time"].column.name
    if estimator.time_column not in (None, "auto"):
        raise ValueError("--time does not go with --set time_column; pass only one")
    if name in rows.X.columns and "group" not in fields.row_metadata and estimator.time_column:
        estimator.set_params(time_column=name)


def _check_roles(estimator: Any, roles: Roles, validation: Validation) -> None:
    check_exposure(estimator, roles)
    if roles.has_offset and not has_fit_parameter(estimator, "offset"):
        raise ValueError("--offset needs --algorithm gradient")
    is_split = roles.columns.keys() & SPLITS and validation.file is None
    stops_early = estimator.early_stopping is True or (
        estimator.early_stopping and estimator.n_iter_no_change != "auto"
    )
    if is_split and stops_early and not has_fit_parameter(estimator, "time"):
        raise ValueError("early stopping by --group or --time needs --algorithm gradient")


def _labelled_table(
    fields: _Fields, labelled: np.ndarray, estimator: Any, task: Task
) -> LabelledTable:
    X = Features({c.name: r.values for c, r in fields.features if not _is_empty(r)})
    if not X.columns:
        raise ValueError(
            f"the table has no column to predict {fields.targets[0].column.name!r} from"
        )
    loss = getattr(estimator, "loss", None)
    return labelled_table(X.filter(labelled), fields.targets, fields.row_metadata, task, loss)


def _describe_table(table: RawTable, fields: _Fields) -> None:
    echo(f"Read {len(table.columns[0].rows):,} rows from {table.file.path}.")
    for note in table.notes:
        echo(note)
    lines = [(column.name, _describe(parsed)) for column, parsed in fields.features]
    lines += [
        (column.name, f"the {role}, not a feature")
        for role, (column, _) in fields.row_metadata.items()
        if column.name not in dict(lines)
    ]
    width = min(max((len(name) for name, _ in lines), default=0), 40)
    for name, description in lines:
        echo(f"  {name:<{width}}  {description}")


def _describe_choices(chosen: dict[str, Any]) -> None:
    for parameter, words in _CHOICES.items():
        value = chosen.get(parameter)
        if columns := value if isinstance(value, tuple) else [] if value is None else [value]:
            echo(f"{words}: {', '.join(map(str, columns))}.")


def _is_empty(parsed: Parsed) -> bool:
    return parsed.values.null_count == len(parsed.values)


def _describe(parsed: Parsed) -> str:
    if _is_empty(parsed):
        return "empty, left out"
    facts = [parsed.kind]
    if parsed.kind == "category":
        facts.append(f"{len(parsed.values.distinct()):,} distinct")
    if parsed.convention not in (None, "point"):
        facts.append("decimal comma" if parsed.convention == "comma" else str(parsed.convention))
    if parsed.values.null_count:
        facts.append(f"{parsed.values.null_count:,} missing")
    return ", ".join(facts)
