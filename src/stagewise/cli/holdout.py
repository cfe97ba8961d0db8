"""Scores on rows that a fit has not seen."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from stagewise.backends.choice import open_backend
from stagewise.cli.labelled import NO_CLASS, LabelledTable
from stagewise.cli.printing import echo, echo_table
from stagewise.data.row_metadata import groups_in_time_order
from stagewise.data.target_forms import events_and_times, has_comparable_pair
from stagewise.data.training import read_training_set
from stagewise.estimators.metrics import Scores
from stagewise.estimators.tasks import target_form
from stagewise.io.files import TableFile
from stagewise.runtime.shard import Shard
from stagewise.training.duplicates import Copies, find_copies
from stagewise.training.splits import Splitter
from stagewise.training.structure import KEY_PARAMETERS, choose_key_columns, with_structure

MIN_HELD_ROWS = 2
_FINDINGS = {
    "group_column": "Rows come in groups of one {!r}; validation keeps each group whole.",
    "time_column": "Rows are in order of {!r}; validation uses the latest.",
}


@dataclass(frozen=True)
class Validation:
    """Folds or a file, if there is one, take the place of the held-out fraction."""

    fraction: float
    n_folds: int | None
    seed: int
    file: TableFile | None = None


class Split(NamedTuple):
    fitted: np.ndarray
    scored: np.ndarray


def fitted_on(estimator: Any, rows: LabelledTable, validation: LabelledTable | None = None) -> Any:
    """A copy, fitted. Groups and times mean nothing to an estimator that holds no rows out."""
    arguments: dict[str, Any] = {
        name: values
        for name, values in rows.row_metadata.items()
        if name not in ("groups", "time") or has_fit_parameter(estimator, name)
    }
    if getattr(estimator, "time_column", None) not in (None, "auto"):
        arguments.pop("time", None)
    if validation is not None:
        given = {"X": validation.X.for_fit(), "y": validation.targets(), **validation.row_metadata}
        arguments |= {f"{name}_val": values for name, values in given.items()}
    pa.default_memory_pool().release_unused()  # or it would count towards the fit's peak
    return clone(estimator).fit(rows.X.for_fit(), rows.targets(), **arguments)


def report_validation(estimator: Any, rows: LabelledTable, validation: Validation) -> None:
    rows = rows.counted()
    if not (validation.n_folds or validation.fraction):
        return
    splitter, copies = _splitter(estimator, rows)
    if validation.n_folds:
        splits = _fold_splits(splitter, validation.n_folds, validation.seed)
        _report_folds([_scores(estimator, rows, split, copies) for split in splits])
    else:
        if splitter.groups_are_times:
            held_out = splitter.periods(np.array([1 - validation.fraction])) == 1
        else:
            held_out = splitter.hold_out(validation.fraction, validation.seed)
        split = Split(~held_out, held_out)
        n_held = split.scored.sum()
        if n_held >= MIN_HELD_ROWS and (scores := _scores(estimator, rows, split, copies)):
            echo_table(f"On {n_held:,} held-out rows", ["model", "constant"], scores)
        else:
            echo("Too few rows or groups to hold any out for a score.")


def _splitter(estimator: Any, rows: LabelledTable) -> tuple[Splitter, Copies]:
    n_rows, given = len(rows.y), rows.row_metadata
    keys = [given[name] for name in ("groups", "qid", "time") if name in given]
    if not keys:
        return _find_related_rows(estimator, rows)
    labels = np.zeros(n_rows, np.int32) if rows.labels is None else rows.y.astype(np.int32)
    if rows.is_censored:
        labels = events_and_times(rows.y)[0].astype(np.int32)
    groups = keys[0] if len(keys) == 1 else groups_in_time_order(keys[0], keys[1])
    backend = open_backend(estimator.n_jobs, Shard.whole(n_rows))
    n_classes = int(labels.max()) + 1
    return Splitter(backend, n_rows, labels, n_classes, groups, "time" in given), Copies()


def _find_related_rows(estimator: Any, rows: LabelledTable) -> tuple[Splitter, Copies]:
    form = target_form(estimator, y := rows.targets(), None)
    training = read_training_set(
        rows.X.for_fit(), y, classify=is_classifier(estimator), multi_output=True, form=form
    )
    backend = open_backend(estimator.n_jobs, training.shard)
    given = {name: getattr(estimator, name, "auto") for name in KEY_PARAMETERS}
    given = {name: value for name, value in given.items() if value != "auto"}
    columns = choose_key_columns(training, backend, given, may_detect=True)
    copies = find_copies(training, backend)
    for parameter, at in columns.items():
        echo(_FINDINGS[parameter].format(training.schema.column(at).name))
    if copies.groups is not None and "group_column" not in columns:
        echo("Some rows are copies or near-copies of others; validation keeps them together.")
    training = with_structure(replace(training, groups=copies.groups), backend, **columns)
    return Splitter.of(training, backend), copies


def _fold_splits(splitter: Splitter, n_folds: int, seed: int) -> list[Split]:
    """With time there is one period more than folds, and each is predicted from those before."""
    if n_folds > splitter.n_rows:
        raise ValueError(f"--cv {n_folds} needs more rows than the {splitter.n_rows:,} there are")
    splits = []
    if splitter.groups_are_times:
        periods = splitter.periods(np.arange(1, n_folds + 1) / (n_folds + 1))
        splits = [Split(periods < at, periods == at) for at in range(1, n_folds + 1)]
    elif splitter.n_separable >= n_folds:
        folds = splitter.folds(n_folds, seed)
        splits = [Split(folds != fold, folds == fold) for fold in range(n_folds)]
    if not splits or (splitter.groups_are_times and not all(s.scored.any() for s in splits)):
        raise ValueError(f"there are too few groups, queries or times for --cv {n_folds}")
    return splits


def _scores(estimator: Any, rows: LabelledTable, split: Split, copies: Copies) -> Scores:
    """Empty if the scored rows hold nothing to score."""
    model = fitted_on(estimator, rows.filter(split.fitted))
    is_undone = getattr(model, "chosen_parameters_", {}).get("undo_oversampling")
    if is_undone and copies.oversampling is not None:
        weights = rows.row_metadata.get("sample_weight", 1.0) / copies.oversampling
        rows = rows.with_metadata(sample_weight=weights)
    return _scores_of(model, rows.filter(split.fitted), rows.filter(split.scored))


def report_validation_rows(model: Any, known: LabelledTable, scored: LabelledTable) -> None:
    if scores := _scores_of(model, known.counted(), scored):
        echo_table(f"On {len(scored.y):,} validation rows", ["model", "constant"], scores)


def _scores_of(model: Any, known: LabelledTable, scored: LabelledTable) -> Scores:
    if known.labels is not None:  # `class_weight` can keep a known row's class out of the model
        known, n_held = _of_model_classes(known, model), len(scored.y)
        scored = _of_model_classes(scored, model)
        if n_new := n_held - len(scored.y):
            echo(f"Held-out rows that are not scored, as their class is new: {n_new:,}.")
    can_score = scored.y.any() if "qid" in scored.row_metadata else len(scored.y)
    can_score = has_comparable_pair(scored.y) if scored.is_censored else can_score
    return scored.scores(model, known) if can_score else {}


def _of_model_classes(rows: LabelledTable, model: Any) -> LabelledTable:
    return rows.filter(rows.class_positions(model) != NO_CLASS)


def _report_folds(folds: list[Scores]) -> None:
    folds = [scores for scores in folds if scores]
    if len(folds) < 2:
        echo("Too few folds hold rows that can be scored.")
        return
    figures = {}
    for name in folds[0]:
        if all(name in scores for scores in folds):
            ours, constant = np.transpose([scores[name] for scores in folds])
            figures[name] = ours.mean(), constant.mean(), ours.std(ddof=1)
    echo_table(f"Mean of {len(folds)} folds", ["model", "constant", "spread"], figures)
