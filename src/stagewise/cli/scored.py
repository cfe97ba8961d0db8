"""A table with its targets, read to score a saved model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stagewise.cli.algorithms import Task
from stagewise.cli.labelled import NO_CLASS, LabelledTable
from stagewise.cli.roles import OFFSETS, Roles
from stagewise.cli.saved import check_offset, feature_names, read_unlabelled
from stagewise.cli.target import labelled_rows
from stagewise.estimators.predicting import count_targets
from stagewise.estimators.tasks import is_ranker, is_survival
from stagewise.io.conventions import Conventions
from stagewise.io.features import Features
from stagewise.io.fields import Field, read_fields, read_row_metadata, refuse
from stagewise.io.table import RawTable
from stagewise.io.targets import censored_targets, class_targets, flag_targets, numeric_targets


def roles_to_score(model: Any, given: Roles, *others: str) -> Roles:
    """The columns that scoring needs, and the `others`. They default to those of the fit."""
    roles = given.or_remembered(model.metadata_, "target", "query", "event", *OFFSETS, *others)
    check_offset(model, roles)
    if is_ranker(model) != ("query" in roles.columns):
        raise ValueError("a ranker needs --query, and no other model takes it")
    if is_survival(model) != ("event" in roles.columns):
        raise ValueError("a survival model needs --event, and no other model takes it")
    return roles


def read_labelled(table: RawTable, model: Any, roles: Roles) -> LabelledTable:
    _check_targets(table, model, roles.targets)
    X, fields = read_unlabelled(table, model, roles)
    task, classes = _task_of(model), model.model_.classes
    loss = None if task is Task.SURVIVAL else getattr(model, "loss", None)  # concordance needs none
    wanted = WantedTargets(roles.targets, None if classes is None else classes.tolist(), loss, task)
    return with_targets(table, X, fields, wanted, model.metadata_.get("conventions"))


def _task_of(model: Any) -> Task:
    if model.model_.classes is not None or model.model_.is_multilabel:
        return Task.CLASSIFICATION
    return (
        Task.SURVIVAL
        if is_survival(model)
        else Task.RANKING
        if is_ranker(model)
        else Task.REGRESSION
    )


class WantedTargets(NamedTuple):
    names: Sequence[str]
    classes: list[Any] | None
    loss: Any  # this and the task say which numbers are allowed
    task: Task


def with_targets(
    table: RawTable,
    X: Features,
    fields: Mapping[str, Field],
    wanted: WantedTargets,
    conventions: Conventions | None,
) -> LabelledTable:
    """The rows that have their targets. `fields` has the column of each role."""
    kind = (
        "category" if wanted.classes else None if wanted.task is Task.CLASSIFICATION else "number"
    )
    kinds = [(kind, wanted.classes)] * len(wanted.names)
    targets = read_fields(table, wanted.names, kinds, conventions)
    labelled = labelled_rows(targets)
    targets = [target.filter(labelled) for target in targets]
    fields = {role: field.filter(labelled) for role, field in fields.items()}
    rows = labelled_table(X.filter(labelled), targets, fields, wanted.task, wanted.loss)
    if wanted.classes:
        is_new = rows.positions_in(wanted.classes) == NO_CLASS
        is_counted = rows.row_metadata.get("sample_weight", 1) > 0
        refuse(targets[0].column, [is_new & is_counted], "one of the model's classes")
    return rows


def labelled_table(
    X: Features, targets: Sequence[Field], fields: Mapping[str, Field], task: Task, loss: Any
) -> LabelledTable:
    """From columns that have a target in every row."""
    names, labels = [target.column.name for target in targets], None
    if task is Task.SURVIVAL:
        y = censored_targets(targets[0], fields["event"], loss)
    elif task is not Task.CLASSIFICATION:
        y = numeric_targets(targets, loss, task)
    elif len(names) > 1:
        y = flag_targets(targets)
    else:
        y, labels = class_targets(*targets[0])
    return LabelledTable(X, y, labels, read_row_metadata(fields), names, task is Task.SURVIVAL)


def _check_targets(table: RawTable, model: Any, names: Sequence[str]) -> None:
    if not names:
        raise ValueError("the model does not name its target column; pass --target")
    if len(names) != (count := count_targets(model)):
        times = "once" if count == 1 else f"{count} times"
        raise ValueError(f"pass --target {times}, for each column that the model predicts")
    features = {column.name for column in table.find(feature_names(model))}
    for column in table.find(names):
        if column.name in features:
            raise ValueError(f"the model predicts from {column.name!r}, so that is not its target")
