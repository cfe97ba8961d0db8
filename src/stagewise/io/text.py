"""Any text table as a plain UTF-8 file with a delimiter, copied only if it needs converting."""

import io
import re
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from stagewise.io import aligned
from stagewise.io.files import READABLE, TableFile, other_format
from stagewise.io.header import MAX_TITLE_ROWS

SPACES = "spaces"  # the `delimiter` of aligned columns
COMPRESSED = {".gz", ".bz2", ".zst", ".lz4"}
BLOCK_BYTES = 1 << 20

OTHER_FORMATS = {
    "ARFF": r"(?i)(%.*\n)*\s*@relation\s",
    "LIBSVM": r"(#.*\n)*([-+\d.,e]+( +qid:\d+)?( +\d+:[-+\d.eE]+)+ *(#.*)?(\n|$)){2}",
    "JSON": r'\s*(\[\s*)?\{\s*"[^"]*"\s*:',
    "XML or HTML": r"(?i)\s*<(\?xml|!doctype|html|table)\b",
}


def plain_csv(file: TableFile, expected: Sequence[str], copy: Path) -> tuple[Path, str | None]:
    """The file or `copy`, and its delimiter if that is known."""
    try:
        with _open(file) as text:
            top = list(islice(filter(str.strip, text), MAX_TITLE_ROWS))
        top[:1] = [line.removeprefix("\ufeff") for line in top[:1]]
        for name, start in OTHER_FORMATS.items():
            if re.match(start, "".join(top)):
                raise other_format(name)
        has_spaces = file.delimiter == SPACES or (
            not file.delimiter and aligned.is_aligned(top, expected)
        )
        is_plain = file.encoding.lower() == "utf-8" and file.path.suffix not in COMPRESSED
        if is_plain and not has_spaces and _has_one_line_end(file.path):
            return file.path, file.delimiter
        with _open(file) as text, copy.open("w", encoding="utf-8", newline="") as target:
            if has_spaces:
                target.writelines(aligned.with_tabs(text, top))
            else:
                shutil.copyfileobj(text, target, BLOCK_BYTES)
        return copy, "\t" if has_spaces else file.delimiter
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
