"""`stagewise explain`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import stagewise
from stagewise.cli.output import KeptColumns, score_suffixes
from stagewise.cli.printing import echo
from stagewise.cli.roles import Roles
from stagewise.cli.saved import feature_names, open_table, read_unlabelled
from stagewise.export.requirements import require_sum_of_trees
from stagewise.io.files import TableFile, batch_rows
from stagewise.io.writing import check_destination, write_batches


def explain_table(
    model_path: Path, file: TableFile, output: Path, *, kept: Sequence[str], threads: int | None
) -> None:
    check_destination(output, inputs=[model_path, file.path])
    model = stagewise.load(model_path).set_params(n_jobs=threads)
    require_sum_of_trees(model.model_, "explain")
    names = _column_names(model)
    table = open_table(file, model, kept)
    copied = KeptColumns(table, kept, output)
    X, _ = read_unlabelled(table, model, Roles([]))
    n_rows = batch_rows(len(names))  # with many classes, the output is much wider than the table

    def batches() -> Iterator[pa.Table]:
        for at, batch in enumerate(X):
            cells = copied.of_batch(at, names)
            for start in range(0, len(batch), n_rows):
                values = model.predict_contributions(batch.slice(start, n_rows))
                columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
                own = {name: column.slice(start, n_rows) for name, column in cells.items()}
                yield pa.table(own | dict(zip(names, columns, strict=True)))

    write_batches(batches(), output)
    echo(f"Wrote the contributions for {len(table.columns[0].rows):,} rows to {output}.")
    if (classes := model.model_.classes) is not None and len(score_suffixes(model)) == 1:
        echo(f"Positive ones favour the class {classes[-1]}.")


def _column_names(model: Any) -> list[str]:
    stems = [*(f"contribution_{name}" for name in feature_names(model)), "base_value"]
    names = [stem + suffix for suffix in score_suffixes(model) for stem in stems]
    if len(set(names)) < len(names):
        raise ValueError("the names of the columns and classes run together; explain in Python")
    return names
