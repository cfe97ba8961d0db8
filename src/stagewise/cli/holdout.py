"""Scores on rows that a fit has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from stagewise.cli.labelled import NO_CLASS, LabelledTable
from stagewise.cli.printing import echo, echo_table
from stagewise.cli.splits import Split, fold_splits, holdout_split
from stagewise.data.training import read_training_set
from stagewise.report.scores import Scores
from stagewise.runtime.threads import thread_pool
from stagewise.training.duplicates import Copies, find_copies, may_have_copies

MIN_HELD_ROWS = 2


@dataclass(frozen=True)
class Validation:
    """Folds, if there are any, take the place of the held-out share."""

    share: float
    n_folds: int | None
    seed: int


def fitted_on(estimator: Any, rows: LabelledTable) -> Any:
    """A copy, fitted. Groups and times mean nothing to an estimator that holds no rows out."""
    arguments = {
        name: values
        for name, values in rows.row_metadata.items()
        if name not in ("groups", "time") or has_fit_parameter(estimator, name)
    }
    pa.default_memory_pool().release_unused()  # or it would count towards the fit's peak
    return clone(estimator).fit(rows.X.for_fit(), rows.targets(), **arguments)


def report_validation(estimator: Any, rows: LabelledTable, validation: Validation) -> None:
    classify, rows = is_classifier(estimator), rows.counted()
    if not (validation.n_folds or validation.share):
        return
    copies = _find_copies(estimator, rows)
    grouped = rows if copies.groups is None else rows.with_metadata(groups=copies.groups)
    if validation.n_folds:
        splits = fold_splits(grouped, classify, validation.n_folds, validation.seed)
        _report_folds([_scores(estimator, rows, split, copies) for split in splits])
    else:
        split = holdout_split(grouped, classify, validation.share, validation.seed)
        n_held = split.scored.sum()
        if n_held >= MIN_HELD_ROWS and (scores := _scores(estimator, rows, split, copies)):
            echo_table(f"On {n_held:,} held-out rows", ["model", "constant"], scores)
        else:
            echo("Too few rows or groups to hold any out for a score.")


def _find_copies(estimator: Any, rows: LabelledTable) -> Copies:
    if rows.row_metadata.keys() & {"groups", "time", "qid"} or not may_have_copies(len(rows.y)):
        return Copies()
    training = read_training_set(
        rows.X.for_fit(), rows.targets(), classify=is_classifier(estimator), multi_output=True
    )
    copies = find_copies(training, thread_pool(estimator.n_jobs))
    if copies.groups is not None:
        echo("Some rows are copies or near-copies of others; validation keeps them together.")
    return copies


def _scores(estimator: Any, rows: LabelledTable, split: Split, copies: Copies) -> Scores:
    """Empty if the scored rows hold nothing to judge by."""
    model = fitted_on(estimator, rows.filter(split.fitted))
    is_undone = getattr(model, "chosen_parameters_", {}).get("undo_oversampling")
    if is_undone and copies.oversampling is not None:
        weights = rows.row_metadata.get("sample_weight", 1.0) / copies.oversampling
        rows = rows.with_metadata(sample_weight=weights)
    known, scored = rows.filter(split.fitted), rows.filter(split.scored)
    if is_classifier(model):  # `class_weight` can keep a class of the known rows out of the model
        known, n_held = _of_model_classes(known, model), len(scored.y)
        scored = _of_model_classes(scored, model)
        if n_new := n_held - len(scored.y):
            echo(f"Held-out rows that are not scored, as their class is new: {n_new:,}.")
    can_judge = scored.y.any() if "qid" in scored.row_metadata else len(scored.y)
    return scored.scores(model, known) if can_judge else {}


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
