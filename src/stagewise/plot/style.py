"""The style of all plots. Matplotlib's settings are left alone."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stagewise.plot.text import draw_literally, shorten

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", "#8c6d31")
BLUE, RED = COLOURS[:2]
INK, GREY, PALE = "#222222", "#8a8a8a", "#e8e8e8"


def panels(
    n_panels: int = 1,
    *,
    per_row: int = 3,
    size: tuple[float, float] = (4.0, 3.2),
    figure: Figure | None = None,
    **sharing: Any,
) -> list[Axes]:
    """Lay out styled axes of `size` inches each, on a new pyplot figure unless one is given."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    n_columns, n_rows = min(n_panels, per_row), math.ceil(n_panels / per_row)
    figure.set_size_inches(size[0] * n_columns, size[1] * n_rows)
    figure.set_layout_engine("constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **sharing).ravel().tolist()
    for spare in axes[n_panels:]:
        spare.remove()
    for ax in axes[:n_panels]:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_color(GREY)
        ax.tick_params(which="both", color=GREY, labelsize=9)
        ax.grid(color=PALE, linewidth=0.6)
        ax.set_axisbelow(True)
    return list(axes[:n_panels])


def axes_or_new(ax: Axes | None) -> Axes:
    return panels(size=(6.0, 4.0))[0] if ax is None else ax


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def label(ax: Axes, title: str, x: str, y: str) -> Axes:
    draw_literally([ax.set_title(title), ax.set_xlabel(x), ax.set_ylabel(y)])
    return ax


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    box = ax.legend(handles, list(map(shorten, names)), fontsize=9, edgecolor="none", **options)
    draw_literally(box.get_texts())


def integer_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label the positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
    draw_literally(ax.get_yticklabels())
