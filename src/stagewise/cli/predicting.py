"""`stagewise predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.cli.output import KeptColumns, class_suffixes, score_suffixes, target_suffixes
from stagewise.cli.printing import echo
from stagewise.cli.roles import OFFSETS, Roles
from stagewise.cli.saved import check_intervals, check_offset, open_table, read_unlabelled
from stagewise.cli.startup import without_pandas
from stagewise.estimators.predicting import quantile_levels, responses
from stagewise.estimators.saved import load_to_predict
from stagewise.estimators.tasks import is_survival
from stagewise.io.fields import offset_chunks
from stagewise.io.files import TableFile
from stagewise.io.writing import check_destination, write_batches


def predict_table(
    model_path: Path,
    file: TableFile,
    output: Path,
    *,
    given: Roles,
    kept: Sequence[str],
    coverage: float | None,
    times: Sequence[float],
    threads: int | None,
) -> None:
    check_destination(output, inputs=[model_path, file.path])
    model = load_to_predict(model_path, threads)
    roles = given.or_remembered(model.metadata_, *OFFSETS)
    check_offset(model, roles)
    check_intervals(model, coverage)
    if times and not is_survival(model):
        raise ValueError("--survival-at needs a survival model")
    with without_pandas(file):
        _write_predictions(model, file, output, roles, kept, coverage, times)


def _write_predictions(
    model: Any,
    file: TableFile,
    output: Path,
    roles: Roles,
    kept: Sequence[str],
    coverage: float | None,
    times: Sequence[float],
) -> None:
    table = open_table(file, model, [*roles.names, *kept])
    copied = KeptColumns(table, kept, output)
    X, row_metadata = read_unlabelled(table, model, roles)
    offsets = offset_chunks(row_metadata)

    def batches() -> Iterator[pa.Table]:
        for at, batch in enumerate(X):
            offset = {} if offsets is None else {"offset": offsets.chunks[at].load()}
            made = _predictions(model, responses(model, batch, **offset))
            if coverage is not None:
                made |= _intervals(model, model.predict_interval(batch, coverage, **offset))
            if times:
                curves = model.predict_survival_function(batch, times, **offset)
                names = [f"survival_{time:.15g}" for time in times]
                made |= dict(zip(names, curves.T, strict=True))
            yield pa.table(copied.of_batch(at, made) | made)

    write_batches(batches(), output)
    echo(f"Wrote {len(table.columns[0].rows):,} predictions to {output}.")


def _predictions(model: Any, predicted: np.ndarray) -> dict[str, Any]:
    if model.model_.is_multilabel:
        kinds = {"prediction": (predicted > 0.5).astype(np.int64), "probability": predicted}
        return {
            kind + suffix: column
            for kind, values in kinds.items()
            for suffix, column in zip(target_suffixes(model), values.T, strict=True)
        }
    if hasattr(model, "classes_"):
        labels = pa.array(model.classes_.tolist())
        names = [f"probability{suffix}" for suffix in class_suffixes(model)]
        likeliest = labels.take(predicted.argmax(axis=1))
        return {"prediction": likeliest, **dict(zip(names, predicted.T, strict=True))}
    if len(levels := quantile_levels(model)) > 1:
        names = [f"quantile_{level}" for level in levels]
    else:
        names = [f"prediction{suffix}" for suffix in target_suffixes(model)]
    return dict(zip(names, predicted.reshape(len(predicted), -1).T, strict=True))


def _intervals(model: Any, ends: np.ndarray) -> dict[str, np.ndarray]:
    suffixes = score_suffixes(model) if ends.ndim == 3 else [""]
    names = [end + suffix for suffix in suffixes for end in ("lower", "upper")]
    return dict(zip(names, ends.reshape(len(ends), -1).T, strict=True))
