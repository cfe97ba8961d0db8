"""`stagewise fit`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.algorithms import Recipe, Task
from stagewise.cli.columns import read_columns
from stagewise.cli.holdout import report_holdout
from stagewise.cli.output import check_destination
from stagewise.cli.parsing import Reading
from stagewise.cli.printing import say
from stagewise.cli.sheet import Source, read_sheet
from stagewise.cli.target import guess_task, target_values


def fit_table(
    source: Source,
    target_name: str,
    model_path: Path,
    recipe: Recipe,
    *,
    task: Task | None,
    ignored: Sequence[str],
    categorical: Sequence[str],
    numeric: Sequence[str],
    holdout: float,
) -> None:
    required = recipe.required_task(task)
    check_destination(model_path, inputs=[source.path])
    sheet = read_sheet(source, [target_name, *ignored, *categorical, *numeric])
    (target,) = sheet.find([target_name])
    left_out = {column.name for column in sheet.find(ignored)} | {target.name}
    forced = {target.name: "number"} if required and required[0] is Task.REGRESSION else {}
    forced |= {column.name: "number" for column in sheet.find(numeric)}
    forced |= {column.name: "category" for column in sheet.find(categorical)}
    columns = [target, *(column for column in sheet.columns if column.name not in left_out)]
    kinds = [forced.get(column.name) for column in columns]
    (labels, *readings), conventions = read_columns(source, columns, kinds)
    features = {c.name: reading for c, reading in zip(columns[1:], readings, strict=True)}

    say(f"Read {len(target.rows):,} rows from {source.path}.")
    for note in sheet.notes:
        say(note)
    width = min(max(map(len, features), default=0), 40)
    for name, reading in features.items():
        say(f"  {name:<{width}}  {_describe(reading)}")
    X = pa.table({name: r.values for name, r in features.items() if not _is_empty(r)})
    if not X.num_columns:
        raise ValueError(f"{source.path} has no column to predict {target.name!r} from")

    task, reason = required or guess_task(target, labels)
    y = target_values(target, labels, task)
    say(f"Task: {task}, " + (f"from {reason}." if required else f"as {reason}; --task overrides."))
    if holdout:
        report_holdout(recipe, task, X, y, holdout)
    model = recipe.estimator(task).fit(X, y)
    model.metadata_ |= {"conventions": conventions, "target": target.name}
    model.save(model_path)
    say(f"Saved {model_path}: {model.n_estimators_:,} rounds on all {len(y):,} rows.")


def _is_empty(reading: Reading) -> bool:
    return reading.values.null_count == len(reading.values)


def _describe(reading: Reading) -> str:
    if _is_empty(reading):
        return "empty, left out"
    facts = [reading.kind]
    if reading.kind == "category":
        facts.append(f"{pc.count_distinct(reading.values).as_py():,} distinct")
    if reading.convention not in (None, "point"):
        facts.append("decimal comma" if reading.convention == "comma" else str(reading.convention))
    if reading.values.null_count:
        facts.append(f"{reading.values.null_count:,} missing")
    return ", ".join(facts)
