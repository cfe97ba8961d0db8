"""How good the rows are that a ranker puts first."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.plot.inputs import check_count, labelled_rows, query_numbers, require
from stagewise.plot.style import BLUE, GREY, INK, axes_or_new, integer_ticks, label, legend


def grades_by_place(
    model: Any,
    X: Any,
    y: Any,
    qid: Any,
    top: int = 20,
    *,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean grade at each of a query's first places, beside the best order and a random one."""
    require(model, "ndcg_at", "ranking of queries: that belongs to GradientBoostingRanker")
    check_count(top, "top")
    grades = labelled_rows(model, X, y).y
    queries = query_numbers(qid, len(grades))
    sizes = np.bincount(queries)
    places = np.arange(len(queries)) - (sizes.cumsum() - sizes).repeat(sizes)
    # Of tied rows the worse leads, as in NDCG.
    ours = np.lexsort([grades, -model.predict(X, offset), queries])
    curves = {
        "best order": (grades[np.lexsort([-grades, queries])], INK, ":"),
        "model": (grades[ours], BLUE, "o-"),
        "random order": ((np.bincount(queries, grades) / sizes).repeat(sizes), GREY, "--"),
    }
    ax, lines = axes_or_new(ax), []
    for ordered, colour, style in curves.values():
        means = (np.bincount(places, ordered) / np.bincount(places))[:top]
        lines += ax.plot(np.arange(1, len(means) + 1), means, style, color=colour, ms=4)
    legend(ax, lines, list(curves))
    integer_ticks(ax)
    return label(ax, "Grades by place", "place in the query's ranking", "mean grade")
