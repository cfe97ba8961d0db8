"""One tree, from its root on the left to its leaves on the right."""

from itertools import count
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from stagewise.estimators.explaining import output_labels
from stagewise.plot.inputs import check_count, n_scores
from stagewise.plot.style import BLUE, GREY, INK, RED, panels
from stagewise.plot.text import draw_literally, format_value, shorten

_LISTED_CATEGORIES = 3


def tree(model: Any, number: int = 0, max_depth: int = 3, *, ax: Axes | None = None) -> Axes:
    """The first `max_depth` levels of a tree, numbered from 0 as in `trees_to_frame`."""
    check_count(max_depth, "max_depth")
    every = model.trees_to_frame()
    if not (isinstance(number, Integral) and (in_tree := every["tree"] == number).any()):
        n_trees = len(np.unique(every["tree"]))
        raise ValueError(f"The model has {n_trees} trees, counted from 0, so no tree {number!r}.")
    nodes = {name: values[in_tree] for name, values in every.items()}
    values = np.column_stack([nodes[name] for name in nodes if name.startswith("value")])
    is_shown = nodes["depth"] <= max_depth
    depth, n_ends = int(nodes["depth"][is_shown].max()), int(is_shown.sum() + 1) // 2
    axes = ax or panels(size=(2.2 * (depth + 1), 0.55 * n_ends + 0.8))[0]
    rows = count()

    def draw(node: int) -> float:
        level, fraction = nodes["depth"][node], nodes["weight"][node] / (nodes["weight"][0] or 1.0)
        if nodes["left"][node] < 0:
            text, fill = _leaf(model, values, node, nodes["output"][node])
            text, row = f"{text}\n{fraction:.1%} of the weight", float(next(rows))
        elif level == max_depth:
            text, fill, row = f"more splits\n{fraction:.1%} of the weight", "white", next(rows)
        else:
            yes, no = draw(nodes["left"][node]), draw(nodes["right"][node])
            text, fill, row = _condition(nodes, node), "#f4f4f4", (yes + no) / 2
            axes.plot([level + 1, level, level, level + 1], [yes, yes, no, no], color=GREY, lw=1)
            for answer, end, side in ("yes", yes, "bottom"), ("no", no, "top"):
                takes_missing = bool(nodes["missing_left"][node]) == (answer == "yes")
                note = f"{answer} or missing" if takes_missing else answer
                axes.text(level, end, note, va=side, size=8, c=GREY)
        box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": GREY, "lw": 0.6}
        look: dict[str, Any] = {"ha": "center", "va": "center", "size": 9, "color": INK}
        draw_literally([axes.text(level, row, text, bbox=box, **look)])
        return row

    draw(0)
    axes.set(xlim=(-0.45, depth + 0.45), ylim=(n_ends - 0.4, -0.6), title=f"Tree {number}")
    axes.set_axis_off()
    return axes


def _condition(nodes: dict[str, np.ndarray], node: int) -> str:
    name, categories = shorten(nodes["feature"][node], 24), nodes["categories"][node]
    if categories is None:
        return f"{name} ≤ {format_value(nodes['threshold'][node])}"
    listed = ", ".join(shorten(category, 12) for category in categories[:_LISTED_CATEGORIES])
    n_others = len(categories) - _LISTED_CATEGORIES
    return f"{name} in {{{listed}{f', {n_others:,} more' * (n_others > 0)}}}"


def _leaf(model: Any, values: np.ndarray, node: int, output: int) -> tuple[str, Any]:
    """A leaf with a value for every class shows the highest."""
    value = values[node].max()
    strength = 0.45 * abs(value) / (np.nanmax(np.abs(values)) or 1.0)
    fill = 1 - strength * (1 - np.array(to_rgb(RED if value > 0 else BLUE)))
    if n_scores(model) == 1:
        return f"{value:+.4g}", fill
    name = output_labels(model)[output + values[node].argmax()]
    return f"{value:+.4g} for {shorten(name, 16)}", fill
