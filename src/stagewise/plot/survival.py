"""A survival model's curves, alone and beside what was observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from stagewise.data.target_forms import events_and_times, read_times
from stagewise.plot.inputs import check_count, equal_groups, labelled_rows, require
from stagewise.plot.style import COLOURS, GREY, axes_or_new, colour, label, legend

_N_TIMES, _MOST_ROWS_AVERAGED = 200, 2000
_NEEDED = "predict_survival_function", "survival curves: they belong to GradientBoostingSurvival"


def survival_curves(
    model: Any, X: Any, times: Any, *, offset: Any = None, ax: Axes | None = None
) -> Axes:
    """The predicted curve of each of a few rows."""
    require(model, *_NEEDED)
    times = np.sort(read_times(times))
    curves = model.predict_survival_function(X, times, offset=offset)
    if len(curves) > len(COLOURS):
        raise ValueError(
            f"This draws up to {len(COLOURS)} rows, but X has {len(curves):,}. See risk_groups."
        )
    ax = axes_or_new(ax)
    lines = [ax.plot(times, curve, color=colour(at))[0] for at, curve in enumerate(curves)]
    legend(ax, lines, [f"row {at}" for at in range(len(lines))])
    ax.set_ylim(0, 1.02)
    return label(ax, "Survival curves", "time", "chance of no event yet")


def risk_groups(
    model: Any, X: Any, y: Any, n_groups: int = 4, *, offset: Any = None, ax: Axes | None = None
) -> Axes:
    """The Kaplan-Meier curve of each group of rows of similar risk, and its mean predicted one."""
    require(model, *_NEEDED)
    check_count(n_groups, "n_groups")
    outcomes, risks = labelled_rows(model, X, y).y, model.predict(X, offset)
    groups, curves = equal_groups(risks, n_groups), []
    for group in range(groups.max() + 1):
        own = outcomes[groups == group]
        times = np.linspace(0, np.abs(own).max(), _N_TIMES)
        curves.append(
            (times, kaplan_meier(own, times), mean_curve(model, risks[groups == group], times))
        )
    ax, lines = axes_or_new(ax), []
    for at, (times, observed, predicted) in enumerate(curves):
        lines += ax.plot(times, observed, color=colour(at), drawstyle="steps-post")
        ax.plot(times, predicted, color=colour(at), ls="--", lw=1)
    names = [f"group {at + 1}" for at in range(len(lines))]
    names[0], names[-1] = "lowest risk", "highest risk" if len(names) > 1 else "all rows"
    keys = [*lines, Line2D([], [], color=GREY, ls="--", lw=1)]
    legend(ax, keys, [*names, "predicted"], loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylim(top=1.02)
    return label(ax, "Risk groups", "time", "share with no event yet")


def kaplan_meier(y: np.ndarray, times: np.ndarray) -> np.ndarray:
    is_event, ends = events_and_times(y)
    return stats.ecdf(stats.CensoredData.right_censored(ends, ~is_event)).sf.evaluate(times)


def mean_curve(model: Any, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
    if len(risks) > _MOST_ROWS_AVERAGED:
        risks = np.quantile(risks, (np.arange(_MOST_ROWS_AVERAGED) + 0.5) / _MOST_ROWS_AVERAGED)
    return model._curves.survival(risks, times).mean(axis=0)
