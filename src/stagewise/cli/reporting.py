"""`stagewise report`."""

from pathlib import Path

import stagewise
from stagewise.cli.printing import echo
from stagewise.cli.roles import Roles
from stagewise.cli.saved import open_table
from stagewise.cli.scored import read_labelled, roles_to_score
from stagewise.io.files import TableFile
from stagewise.io.writing import check_destination
from stagewise.model.file import replacing


def report_table(
    model_path: Path, file: TableFile, output: Path, *, given: Roles, threads: int | None
) -> None:
    try:
        from stagewise.report import html_report
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error

    check_destination(output, inputs=[model_path, file.path])
    model = stagewise.load(model_path).set_params(n_jobs=threads)
    roles = roles_to_score(model, given)
    table = open_table(file, model, roles.names)
    rows = read_labelled(table, model, roles)
    title = f"{model_path.name} on {file.path.name}: {', '.join(rows.target_names)}"
    model.metadata_ |= Roles(list(rows.target_names)).to_metadata()  # names several targets
    y = rows.targets() if rows.labels is None else model.classes_[rows.class_positions(model)]
    numbers = table.columns[0].rows.to_numpy(int)
    numbers = numbers if rows.X.chosen is None else numbers[rows.X.chosen]
    page = html_report(
        model, rows.X.whole(), y, title=title, row_names=numbers, **rows.row_metadata
    )
    with replacing(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    echo(f"Wrote a report on {len(rows.y):,} rows to {output}.")
