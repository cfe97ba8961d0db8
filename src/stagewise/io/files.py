"""A table's file, and the options for reading it."""

from dataclasses import dataclass
from pathlib import Path

# A batch has at most this many rows, and fewer in a wide table.
BATCH_ROWS, BATCH_CELLS, MIN_BATCH_ROWS = 1 << 16, 1 << 23, 1 << 11

READABLE = (
    "CSV or other delimited text (also .gz, .bz2, .zst or .zip), columns aligned by spaces, "
    "Parquet, and .xlsx, .xls or .ods"
)


@dataclass(frozen=True)
class TableFile:
    path: Path  # may be a folder of Parquet parts
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    has_header: bool | None = None
    sheet: str | None = None


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in {".parquet", ".pq"}


def batch_rows(n_columns: int) -> int:
    return min(BATCH_ROWS, max(MIN_BATCH_ROWS, BATCH_CELLS // max(n_columns, 1)))


def other_format(name: str) -> ValueError:
    return ValueError(f"{name} is not supported; the formats that are read are {READABLE}")
