"""A Parquet file, or a folder of parts, as batches. Arrow reads it, and so keeps its types."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from stagewise.io.files import batch_rows, is_parquet

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
MICROSECONDS = np.array([30 * 86_400_000_000, 86_400_000_000, 1000])  # in a month, a day and a ms


class ParquetParts:
    """Iterating gives the stored columns, then the `partition_names` as text."""

    def __init__(self, path: Path) -> None:
        self._parts = dict(_parts(path, {})) if path.is_dir() else {path: {}}
        if not self._parts:
            raise ValueError("it holds no Parquet file")
        first = next(iter(self._parts))
        self._schema, self.periods = _describe(first)
        keys = self._parts[first]
        for part in list(self._parts)[1:]:
            schema, periods = _describe(part)
            expected, found = {*self._schema.names, *keys}, {*schema.names, *self._parts[part]}
            if differing := (expected ^ found) or set(schema.names) ^ set(self._schema.names):
                raise ValueError(f"only one of {first} and {part} has {min(differing)!r}")
            if unlike := periods.items() ^ self.periods.items():
                raise ValueError(f"{first} and {part} differ in the periods of {min(unlike)[0]!r}")
            with _errors_naming(part):  # a gap makes a part's integers floats, or its text untyped
                self._schema = pa.unify_schemas(
                    [self._schema, schema], promote_options="permissive"
                )
        self.partition_names = [name for name in keys if name not in self._schema.names]

    def __iter__(self) -> Iterator[pa.Table]:
        names = self._schema.names
        types = [pa.string() if pa.types.is_null(t) else t for t in self._schema.types]
        for part, keys in self._parts.items():
            with _errors_naming(part), _open(part) as file:
                for batch in file.iter_batches(batch_rows(len(names))):
                    stored = batch if batch.schema.names == names else batch.select(names)
                    columns = list(map(_cast, stored.columns, types))
                    for name in self.partition_names:
                        columns.append(pa.repeat(keys[name], len(batch)))
                    yield pa.table(columns, names + self.partition_names)


def _parts(folder: Path, keys: dict[str, str]) -> Iterator[tuple[Path, dict[str, str]]]:
    """Each file and its partition's values. Names that start with _ or . are not data."""
    paths = [path for path in folder.iterdir() if not path.name.startswith(("_", "."))]
    paths.sort(key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), path.name), path.name))
    for path in paths:
        name, equals, value = map(unquote, path.name.partition("="))
        if path.is_dir() and equals:
            yield from _parts(path, keys | {name: "" if value == NULL_PARTITION else value})
        elif path.is_file() and (is_parquet(path) or not path.suffix):  # Hive writes no suffix
            yield path, keys
        else:
            raise ValueError(f"{path} is neither a Parquet file nor a folder such as year=2024")


def _open(part: Path) -> parquet.ParquetFile:
    # With a buffer, pages are read as they are needed, however large a row group is.
    return parquet.ParquetFile(
        part, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit="us"
    )


def _describe(part: Path) -> tuple[pa.Schema, dict[str, str]]:
    """The columns' types, and the frequency of each column of pandas periods."""
    with _errors_naming(part), _open(part) as file:
        marked = {column.path: column.converted_type for column in file.schema}
        fields = file.schema_arrow
        schema = pa.schema((f.name, _common_type(f.type, marked.get(f.name))) for f in fields)
        return schema, {f.name: frequency for f in fields if (frequency := _period_frequency(f))}


def _period_frequency(field: pa.Field) -> str | None:
    """The extension type stays in the field's metadata, unless pandas has registered it."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"]).get("freq")
    return getattr(field.type, "freq", None)


def _common_type(stored: pa.DataType, marked: str | None) -> pa.DataType:
    """One type for each way that writers store the same values."""
    if isinstance(stored, pa.BaseExtensionType) and stored != pa.uuid():
        return _common_type(stored.storage_type, marked)
    if pa.types.is_dictionary(stored):
        values = _common_type(stored.value_type, marked)
        is_ordered = stored.ordered and pa.types.is_string(values)
        return pa.dictionary(pa.int32(), values, ordered=True) if is_ordered else values
    if marked in ("UTF8", "ENUM", "JSON"):
        return pa.string()
    if marked == "INTERVAL":
        return pa.duration("us")
    if pa.types.is_time(stored):
        return pa.time64("us")
    if pa.types.is_decimal(stored):
        fits = stored.precision <= 38
        return pa.decimal128(stored.precision, stored.scale) if fits else pa.float64()
    return pa.float32() if pa.types.is_float16(stored) else stored


def _cast(cells: pa.Array, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_duration(wanted) and pa.types.is_fixed_size_binary(cells.type):
        counts = np.frombuffer(b"".join(cells.fill_null(bytes(12)).to_pylist()), "<u4")
        is_missing = cells.is_null().to_numpy(zero_copy_only=False)
        return pa.array(counts.reshape(-1, 3) @ MICROSECONDS, wanted, mask=is_missing)
    return cells if cells.type == wanted else cells.cast(wanted, safe=False)


@contextmanager
def _errors_naming(part: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{part.name}: {error}") from error
