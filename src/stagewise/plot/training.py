"""How a fit went, round by round."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.estimators.tasks import is_ranker
from stagewise.explain.suspects import true_class_leads
from stagewise.plot.inputs import checked_round, labelled_rows, require
from stagewise.plot.style import BLUE, GREY, INK, RED, axes_or_new, integer_ticks, label, legend


def learning_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """The training and validation loss of each round, and the round where the fit stopped."""
    history, kept = model.history_, model.n_estimators_
    # AdaBoost's classifiers record two different measures under these names.
    is_voting = hasattr(model, "margins")
    names = {
        "train_loss": ("training, exponential loss" if is_voting else "training", BLUE),
        "validation_loss": ("validation, error rate" if is_voting else "validation", RED),
    }
    curves = [(history[key], *names[key]) for key in names if key in history]
    if not curves:
        raise ValueError("This fit recorded no losses. Fit with early_stopping=True or X_val.")
    ax = axes_or_new(ax)
    lines = [
        ax.plot(_rounds(loss), loss, color=colour, label=name)[0] for loss, name, colour in curves
    ]
    if len(curves[0][0]) > kept:
        lines.append(ax.axvline(kept, color=GREY, ls="--", label=f"stopped at round {kept:,}"))
    legend(ax, lines, [line.get_label() for line in lines])
    integer_ticks(ax)
    return label(ax, "Learning curves", "round", "1 - NDCG" if is_ranker(model) else "loss")


def errors_and_says(model: Any, *, ax: Axes | None = None) -> Axes:
    """The weighted error of each AdaBoost round, and on a second axis its estimator weight."""
    require(model, "estimator_errors_", "estimator errors and weights: they belong to AdaBoost")
    errors, weights = model.estimator_errors_, model.estimator_weights_
    ax = axes_or_new(ax)
    twin = ax.twinx()
    twin.spines[["top", "left", "bottom"]].set_visible(False)
    twin.spines["right"].set_color(GREY)
    twin.tick_params(labelsize=9, color=GREY)
    twin.bar(_rounds(weights), weights, 0.8 if len(weights) <= 60 else 1.0, color=BLUE, alpha=0.3)
    twin.set_ylabel("estimator weight (bars)", color=BLUE)
    ax.plot(_rounds(errors), errors, color=RED, marker="." if len(errors) <= 60 else "")
    ax.set_ylim(0, 1.1 * errors.max(initial=0.5))
    twin.margins(y=0.25)
    ax.grid(False)
    integer_ticks(ax)
    ax.yaxis.label.set_color(RED)
    return label(ax, "Each round's error and weight", "round", "weighted error (line)")


def margins(
    model: Any,
    X: Any,
    y: Any,
    rounds: Sequence[int] | None = None,
    *,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The cumulative distribution of the rows' margins after some rounds.

    A margin is positive where the label is right. AdaBoost's are normalised to lie from -1 to 1.
    With several labels, a row has a margin for each.
    """
    require(model, "classes_", "margins: they belong to classifiers")
    last = checked_round(model, None)
    if rounds is None:
        rounds = [max(last // part, 1) for part in (20, 5, 1)]
    wanted = {checked_round(model, number) for number in rounds}
    labels, weights = labelled_rows(model, X, y).y, getattr(model, "estimator_weights_", None)
    every, labels = enumerate(model.staged_decision_function(X, offset=offset), 1), labels.ravel()
    staged = [(number, scores) for number, scores in every if number in wanted]
    ax, lines = axes_or_new(ax), []
    for number, scores in staged:
        values = true_class_leads(scores.reshape(len(labels), -1), labels)
        if weights is not None:  # with two classes, a round moves the score by half its weight
            values /= np.abs(weights[:number]).sum() * scores.ndim / 2 or 1.0
        lines.append(ax.ecdf(values, label=f"round {number:,}"))
    ax.axvline(0, color=INK, lw=0.8)
    legend(ax, lines, [line.get_label() for line in lines], loc="lower right")
    name = "margin" if weights is None else "normalised margin"
    return label(ax, "Margins", name, "share of rows at or below")


def _rounds(values: np.ndarray) -> np.ndarray:
    return np.arange(1, len(values) + 1)
