"""Computing a model's derived features for the rows of a table."""

import numpy as np

from stagewise.inference.columns import column_directory, read_column
from stagewise.inference.combinations import combine
from stagewise.model.calendar import calendar_part
from stagewise.model.derived import CENTRE, HIGH, LOW, NO_COLUMN, SPREAD, Derived
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.compiling import inlined
from stagewise.runtime.scalars import int64
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 512
_SPARSE_ROWS_AT_ONCE = 2**15


def derive(table: Table, derived: Derived, schema: Schema, pool: ThreadPool) -> np.ndarray:
    """The derived features, a row for each."""
    features = np.empty((derived.n_features, table.n_rows), np.float32)
    projections = features[len(derived.calendar) :][: len(derived.directions)]
    combinations = derived.combinations
    combined = features[len(derived.calendar) + len(projections) :][: len(combinations)]
    if isinstance(table, SparseTable):  # it has only numbers
        matrix = table.matrix[:, np.append(derived.projected, combinations.columns)].tocsr()
        for start in range(0, table.n_rows, _SPARSE_ROWS_AT_ONCE):
            cells = matrix[start : start + _SPARSE_ROWS_AT_ONCE].toarray()
            part = DenseTable(cells.T, len(cells))
            projected, paired = np.split(column_directory(part), [len(derived.projected)])
            _project(projected, part.n_rows, derived, start, projections, pool)
            combine(paired, part.n_rows, combinations, start, combined, pool)
        return features
    for position, (column, part) in enumerate(derived.calendar.tolist()):
        features[position] = calendar_part(table.columns[column], schema.column(column), part)
    directory = column_directory(table)
    if len(projections):
        _project(directory[derived.projected], table.n_rows, derived, 0, projections, pool)
    if len(combined):
        combine(directory[combinations.columns], table.n_rows, combinations, 0, combined, pool)
    supervised = features[len(features) - derived.n_supervised :]
    if derived.n_looked_up:
        lookups = derived.grouped, derived.key_counts.cumsum(), derived.keys, derived.values
        outputs = supervised[: derived.n_looked_up], np.empty((pool.size, 2, _BLOCK))
        _look_up_block(pool, -(-table.n_rows // _BLOCK), directory, *lookups, *outputs)
    if derived.texts:
        from stagewise.inference.ngrams import text_scores  # which imports SciPy

        scores = [text_scores(table.texts[text.column], text) for text in derived.texts]
        np.concatenate(scores, out=supervised[derived.n_looked_up :])
    return features


def with_derived(table: Table, model: Model, pool: ThreadPool) -> Table:
    """The features that the model's trees see: the user's columns, then the derived ones."""
    if not model.derived.n_features:
        return table
    return extended(table, derive(table, model.derived, model.schema, pool))


def extended(table: Table, features: np.ndarray) -> Table:
    """The table with more columns."""
    if isinstance(table, SparseTable):
        import scipy.sparse

        parts = [table.matrix, scipy.sparse.csr_array(features.T)]
        return SparseTable(scipy.sparse.hstack(parts, format="csr"))
    return DenseTable([*table.columns, *features], table.n_rows)


def _project(
    directory: np.ndarray,
    n_rows: int,
    derived: Derived,
    start: int,
    out: np.ndarray,
    pool: ThreadPool,
) -> None:
    n_blocks = -(-n_rows // _BLOCK)
    scratch = np.empty((min(pool.size, n_blocks), len(out) + 1, _BLOCK))
    projections = derived.standards, derived.directions
    _project_block(pool, n_blocks, directory, *projections, (start, n_rows), out, scratch)


@parallel
def _project_block(
    block: int,
    thread: int,
    directory: np.ndarray,
    standards: np.ndarray,
    directions: np.ndarray,
    span: tuple[int, int],
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    start, sums = block * _BLOCK, scratch[thread]
    values = sums[len(out)][: span[1] - start]
    for projection in range(len(out)):
        for row in range(len(values)):
            sums[projection, row] = 0.0
    for column in range(len(directory)):
        read_column(directory, column, start, values)
        low, high = standards[column, LOW], standards[column, HIGH]
        centre, spread = standards[column, CENTRE], standards[column, SPREAD]
        for row in range(len(values)):
            value = low if values[row] < low else high if values[row] > high else values[row]
            values[row] = (value - centre) / spread if value == value else 0.0
        for projection in range(len(out)):
            weight, total = directions[projection, column], sums[projection]
            if weight:
                for row in range(len(values)):
                    total[row] += weight * values[row]
    for projection in range(len(out)):
        into = out[projection][span[0] + start :]
        for row in range(len(values)):
            into[row] = sums[projection, row]


@parallel
def _look_up_block(
    block: int,
    thread: int,
    directory: np.ndarray,
    grouped: np.ndarray,
    key_stops: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    start, width, n_left = block * _BLOCK, values.shape[1], out.shape[1] - block * _BLOCK
    firsts, seconds = scratch[thread, 0][:n_left], scratch[thread, 1][:n_left]
    for group in range(len(grouped)):
        is_pair, first_key = grouped[group, 1] != NO_COLUMN, key_stops[group - 1] if group else 0
        read_column(directory, grouped[group, 0], start, firsts)
        read_column(directory, grouped[group, int64(is_pair)], start, seconds)
        for row in range(len(firsts)):
            key = _code_plus_one(firsts[row]) << 32 | is_pair * _code_plus_one(seconds[row])
            at, size = first_key, key_stops[group] - first_key
            while size > 1:
                at += (size >> 1) * (keys[at + (size >> 1)] <= key)
                size -= size >> 1
            for value in range(width):
                out[group * width + value, start + row] = values[at, value] * (keys[at] == key)


@inlined
def _code_plus_one(code: float) -> int:
    return int64(code) + 1 if code >= 0 else 0
