"""Writing a table, all or nothing."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stagewise.io.files import is_parquet
from stagewise.model.file import replacing

FORMULA_START = r"^(\s*[-+=@]|[\t\r])"
SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"


def check_destination(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse before the work is done, rather than after."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file to write")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is an input of this command; name another file to write")
    if any(other.is_dir() and other.resolve() in path.resolve().parents for other in inputs):
        raise ValueError(f"{path} is in the table's folder; name a file outside it")


def write_batches(batches: Iterable[pa.Table], path: Path) -> None:
    # PyArrow writes, because DuckDB would rename one of probability_a and probability_A.
    if is_parquet(path):
        from pyarrow.parquet import ParquetWriter as Writer
    else:
        Writer, batches = csv.CSVWriter, map(_for_spreadsheets, batches)
    with replacing(path) as temporary, temporary.open("wb") as file, ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(Writer(file, batch.schema))
            writer.write_table(batch)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    names = _without_formulas(pa.array(table.column_names)).to_pylist()
    return pa.table(list(map(_without_formulas, table.columns)), names)


def _without_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run."""
    if not pa.types.is_string(cells.type):
        return cells
    risky = pc.and_not(
        pc.match_substring_regex(cells, FORMULA_START),
        pc.match_substring_regex(cells, SIGNED_NUMBER),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
