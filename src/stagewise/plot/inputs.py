"""What the plots take from a model and its rows."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_regressor

from stagewise.data.targets import read_key_values
from stagewise.data.training import TrainingSet, read_labelled_set
from stagewise.estimators.explaining import output_labels
from stagewise.estimators.predicting import count_targets
from stagewise.estimators.tasks import is_survival, target_form
from stagewise.explain.columns import column_values
from stagewise.model.link import Link
from stagewise.plot.text import shorten

Value = TypeVar("Value")


def labelled_rows(model: Any, X: Any, y: Any) -> TrainingSet:
    """The rows as the model reads them. Labels become positions in `classes_`."""
    fitted, form = model.model_, target_form(model, y, model.model_)
    width = count_targets(model)
    options: dict[str, Any] = {"multi_output": width > 1, "owner": type(model).__name__}
    rows = read_labelled_set(X, y, None, fitted.schema, fitted.classes, "", form=form, **options)
    if (given := rows.target_columns.shape[1]) != width:
        raise ValueError(f"y has {given} columns, but the model predicts {width}.")
    return rows


def query_numbers(qid: Any, n_rows: int) -> np.ndarray:
    if qid is None:
        raise ValueError("A ranker needs qid=, which says what query each row belongs to.")
    return np.unique(read_key_values(qid, n_rows, "qid"), return_inverse=True)[1]


def equal_groups(predicted: np.ndarray, n_groups: int) -> np.ndarray:
    """Each row's group, from the lowest predictions up."""
    # Equal predictions share a group, or the order of the rows would show as miscalibration.
    edges = np.quantile(predicted, np.arange(1, n_groups) / n_groups)
    return np.unique(edges.searchsorted(predicted), return_inverse=True)[1]


def n_scores(model: Any) -> int:
    return len(model.model_.forest.baseline)


def output_position(model: Any, output: Any) -> int:
    """Of a class; or of a target, label or quantile, which may be given by position too."""
    spellings = [output_labels(model)]
    if model.model_.classes is None:
        positions = list(range(n_scores(model)))
        spellings += [positions, [f"output {at}" for at in positions]]
    for names in spellings:
        if output in names:
            return names.index(output)
    raise ValueError(f"The model has no class or output {output!r}.")


def points(model: Any, X: Any, y: Any, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates and targets, for a plot that has an axis for each column."""
    if model.n_features_in_ != n_columns or not model.schema_.is_plain:
        wanted = "one column" if n_columns == 1 else "two columns"
        raise ValueError(
            f"This plot needs a model fitted on {wanted} of numbers and nothing else. "
            "Use partial_dependence for other tables."
        )
    rows = labelled_rows(model, X, y)
    return np.array([column_values(rows.whole_table, at) for at in range(n_columns)], float), rows.y


def column_name(model: Any, position: int) -> str:
    return shorten(model.schema_.column(position).name)


def span(values: np.ndarray, n_steps: int, margin: float = 0.0) -> np.ndarray:
    """Even steps across the finite values."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    padding = margin * (high - low) if high > low else 0.5
    return np.linspace(low - padding, high + padding, n_steps)


def checked_round(model: Any, number: int | None) -> int:
    """Rounds count from 1, and None is the last."""
    last = model.n_estimators_
    if not last:
        raise ValueError("The model has no rounds to show.")
    if number is not None and not (isinstance(number, Integral) and 1 <= int(number) <= last):
        raise ValueError(f"The model has rounds 1 to {last}, but not round {number!r}.")
    return int(number or last)


def in_round(staged: Iterable[Value], number: int) -> Value:
    return next(islice(staged, number - 1, None))


def score_name(model: Any) -> str:
    if is_regressor(model) and not model.model_.has_offset:
        return "log prediction" if model.model_.link is Link.LOG else "prediction"
    if is_survival(model):
        return "risk"
    is_binary = model.model_.classes is not None and len(model.classes_) == 2
    return f"score for {shorten(model.classes_[1])}" if is_binary else "score"


def check_count(count: Any, name: str) -> None:
    if not (isinstance(count, Integral) and int(count) > 0):
        raise ValueError(f"{name} must be a positive whole number, not {count!r}.")


def require(model: Any, attribute: str, description: str) -> None:
    if not hasattr(type(model), attribute):
        raise ValueError(f"{type(model).__name__} has no {description}.")
