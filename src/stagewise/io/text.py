"""Any text table as a plain UTF-8 file with a delimiter, which is a copy only where it must be."""

import io
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from stagewise.io.files import READABLE, TableFile, other_format
from stagewise.io.header import MAX_TITLE_ROWS, fold

SPACES = "spaces"  # the `delimiter` of aligned columns
COMPRESSED = {".gz", ".bz2", ".zst", ".lz4"}
BLOCK_BYTES = 1 << 20

OTHER_FORMATS = {
    "ARFF": r"(?i)(%.*\n)*\s*@relation\s",
    "LIBSVM": r"(#.*\n)*([-+\d.,e]+( +qid:\d+)?( +\d+:[-+\d.eE]+)+ *(#.*)?(\n|$)){2}",
    "JSON": r'\s*(\[\s*)?\{\s*"[^"]*"\s*:',
    "XML or HTML": r"(?i)\s*<(\?xml|!doctype|html|table)\b",
}

# A cell between runs of spaces, and one that may itself hold single spaces.
ALIGNED_CELLS = re.compile(r'"(?:[^"]|"")*"|\S+'), re.compile(r'"(?:[^"]|"")*"|\S+(?: \S+)*')
DELIMITED_CELL = re.compile(r"[^,;|\t]+")


def plain_csv(file: TableFile, expected: Sequence[str], copy: Path) -> tuple[Path, str | None]:
    """The file or `copy`, and its delimiter if that is known."""
    try:
        with _open(file) as text:
            top = list(islice(filter(str.strip, text), MAX_TITLE_ROWS))
        top[:1] = [line.removeprefix("\ufeff") for line in top[:1]]
        for name, start in OTHER_FORMATS.items():
            if re.match(start, "".join(top)):
                raise other_format(name)
        is_aligned = file.delimiter == SPACES or (not file.delimiter and _is_aligned(top, expected))
        is_plain = file.encoding.lower() == "utf-8" and file.path.suffix not in COMPRESSED
        if is_plain and not is_aligned and _has_one_line_end(file.path):
            return file.path, file.delimiter
        with _open(file) as text, copy.open("w", encoding="utf-8", newline="") as target:
            if is_aligned:
                target.writelines(_with_tabs(text, top))
            else:
                shutil.copyfileobj(text, target, BLOCK_BYTES)
        return copy, "\t" if is_aligned else file.delimiter
    except UnicodeError as error:
        raise wrong_encoding(file.encoding) from error
    except LookupError as error:
        raise ValueError(f"--encoding {file.encoding} is not a known encoding") from error


def wrong_encoding(encoding: str) -> ValueError:
    return ValueError(
        f"it is not {encoding} text; set --encoding, for example to cp1252 or utf-16, "
        f"or save it in a format that is read: {READABLE}"
    )


def _open(file: TableFile) -> TextIO:
    return io.TextIOWrapper(pa.input_stream(file.path), file.encoding)


def _has_one_line_end(path: Path) -> bool:
    """Whether all lines end in LF, or all in CRLF. DuckDB takes no mixture."""
    are_crlf = set()
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
            if b"\r" in block:
                codes = np.frombuffer(block, np.uint8)
                if not np.array_equal(codes[:-1] == ord("\r"), codes[1:] == ord("\n")):
                    return False
            are_crlf.add(b"\r" in block)
    return len(are_crlf) < 2


def _is_aligned(top: list[str], expected: Sequence[str]) -> bool:
    """Whether spaces cut most lines evenly, and show the names better than a delimiter does."""
    aligned = max(ALIGNED_CELLS, key=lambda cell: _n_regular(cell, top))
    if 2 * _n_regular(aligned, top) <= len(top):
        return False
    names = set(map(fold, expected))
    by_spaces, by_delimiter = (
        max(len(names & {fold(x.strip().strip('"')) for x in cell.findall(line)}) for line in top)
        for cell in (aligned, DELIMITED_CELL)
    )
    if by_spaces or by_delimiter:
        return by_spaces > by_delimiter
    return 2 * _n_regular(DELIMITED_CELL, top) <= len(top)


def _n_regular(cell: re.Pattern[str], top: list[str]) -> int:
    """How many lines have the commonest number of cells, if that is two or more."""
    return np.bincount([len(cell.findall(line)) for line in top], minlength=3)[2:].max()


def _with_tabs(lines: Iterable[str], top: list[str]) -> Iterable[str]:
    """Lines of dashes, which only underline, are left out."""
    cell = max(ALIGNED_CELLS, key=lambda cell: _n_regular(cell, top))
    for line in lines:
        if not re.fullmatch(r"\s*([-=]{2,}\s+)+", line):
            yield "\t".join(cell.findall(line.removeprefix("\ufeff"))) + "\n"
