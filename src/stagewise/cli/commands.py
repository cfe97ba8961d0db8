"""The commands and their flags. Each imports its implementation late, so that `--help` is quick."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from stagewise.cli.algorithms import AlgorithmName, EstimatorSpec, Task
from stagewise.cli.roles import Roles
from stagewise.cli.settings import gather_parameters, quantile_parameter
from stagewise.cli.startup import without_pandas
from stagewise.io.files import TableFile

app = Typer(
    help="Fit boosted trees to a CSV, Parquet or Excel table, and predict with them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("stagewise", version("stagewise"))
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


def _table_file(
    table: Annotated[
        Path, Argument(metavar="TABLE", help="A CSV, Parquet or Excel file, or a Parquet folder.")
    ],
    encoding: Annotated[str, Option(help="Of a text file, such as cp1252 or utf-16.")] = "utf-8",
    delimiter: Annotated[
        str | None, Option(help=r"Between a CSV file's cells; \t, or 'spaces'.")
    ] = None,
    decimal: Annotated[Decimal | None, Option(help="How to read 1,234 and 1.234.")] = None,
    date_order: Annotated[DateOrder | None, Option(help="How to read 01/02/2024.")] = None,
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header", help="With no header row, the columns are x0, x1 and so on."
        ),
    ] = None,
    sheet: Annotated[str | None, Option(help="Which sheet of a workbook to read.")] = None,
) -> TableFile:
    return TableFile(table, encoding, delimiter, decimal, date_order, header, sheet)


def _table_command(command: Callable[..., None]) -> None:
    """Add a command to the app. In place of `file`, Typer sees the parameters of `_table_file`."""
    shared = signature(_table_file).parameters
    own = [each for each in signature(command).parameters.values() if each.name != "file"]

    @app.command()
    @wraps(command)
    def run(**flags: Any) -> None:
        from stagewise.io.database import limit_threads

        limit_threads(flags["threads"])
        file = _table_file(**{name: flags.pop(name) for name in shared})
        command(file=file, **flags)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*own, *shared.values())]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]


def _columns(help: str) -> object:
    return Option(metavar="COLUMN", help=f"{help} Repeat for more.")


def _column(help: str) -> object:
    return Option(metavar="COLUMN", help=help)


SavedModel = Annotated[Path, Argument(metavar="FILE", help="A saved model.")]
OutputTable = Annotated[Path, Option(metavar="FILE", help="A CSV or Parquet file to write.")]
Kept = Annotated[list[str] | None, _columns("Copy a column, such as an id.")]
Threads = Annotated[int | None, Option(min=1, help="Threads to use; by default, all cores.")]
Weight = Annotated[str | None, _column("How much each row counts.")]
Offset = Annotated[str | None, _column("A known part of each row's score.")]
Exposure = Annotated[str | None, _column("Its log is the offset; for poisson, gamma and tweedie.")]
Query = Annotated[str | None, _column("Rows are ranked within each of its values.")]
Coverage = Annotated[
    float | None, Option(help="Add intervals that hold this fraction of a numeric target.")
]
Event = Annotated[
    str | None, _column("For survival: 1 if the target is the time of an event, 0 if censored.")
]


@_table_command
def fit(
    file: TableFile,
    target: Annotated[list[str], _columns("The column to predict.")],
    model: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")],
    task: Annotated[Task | None, Option(help="By default, told from the target.")] = None,
    algorithm: Annotated[AlgorithmName, Option(help="How to boost.")] = AlgorithmName.GRADIENT,
    rounds: Annotated[int | None, Option(min=1, help="Boosting rounds.")] = None,
    learning_rate: Annotated[float | None, Option(help="Shrinks each round's step.")] = None,
    depth: Annotated[int | None, Option(min=1, help="Most levels in a tree.")] = None,
    leaves: Annotated[int | None, Option(min=2, help="Most leaves in a tree.")] = None,
    loss: Annotated[str | None, Option(help="For the gradient and r2 algorithms.")] = None,
    quantile: Annotated[
        list[float] | None, Option(help="A level for --loss quantile. Repeat for more.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any estimator parameter. Repeat for more."),
    ] = None,
    weight: Weight = None,
    offset: Offset = None,
    exposure: Exposure = None,
    group: Annotated[str | None, _column("Validation keeps each of its values whole.")] = None,
    time: Annotated[str | None, _column("Validation uses its latest rows.")] = None,
    query: Query = None,
    event: Event = None,
    ignore: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read a column as categories.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None,
    holdout: Annotated[
        float | None,
        Option(min=0, max=0.9, help="Fraction of rows to score on: 0.2, or 0 for no score."),
    ] = None,
    cv: Annotated[
        int | None, Option(min=2, metavar="K", help="Score on K folds, in place of --holdout.")
    ] = None,
    validation: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Rows to stop early and score on, in place of --holdout."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random draw.")] = 0,
    threads: Threads = None,
) -> None:
    """Score on held-out rows, then fit on all rows and save."""
    flagged = {
        "n_estimators": rounds,
        "learning_rate": learning_rate,
        "max_depth": depth,
        "max_leaf_nodes": leaves,
        "loss": loss,
        "quantile": quantile_parameter(quantile),
        "n_jobs": threads,
    }
    roles = Roles.of(
        target,
        weight=weight,
        offset=offset,
        exposure=exposure,
        group=group,
        time=time,
        query=query,
        event=event,
    )
    parameters = {"random_state": seed} | gather_parameters(flagged, settings or [])
    if validation and (cv or holdout):
        raise ValueError("--validation takes the place of --holdout and --cv; pass only one")
    spec = EstimatorSpec(algorithm, parameters)
    second = replace(file, path=validation) if validation else None
    with without_pandas(file):
        from stagewise.cli.fitting import ColumnFlags, fit_table
        from stagewise.cli.holdout import Validation

        scoring = Validation(0.2 if holdout is None else holdout, cv, seed, second)
        flags = ColumnFlags(ignore or [], categorical or [], numeric or [])
        fit_table(file, roles, model, spec, task=task, flags=flags, validation=scoring)


@_table_command
def predict(
    model: SavedModel,
    file: TableFile,
    output: OutputTable,
    keep: Kept = None,
    coverage: Coverage = None,
    survival_at: Annotated[
        list[float] | None,
        Option(min=0, metavar="TIME", help="Add the chance of no event by then. Repeat for more."),
    ] = None,
    offset: Offset = None,
    exposure: Exposure = None,
    threads: Threads = None,
) -> None:
    """Write a prediction for each row, with class probabilities."""
    from stagewise.cli.predicting import predict_table

    given = Roles.of([], offset=offset, exposure=exposure)
    predict_table(
        model,
        file,
        output,
        given=given,
        kept=keep or [],
        coverage=coverage,
        times=survival_at or [],
        threads=threads,
    )


@_table_command
def evaluate(
    model: SavedModel,
    file: TableFile,
    target: Annotated[list[str] | None, _columns("The column that the model predicts.")] = None,
    weight: Weight = None,
    offset: Offset = None,
    exposure: Exposure = None,
    query: Query = None,
    event: Event = None,
    threads: Threads = None,
) -> None:
    """Print a model's scores. Columns default to those that fit was given."""
    from stagewise.cli.evaluating import evaluate_table

    given = Roles.of(
        target, weight=weight, offset=offset, exposure=exposure, query=query, event=event
    )
    evaluate_table(model, file, given=given, threads=threads)


