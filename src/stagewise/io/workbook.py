"""A spreadsheet's cells as CSV, so that they are read by the same rules."""

import csv
import datetime as dt
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from stagewise.io.files import TableFile
from stagewise.io.header import MAX_TITLE_ROWS, fold

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def write_csv(file: TableFile, expected: Sequence[str], copy: Path) -> None:
    try:
        with CalamineWorkbook.from_path(file.path) as workbook:
            sheet = _choose_sheet(workbook, file.sheet, expected)
    except CalamineError as error:
        raise ValueError(str(error)) from error
    mark = "," if file.decimal == "comma" else "."
    with copy.open("w", encoding="utf-8", newline="") as target:
        rows = sheet.iter_rows() if sheet.height else []
        csv.writer(target).writerows([_text(value, mark) for value in row] for row in rows)


def _choose_sheet(
    workbook: CalamineWorkbook, name: str | None, expected: Sequence[str]
) -> CalamineSheet:
    """The one that is named, or else the only one that has data and most of the expected names."""
    if name in workbook.sheet_names:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    names, ranks = set(map(fold, expected)), {}
    for described in workbook.sheets_metadata:
        if name is None and described.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(described.name, load_merged_cells=False)
            top = {fold(str(cell)) for cell in chain(*sheet.to_python(nrows=MAX_TITLE_ROWS))}
            ranks[sheet] = len(names & top), bool(top)
    best = [sheet for sheet, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        raise ValueError(f"pass --sheet with one of {', '.join(map(repr, workbook.sheet_names))}")
    return best[0]


def _text(value: Any, decimal_mark: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal_mark)
    return value.isoformat() if isinstance(value, dt.date) else str(value)
