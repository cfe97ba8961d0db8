"""One self-contained HTML page about a model and a table. See docs/report.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.report.sections import html_report

__all__ = ["html_report"]


def __getattr__(name: str) -> Any:
    """Import the page late: it needs Matplotlib, and `scores` does not."""
    if name != "html_report":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stagewise.report.sections import html_report

    return html_report
