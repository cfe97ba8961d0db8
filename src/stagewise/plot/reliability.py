"""The reliability diagram: mean outcomes against mean predictions."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from stagewise.data.target_forms import events_and_times, read_times
from stagewise.estimators.explaining import output_labels
from stagewise.estimators.predicting import quantile_levels, responses
from stagewise.estimators.tasks import is_ranker, is_survival
from stagewise.plot.inputs import check_count, equal_groups, labelled_rows, output_position
from stagewise.plot.style import COLOURS, GREY, axes_or_new, colour, label, legend
from stagewise.plot.survival import kaplan_meier, mean_curve
from stagewise.plot.text import format_value, shorten


class _Diagram(NamedTuple):
    line: np.ndarray  # the predicted values, then the observed ones
    x_name: str
    y_name: str


def calibration(
    model: Any,
    X: Any,
    y: Any,
    n_groups: int = 10,
    *,
    offset: Any = None,
    output: Any = None,
    time: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean outcome against the mean prediction, in groups of rows with similar predictions.

    With more than two classes, the prediction is the probability of the likeliest one. Several
    targets or labels get a line each, unless `output` picks one. A survival model's outcome is an
    event by `time`, which by default is the median time of an event. Quantiles are set against the
    share of the targets that are at or below them.
    """
    check_count(n_groups, "n_groups")
    if is_ranker(model):
        raise ValueError("A ranker's scores only order the rows of a query. See grades_by_place.")
    if time is not None and not is_survival(model):
        raise ValueError("time is for survival models.")
    outcomes, predicted = labelled_rows(model, X, y).y, responses(model, X, offset)
    names: list[Any] = []
    if outcomes.ndim == 2:
        drawn = _drawn_outputs(model, outcomes, output)
        names = [output_labels(model)[at] for at in drawn]
        pairs = [(predicted[:, at], outcomes[:, at]) for at in drawn]
    elif output is not None:
        raise ValueError("output is for models of several targets or labels.")
    else:
        pairs = [(predicted, outcomes)]
    diagrams = [_diagram(model, *pair, n_groups, time) for pair in pairs]
    lines = [diagram.line for diagram in diagrams]
    is_share = is_classifier(model) or is_survival(model) or quantile_levels(model)
    ends = [0, 1] if is_share else [min(map(np.min, lines)), max(map(np.max, lines))]
    if is_survival(model):  # events may be rare
        ends = [0, np.max(lines)]
    ax = axes_or_new(ax)
    ax.plot(ends, ends, color=GREY, ls="--", lw=1)
    keys = [ax.plot(*line, "o-", color=colour(at))[0] for at, line in enumerate(lines)]
    if len(names) > 1:
        legend(ax, keys, names)
    title = f"Calibration of {shorten(names[0])}" if len(names) == 1 else "Calibration"
    return label(ax, title, diagrams[0].x_name, diagrams[0].y_name)


def _drawn_outputs(model: Any, outcomes: np.ndarray, output: Any) -> list[int]:
    """The first targets, or the commonest labels."""
    if output is not None:
        return [output_position(model, output)]
    counts = outcomes.sum(axis=0) if is_classifier(model) else np.zeros(outcomes.shape[1])
    return sorted(np.argsort(-counts, kind="stable")[: len(COLOURS)].tolist())


def _diagram(
    model: Any, predicted: np.ndarray, outcomes: np.ndarray, n_groups: int, time: float | None
) -> _Diagram:
    if is_survival(model):
        return _of_events(model, predicted, outcomes, n_groups, time)
    if levels := quantile_levels(model):
        shares = (outcomes[:, None] <= predicted.reshape(len(outcomes), -1)).mean(axis=0)
        return _Diagram(np.array([levels, shares]), "quantile", "share at or below the prediction")
    if not is_classifier(model):
        names = "mean prediction", "mean target"
    elif predicted.ndim == 1:
        names = "predicted probability of the label", "share that have it"
    elif len(model.classes_) == 2:
        predicted, positive = predicted[:, 1], shorten(model.classes_[1])
        names = f"predicted probability of {positive}", f"share that are {positive}"
    else:
        predicted, outcomes = predicted.max(axis=1), predicted.argmax(axis=1) == outcomes
        names = "probability of the predicted class", "share predicted rightly"
    groups = equal_groups(predicted, n_groups)
    sums = np.array([np.bincount(groups, values) for values in (predicted, outcomes)])
    return _Diagram(sums / np.bincount(groups), *names)


def _of_events(
    model: Any, risks: np.ndarray, y: np.ndarray, n_groups: int, time: float | None
) -> _Diagram:
    is_event, times = events_and_times(y)
    if time is None and not is_event.any():
        raise ValueError("y has no events to compare the predictions with.")
    horizon = read_times([np.median(times[is_event]) if time is None else time])
    groups = equal_groups(risks, n_groups)
    survivals = [
        [*mean_curve(model, risks[rows], horizon), *kaplan_meier(y[rows], horizon)]
        for rows in (groups == group for group in range(groups.max() + 1))
    ]
    name = f"predicted chance of an event by time {format_value(horizon[0])}"
    return _Diagram(1 - np.transpose(survivals), name, "Kaplan-Meier estimate")
