"""The commands and their flags. Each imports its work late, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from stagewise.cli.algorithms import Algorithm, Recipe, Task

app = Typer(
    help="Fit boosted trees to a CSV or Parquet table, and predict with them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


Table = Annotated[Path, Argument(metavar="TABLE", help="A CSV or Parquet file.")]
Encoding = Annotated[str, Option(help="Of a CSV file: utf-8, utf-16 or latin-1.")]
Delimiter = Annotated[str | None, Option(help=r"Between a CSV file's cells; \t for tabs.")]
DecimalMark = Annotated[Decimal | None, Option(help="How to read 1,234 and 1.234.")]
Dates = Annotated[DateOrder | None, Option(help="How to read 01/02/2024.")]
Threads = Annotated[int | None, Option(min=1, help="Threads to use; by default, all cores.")]


def _columns(help: str) -> object:
    return Option(metavar="COLUMN", help=f"{help} Repeat for more.")


@app.command()
def fit(
    table: Table,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    model: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")],
    task: Annotated[Task | None, Option(help="By default, told from the target.")] = None,
    algorithm: Annotated[Algorithm, Option(help="How to boost.")] = Algorithm.GRADIENT,
    rounds: Annotated[int | None, Option(min=1, help="Boosting rounds.")] = None,
    learning_rate: Annotated[float | None, Option(help="Shrinks each round's step.")] = None,
    depth: Annotated[int | None, Option(min=1, help="Most levels in a tree.")] = None,
    leaves: Annotated[int | None, Option(min=2, help="Most leaves in a tree.")] = None,
    loss: Annotated[str | None, Option(help="For the gradient and r2 algorithms.")] = None,
    quantile: Annotated[float | None, Option(help="The level for --loss quantile.")] = None,
    ignore: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read a column as categories.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None,
    holdout: Annotated[
        float, Option(min=0, max=0.9, help="Share of rows to score on; 0 for no score.")
    ] = 0.2,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random draw.")] = 0,
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    date_order: Dates = None,
) -> None:
    """Score on held-out rows, then fit on all rows and save."""
    from stagewise.cli.database import limit_threads
    from stagewise.cli.fitting import fit_table
    from stagewise.cli.sheet import Source

    limit_threads(threads)
    parameters = {
        "n_estimators": rounds,
        "learning_rate": learning_rate,
        "max_depth": depth,
        "max_leaf_nodes": leaves,
        "loss": loss,
        "quantile": quantile,
        "random_state": seed,
        "n_jobs": threads,
    }
    fit_table(
        Source(table, encoding, delimiter, decimal, date_order),
        target,
        model,
        Recipe(algorithm, parameters),
        task=task,
        ignored=ignore or [],
        categorical=categorical or [],
        numeric=numeric or [],
        holdout=holdout,
    )


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="FILE", help="A saved model.")],
    table: Table,
    output: Annotated[Path, Option(metavar="FILE", help="A CSV or Parquet file to write.")],
    keep: Annotated[list[str] | None, _columns("Copy a column, such as an id.")] = None,
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    date_order: Dates = None,
) -> None:
    """Write a prediction for each row, with class probabilities."""
    from stagewise.cli.database import limit_threads
    from stagewise.cli.predicting import predict_table
    from stagewise.cli.sheet import Source

    limit_threads(threads)
    source = Source(table, encoding, delimiter, decimal, date_order)
    predict_table(model, source, output, kept=keep or [], threads=threads)


@app.command()
def report(
    model: Annotated[Path, Argument(metavar="FILE", help="A saved model.")],
    table: Table,
    output: Annotated[Path, Option(metavar="FILE", help="An HTML file to write.")],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="By default, the one that fit was given.")
    ] = None,
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    date_order: Dates = None,
) -> None:
    """Write a page of scores, curves, effects and suspect rows."""
    from stagewise.cli.database import limit_threads
    from stagewise.cli.reporting import report_table
    from stagewise.cli.sheet import Source

    limit_threads(threads)
    source = Source(table, encoding, delimiter, decimal, date_order)
    report_table(model, source, output, target=target, threads=threads)


@app.command()
def warmup() -> None:
    """Compile and cache the kernels now, for an image or a server."""
    from stagewise.cli.warmup import compile_kernels

    compile_kernels()
