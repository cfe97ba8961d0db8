"""`stagewise predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

import stagewise
from stagewise.cli.columns import as_text, match_categories, read_columns
from stagewise.cli.output import check_destination, write_table
from stagewise.cli.printing import say
from stagewise.cli.sheet import Sheet, Source, is_parquet, read_sheet


def predict_table(
    model_path: Path, source: Source, output: Path, *, kept: Sequence[str], threads: int | None
) -> None:
    check_destination(output, inputs=[model_path, source.path])
    model = stagewise.load(model_path).set_params(n_jobs=threads)
    sheet = read_sheet(source, [*(column.name for column in model.schema_.columns), *kept])
    columns = {
        column.name: column.cells if is_parquet(output) else as_text(column.cells)
        for column in sheet.find(kept)
    }
    for note in sheet.notes:
        say(note)

    X = _features(sheet, model)
    for name, values in _predictions(model, X).items():
        if name in columns:
            raise ValueError(f"cannot keep {name!r}: the output has its own column of that name")
        columns[name] = values
    write_table(pa.table(columns), output)
    say(f"Wrote {len(X):,} predictions to {output}.")


def _features(sheet: Sheet, model: Any) -> pa.Table:
    """The model's columns, each read as the kind that it was fitted on."""
    fitted = model.schema_.columns
    values = {}
    to_parse, kinds = {}, []
    for expected, column in zip(fitted, sheet.find([c.name for c in fitted]), strict=True):
        kind = _cell_kind(expected)
        if kind == "category":
            values[expected.name] = match_categories(column, expected.categories)
        else:
            to_parse[expected.name] = column
            kinds.append(kind)
    if to_parse:
        remembered = model.metadata_.get("conventions")
        readings, _ = read_columns(sheet.source, list(to_parse.values()), kinds, remembered)
        values.update(zip(to_parse, (reading.values for reading in readings), strict=True))
    return pa.table({expected.name: values[expected.name] for expected in fitted})


def _cell_kind(expected: Any) -> str:
    """A model fitted in Python may have numbers or booleans for categories."""
    if expected.kind != "category" or all(isinstance(c, str) for c in expected.categories):
        return str(expected.kind)
    return "boolean" if isinstance(expected.categories[0], bool) else "number"


def _predictions(model: Any, X: pa.Table) -> dict[str, Any]:
    if not hasattr(model, "classes_"):
        return {"prediction": model.predict(X)}
    labels = pa.array(model.classes_.tolist())
    probabilities = model.predict_proba(X)
    names = [f"probability_{label}" for label in labels.cast(pa.string()).to_pylist()]
    return {
        "prediction": labels.take(probabilities.argmax(axis=1)),
        **dict(zip(names, probabilities.T, strict=True)),
    }
