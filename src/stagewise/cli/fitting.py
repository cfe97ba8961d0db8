"""`stagewise fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sklearn.utils.validation import has_fit_parameter

from stagewise.cli.algorithms import Recipe, Task
from stagewise.cli.columns import read_columns
from stagewise.cli.conventions import Conventions
from stagewise.cli.features import Features
from stagewise.cli.holdout import Validation, fitted_on, report_validation
from stagewise.cli.output import check_destination
from stagewise.cli.parsing import Reading
from stagewise.cli.printing import say
from stagewise.cli.roles import KINDS, Roles
from stagewise.cli.rows import Field, Rows, companion_values
from stagewise.cli.sheet import Sheet, read_sheet
from stagewise.cli.source import Source
from stagewise.cli.target import check_exposure, class_targets, guess_task, numeric_targets


@dataclass(frozen=True)
class Treatment:
    """The columns that the user wants left out, or read as one kind."""

    ignored: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]


@dataclass(frozen=True)
class _Fields:
    targets: list[Field]
    companions: dict[str, Field]
    features: list[Field]
    conventions: Conventions


def fit_table(
    source: Source,
    roles: Roles,
    model_path: Path,
    recipe: Recipe,
    *,
    task: Task | None,
    treatment: Treatment,
    validation: Validation,
) -> None:
    required = recipe.required_task(task, roles)
    for written in filter(None, [model_path, recipe.parameters.get("checkpoint")]):
        check_destination(Path(str(written)), inputs=[source.path])
    named = [*roles.names, *treatment.ignored, *treatment.categorical, *treatment.numeric]
    sheet = read_sheet(source, named)
    needs_numbers = required is not None and required[0] is not Task.CLASSIFICATION
    fields = _read_fields(sheet, roles, treatment, "number" if needs_numbers else None)
    _describe_table(sheet, fields)

    task, reason = required or guess_task(*fields.targets[0])
    estimator = recipe.estimator(task)
    _check_roles(estimator, roles)
    rows = _rows(fields, estimator, task)
    say(f"Task: {task}, " + (f"from {reason}." if required else f"as {reason}; --task overrides."))
    report_validation(estimator, rows, validation)
    model = fitted_on(estimator, rows)
    found = {role: field.column.name for role, field in fields.companions.items()}
    model.metadata_ |= Roles(list(rows.target_names), found).to_metadata()
    model.metadata_["conventions"] = fields.conventions
    model.save(model_path)
    say(f"Saved {model_path}: {model.n_estimators_:,} rounds on all {len(rows.y):,} rows.")


def _read_fields(
    sheet: Sheet, roles: Roles, treatment: Treatment, target_kind: str | None
) -> _Fields:
    special, n_targets = sheet.find(roles.names), len(roles.targets)
    names = [column.name for column in special]
    for name in names[:n_targets]:
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is a target, so no other flag can give it a role")
    forced = {column.name: "number" for column in sheet.find(treatment.numeric)}
    forced |= {column.name: "category" for column in sheet.find(treatment.categorical)}
    left_out = {*names, *(column.name for column in sheet.find(treatment.ignored))}
    features = [column for column in sheet.columns if column.name not in left_out]
    kinds = [forced.get(name, target_kind) for name in names[:n_targets]]
    for role, name in zip(roles.companions, names[n_targets:], strict=True):
        kinds.append(KINDS[role] or forced.get(name))
    kinds += [forced.get(column.name) for column in features]
    readings, conventions = read_columns(sheet.source, special + features, kinds)
    fields = list(map(Field, special + features, readings))
    companions = dict(zip(roles.companions, fields[n_targets : len(special)], strict=True))
    return _Fields(fields[:n_targets], companions, fields[len(special) :], conventions)


def _check_roles(estimator: Any, roles: Roles) -> None:
    check_exposure(estimator, roles)
    if roles.has_offset and not has_fit_parameter(estimator, "offset"):
        raise ValueError("--offset needs --algorithm gradient")
    is_split = roles.companions.keys() & {"group", "time"}
    if is_split and estimator.early_stopping is True and not has_fit_parameter(estimator, "time"):
        raise ValueError("early stopping by --group or --time needs --algorithm gradient")


def _rows(fields: _Fields, estimator: Any, task: Task) -> Rows:
    names = [target.column.name for target in fields.targets]
    X = Features({c.name: r.values for c, r in fields.features if not _is_empty(r)})
    if not X.columns:
        raise ValueError(f"the table has no column to predict {names[0]!r} from")
    if task is Task.CLASSIFICATION:
        y, labels = class_targets(*fields.targets[0])
    else:
        y, labels = numeric_targets(fields.targets, estimator, task), None
    return Rows(X, y, labels, companion_values(fields.companions), names)


def _describe_table(sheet: Sheet, fields: _Fields) -> None:
    say(f"Read {len(sheet.columns[0].rows):,} rows from {sheet.source.path}.")
    for note in sheet.notes:
        say(note)
    lines = [(column.name, _describe(reading)) for column, reading in fields.features]
    lines += [(c.name, f"the {role}, not a feature") for role, (c, _) in fields.companions.items()]
    width = min(max((len(name) for name, _ in lines), default=0), 40)
    for name, description in lines:
        say(f"  {name:<{width}}  {description}")


def _is_empty(reading: Reading) -> bool:
    return reading.values.null_count == len(reading.values)


def _describe(reading: Reading) -> str:
    if _is_empty(reading):
        return "empty, left out"
    facts = [reading.kind]
    if reading.kind == "category":
        facts.append(f"{len(reading.values.distinct()):,} distinct")
    if reading.convention not in (None, "point"):
        facts.append("decimal comma" if reading.convention == "comma" else str(reading.convention))
    if reading.values.null_count:
        facts.append(f"{reading.values.null_count:,} missing")
    return ", ".join(facts)
