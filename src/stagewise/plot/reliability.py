"""The reliability diagram: mean outcomes against mean predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.plot.inputs import check_count, labelled_rows
from stagewise.plot.style import BLUE, GREY, axes_or_new, label
from stagewise.plot.text import shorten


def calibration(model: Any, X: Any, y: Any, n_groups: int = 10, *, ax: Axes | None = None) -> Axes:
    """The mean outcome against the mean prediction, in groups of rows with similar predictions.

    With more than two classes, the prediction is the probability of the likeliest one.
    """
    check_count(n_groups, "n_groups")
    if getattr(model, "loss", None) == "quantile":
        raise ValueError("A quantile model does not aim at the mean, which calibration compares.")
    outcomes = labelled_rows(model, X, y).y
    if not hasattr(model, "classes_"):
        predicted, names = model.predict(X), ("mean prediction", "mean target")
    elif len(model.classes_) == 2:
        predicted, positive = model.predict_proba(X)[:, 1], shorten(model.classes_[1])
        names = f"predicted probability of {positive}", f"share that are {positive}"
    else:
        probabilities = model.predict_proba(X)
        predicted, outcomes = probabilities.max(axis=1), probabilities.argmax(axis=1) == outcomes
        names = "probability of the predicted class", "share predicted rightly"
    # Equal predictions share a group, or the order of the rows would show as miscalibration.
    edges = np.quantile(predicted, np.arange(1, n_groups) / n_groups)
    bins = edges.searchsorted(predicted)
    _, groups, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    x, observed = (np.bincount(groups, values) / sizes for values in (predicted, outcomes))
    ends = [0, 1] if hasattr(model, "classes_") else [min(*x, *observed), max(*x, *observed)]
    ax = axes_or_new(ax)
    ax.plot(ends, ends, color=GREY, ls="--", lw=1)
    ax.plot(x, observed, "o-", color=BLUE)
    return label(ax, "Calibration", *names)