@_table_command
def report(
    model: SavedModel,
    file: TableFile,
    output: Annotated[Path, Option(metavar="FILE", help="An HTML file to write.")],
    target: Annotated[list[str] | None, _columns("The column that the model predicts.")] = None,
    offset: Offset = None,
    exposure: Exposure = None,
    query: Query = None,
    event: Event = None,
    threads: Threads = None,
) -> None:
    """Write a page of scores, curves, effects and suspect rows. Columns default to those of fit."""
    from stagewise.cli.reporting import report_table

    given = Roles.of(target, offset=offset, exposure=exposure, query=query, event=event)
    report_table(model, file, output, given=given, threads=threads)


@app.command("import")
def import_(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A LightGBM or XGBoost model file.")],
    model: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")],
    target: Annotated[list[str] | None, _columns("The column that it predicts.")] = None,
) -> None:
    """Turn another library's model into one that predicts the same."""
    from stagewise.cli.importing import import_file

    import_file(source, model, Roles.of(target))


@_table_command
def explain(
    model: SavedModel,
    file: TableFile,
    output: OutputTable,
    keep: Kept = None,
    threads: Threads = None,
) -> None:
    """Write what each column adds to each row's raw score."""
    from stagewise.cli.explaining import explain_table

    explain_table(model, file, output, kept=keep or [], threads=threads)


@app.command()
def export(
    model: SavedModel,
    output: Annotated[Path, Option(metavar="FILE", help="A name that ends in .onnx or .json.")],
    coverage: Coverage = None,
) -> None:
    """Write a model as ONNX, to serve without Python, or as JSON to read."""
    from stagewise.cli.exporting import export_model

    export_model(model, output, coverage)


@app.command()
def warmup() -> None:
    """Compile and cache the kernels now, for an image or a server."""
    from stagewise.cli.warmup import compile_kernels

    compile_kernels()
