"""The model file: a fixed prefix, a JSON header, then packed arrays. Reading it runs no code."""

import json
import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from stagewise.model.limits import MAX_FILE_BYTES, MAX_HEADER_BYTES
from stagewise.model.packing import Arrays as Arrays
from stagewise.model.packing import pack, unpack, unpack_format_1

FORMAT_VERSION = 2
MAGIC = b"\x89Stagewise\r\n"
# The magic, the format version, the lengths of the header and the body, and the body's CRC-32.
PREFIX = struct.Struct(f"<{len(MAGIC)}sIIQI")

Header = dict[str, Any]


class ModelFileError(ValueError):
    """The bytes are not a model that this version can use."""


def dumps(header: Header, arrays: Arrays) -> bytes:
    return b"".join(_serialize(header, arrays))


def loads(data: bytes) -> tuple[Header, Arrays]:
    return _read(BytesIO(data), len(data))


def write_model(path: str | os.PathLike[str], header: Header, arrays: Arrays) -> None:
    buffers = _serialize(header, arrays)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(buffers)


def read_model(path: str | os.PathLike[str]) -> tuple[Header, Arrays]:
    with Path(path).open("rb") as file:
        try:
            return _read(file, os.fstat(file.fileno()).st_size)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {os.fspath(path)}. {error}") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete and on disk."""
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a pipe or a device must stay what it is
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".stagewise-{secrets.token_hex(8)}.tmp")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _serialize(header: Header, arrays: Arrays) -> list[bytes]:
    listed, data = pack(arrays)
    text = json.dumps({"header": header, "arrays": listed}, separators=(",", ":")).encode()
    body_size, checksum = len(text) + len(data), zlib.crc32(data, zlib.crc32(text))
    _check_sizes(len(text), body_size)
    return [PREFIX.pack(MAGIC, FORMAT_VERSION, len(text), body_size, checksum), text, data]


def _check_sizes(header_size: int, body_size: int) -> None:
    for part, size, limit in (
        ("model", body_size, MAX_FILE_BYTES),
        ("model's header", header_size, MAX_HEADER_BYTES),
    ):
        if size > limit:
            raise ModelFileError(f"The {part} has {size:,} bytes; the limit is {limit:,}.")


def _read(file: BinaryIO, file_size: int) -> tuple[Header, Arrays]:
    prefix = file.read(PREFIX.size)
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise ModelFileError("This is not a Stagewise model file.")
    if len(prefix) < PREFIX.size:
        raise ModelFileError(f"The model file is cut short: it has only {len(prefix)} bytes.")
    _, version, header_size, body_size, checksum = PREFIX.unpack(prefix)
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"The model file has format {version}, from a newer version of Stagewise. "
            f"This one reads up to format {FORMAT_VERSION}: upgrade it."
        )
    _check_sizes(header_size, body_size)
    if file_size < (expected := PREFIX.size + body_size):
        raise ModelFileError(
            f"The model file is cut short: it has {file_size:,} of its {expected:,} bytes."
        )
    if version < 1 or file_size > expected or header_size > body_size:
        raise damaged("its prefix does not describe it")
    body = np.empty(body_size, np.uint8)
    if file.readinto(body) != body_size or zlib.crc32(body.data) != checksum:  # type: ignore[attr-defined]
        raise damaged("its checksum does not match")
    try:
        contents = json.loads(body[:header_size].tobytes())
        read_arrays = unpack_format_1 if version == 1 else unpack
        header, arrays = contents["header"], read_arrays(contents["arrays"], body[header_size:])
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise damaged("its header does not describe its arrays") from None
    if not isinstance(header, dict):
        raise damaged("its header is not a JSON object")
    return header, arrays


def damaged(cause: str) -> ModelFileError:
    return ModelFileError(f"The model file is damaged: {cause}.")
