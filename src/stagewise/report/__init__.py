"""One self-contained HTML page about a model and a table. See docs/report.md."""

from stagewise.report.sections import html_report

__all__ = ["html_report"]
