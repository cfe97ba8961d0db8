"""HTML from plain text. Every function here escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from stagewise.plot import panels
from stagewise.plot.text import shorten

_LONGEST_CELL = 200
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; margin: 0 auto;
  max-width: 68rem; padding: 1.5rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem; padding-top: 1rem; border-top: 1px solid #ddd }
p { color: #555; max-width: 48rem }
table { border-collapse: collapse; margin: .75rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
img { max-width: 100%; vertical-align: top; margin: 0 .5rem .75rem 0 }
"""


def page(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML from the other functions here."""
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            element("title", title),
            f"<style>{_STYLE}</style>\n</head>\n<body>",
            element("h1", title),
            *parts,
            "</body>\n</html>\n",
        ]
    )


def element(tag: str, text: Any, longest: int = 2000) -> str:
    return f"<{tag}>{escape(shorten(text, longest))}</{tag}>"


def paragraph(text: str) -> str:
    return element("p", text)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return f"<tr>{''.join(element(tag, cell, _LONGEST_CELL) for cell in cells)}</tr>"

    return "\n".join(["<table>", line("th", headings), *(line("td", r) for r in rows), "</table>"])


def picture(draw: Callable[..., Any], description: str, size: tuple[float, float]) -> str:
    """What `draw(ax=...)` draws, as an image: a browser runs nothing in one."""
    figure, svg = Figure(), io.BytesIO()
    draw(ax=panels(size=size, figure=figure)[0])
    # Text stays text, so that the reader's fonts draw the letters that this machine's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None}
        )
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(shorten(description, _LONGEST_CELL))}" src="{source}">'
