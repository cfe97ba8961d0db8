"""`stagewise report`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import stagewise
from stagewise.cli.algorithms import Task
from stagewise.cli.columns import match_categories, read_columns
from stagewise.cli.output import check_destination
from stagewise.cli.predicting import _features
from stagewise.cli.printing import say
from stagewise.cli.sheet import Column, Source, read_sheet
from stagewise.cli.target import target_values
from stagewise.model.file import replacing


def report_table(
    model_path: Path, source: Source, output: Path, *, target: str | None, threads: int | None
) -> None:
    try:
        from stagewise.report import html_report
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error

    check_destination(output, inputs=[model_path, source.path])
    model = stagewise.load(model_path).set_params(n_jobs=threads)
    target = model.metadata_.get("target") if target is None else target
    if not isinstance(target, str):
        raise ValueError(f"{model_path} does not name its target column; pass --target")
    names = [column.name for column in model.schema_.columns]
    sheet = read_sheet(source, [*names, target])
    (column,) = sheet.find([target])
    if column.name in names:
        raise ValueError(f"the model predicts from {column.name!r}, so that is not its target")
    for note in sheet.notes:
        say(note)

    X, y = _features(sheet, model), _targets(source, column, model)
    title = f"{model_path.name} on {source.path.name}: {column.name}"
    page = html_report(model, X, y, title=title, row_names=column.rows)
    with replacing(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    say(f"Wrote a report on {len(y):,} rows to {output}.")


def _targets(source: Source, column: Column, model: Any) -> np.ndarray:
    """The column, read as the kind of target that the model was fitted on."""
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    if classes and isinstance(classes[0], str):
        labels = match_categories(column, classes)
    else:
        kind = "boolean" if classes and isinstance(classes[0], bool) else "number"
        (reading,), _ = read_columns(source, [column], [kind], model.metadata_.get("conventions"))
        values = target_values(column, reading, Task.CLASSIFICATION if classes else Task.REGRESSION)
        if not classes:
            return values
        labels = pa.chunked_array([pa.array(values, mask=~np.isin(values, classes))])
    if labels.null_count:
        raise ValueError(
            f"{column.describe_first(pc.is_null(labels))} is not one of the model's classes; "
            f"correct or remove such rows ({labels.null_count:,} in all)"
        )
    return labels.to_numpy()
