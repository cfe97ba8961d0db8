"""`stagewise report`."""

from pathlib import Path

from stagewise.cli.output import check_destination
from stagewise.cli.printing import say
from stagewise.cli.roles import Roles
from stagewise.cli.saved import load_model, open_sheet, read_labelled
from stagewise.cli.source import Source
from stagewise.model.file import replacing


def report_table(
    model_path: Path, source: Source, output: Path, *, given: Roles, threads: int | None
) -> None:
    try:
        from stagewise.report import html_report
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error

    check_destination(output, inputs=[model_path, source.path])
    model = load_model(model_path, threads)
    roles = given.or_remembered(model.metadata_, "target")
    sheet = open_sheet(source, model, roles.names)
    rows = read_labelled(sheet, model, roles)
    title = f"{model_path.name} on {source.path.name}: {rows.target_names[0]}"
    y = rows.y if rows.labels is None else model.classes_[rows.class_positions(model)]
    numbers = sheet.columns[0].rows.to_numpy(int)
    page = html_report(model, rows.X.whole(), y, title=title, row_names=numbers)
    with replacing(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    say(f"Wrote a report on {len(rows.y):,} rows to {output}.")
