"""A table with its targets, read to score a saved model."""

from collections.abc import Sequence
from typing import Any

from stagewise.cli.algorithms import Task
from stagewise.cli.labelled import NO_CLASS, LabelledTable
from stagewise.cli.roles import OFFSETS, Roles
from stagewise.cli.saved import check_offset, count_targets, feature_names, read_unlabelled
from stagewise.cli.target import labelled_rows
from stagewise.estimators.tasks import is_ranker, is_survival
from stagewise.io.fields import encode_labels, read_fields, read_row_metadata, refuse
from stagewise.io.table import RawTable
from stagewise.io.targets import censored_targets, flag_targets, numeric_targets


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
    classes, has_labels = model.model_.classes, model.model_.is_multilabel
    kind = (
        (None if has_labels else "number", None)
        if classes is None
        else ("category", classes.tolist())
    )
    conventions = model.metadata_.get("conventions")
    targets = read_fields(table, roles.targets, [kind] * len(roles.targets), conventions)
    labelled = labelled_rows(targets)
    X, targets = X.filter(labelled), [target.filter(labelled) for target in targets]
    row_metadata = read_row_metadata({role: f.filter(labelled) for role, f in fields.items()})
    names = [target.column.name for target in targets]
    if is_survival(model):
        y = censored_targets(targets[0], fields["event"].filter(labelled), None)
        return LabelledTable(X, y, None, row_metadata, names, is_censored=True)
    if has_labels:
        return LabelledTable(X, flag_targets(targets), None, row_metadata, names)
    if classes is None:
        task = Task.RANKING if is_ranker(model) else Task.REGRESSION
        y = numeric_targets(targets, getattr(model, "loss", None), task)
        return LabelledTable(X, y, None, row_metadata, names)
    rows = LabelledTable(X, *encode_labels(targets[0].parsed.values), row_metadata, names)
    is_new = (rows.class_positions(model) == NO_CLASS) & (row_metadata.get("sample_weight", 1) > 0)
    refuse(targets[0].column, [is_new], "one of the model's classes")
    return rows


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
