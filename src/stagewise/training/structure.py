"""Finding the entities or the order in time that a table's rows come in.

The order of the rows is taken as the order in which they arrived. If each id's rows lie together,
then later rows always brought new ids, and so will the rows to be predicted. If a date only rises,
those rows will be later still. A shuffled table shows neither, and gets random folds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stagewise.backends.protocol import Array, Backend
from stagewise.data.row_metadata import with_groups, with_times
from stagewise.data.training import TrainingSet
from stagewise.features.constraints import column_positions
from stagewise.model.schema import CODED_KINDS
from stagewise.model.table import SparseTable
from stagewise.training.splits import Splitter

KEY_PARAMETERS = "group_column", "time_column"

_SAMPLED_PAIRS = 2_000  # of adjacent rows
_FEWEST_TIMES, _MOST_STEPS_BACK = 10, 0.2
_FEWEST_ENTITIES, _MANY_ENTITIES, _MOST_ROWS_EACH = 40, 500, 200
_LEAST_REPEATED, _MOST_RETURNING = 1 / 3, 0.05
_N_PERIODS, _LEAST_EXPLAINED = 10, 0.9


def choose_key_columns(
    training: TrainingSet, backend: Backend, given: Mapping[str, Any], may_detect: bool
) -> dict[str, int]:
    """The positions of `group_column` and `time_column`, where they are given or can be found."""
    columns = {
        name: column_positions([given[name]], training.schema, name)[0]
        for name in KEY_PARAMETERS
        if given.get(name) is not None
    }
    if columns and training.groups is not None:
        raise ValueError("group_column and time_column take the place of groups=, time= and qid=.")
    if columns or training.groups is not None or not may_detect:
        return columns
    found = zip(KEY_PARAMETERS, _find_key_columns(training, backend), strict=True)
    return {name: at for name, at in found if at is not None and name not in given}


def _find_key_columns(training: TrainingSet, backend: Backend) -> tuple[int | None, int | None]:
    """The column that orders the rows in time, or else the one that tells entities apart."""
    if isinstance(training.table, SparseTable):
        return None, None
    schema, (rows, sample) = training.schema, _sample(training, backend)
    is_adjacent = np.diff(rows) == 1
    for at, column in sorted(schema.described.items()):
        if column.kind == "datetime" and _is_in_order(sample[at], is_adjacent, training.n_rows):
            return None, at
    fewest = max(_FEWEST_ENTITIES, min(training.n_rows // _MOST_ROWS_EACH, _MANY_ENTITIES))
    counts = [_count_entities(cells, is_adjacent) for cells in sample]
    found = [at for at, count in enumerate(counts) if count >= fewest]
    return max(found, key=lambda at: (counts[at], _is_whole(sample[at])), default=None), None


def with_structure(
    training: TrainingSet,
    backend: Backend,
    group_column: int | None = None,
    time_column: int | None = None,
) -> TrainingSet:
    """A missing id is one more entity, and a missing time is the earliest."""
    if group_column is not None:
        training = with_groups(training, _filled(training, group_column, backend))
    if time_column is not None:
        training = with_times(training, _filled(training, time_column, backend))
    return training


def find_identifiers(training: TrainingSet, backend: Backend) -> list[int]:
    """The columns that say which group or time a row has. Splits on them may only memorise."""
    if training.groups is None or isinstance(training.table, SparseTable):
        return []
    rows, sample = _sample(training, backend)
    groups = backend.sample_values(training.groups, rows)
    found = [at for at, cells in enumerate(sample) if _is_id(cells, groups)]
    if training.groups_are_times:
        fractions = np.arange(1, _N_PERIODS) / _N_PERIODS
        periods = backend.sample_values(Splitter.of(training, backend).periods(fractions), rows)
        numeric = np.flatnonzero(training.schema.category_counts == 0).tolist()
        found += [at for at in numeric if _follows(sample[at], periods)]
    return sorted(set(found))


def find_id_columns(training: TrainingSet, backend: Backend) -> tuple[int, ...]:
    """The columns whose categories never cross groups, so that a new group brings new ones."""
    described = sorted(training.schema.described.items())
    columns = [at for at, column in described if column.kind in CODED_KINDS]
    if training.groups is None or not columns:
        return ()
    rows = _sampled_rows(training)
    groups = backend.sample_values(training.groups, rows)
    sample = zip(columns, backend.sample_columns(training.table, columns, rows), strict=True)
    return tuple(at for at, codes in sample if _is_nested(codes[codes >= 0], groups[codes >= 0]))


def _is_nested(codes: np.ndarray, groups: np.ndarray) -> bool:
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.array_equal(groups, groups[firsts[places]])


def _filled(training: TrainingSet, column: int, backend: Backend) -> Array:
    if isinstance(training.table, SparseTable):
        raise ValueError("With a sparse X, pass groups= or time= to fit, rather than a column.")
    values = backend.map_rows(training.table, lambda batch: batch.columns[column])
    return np.where(np.isnan(values), -np.inf, values) if values.dtype.kind == "f" else values


def _sample(training: TrainingSet, backend: Backend) -> tuple[np.ndarray, list[np.ndarray]]:
    rows, columns = _sampled_rows(training), list(range(training.schema.n_features))
    return rows, backend.sample_columns(training.table, columns, rows)


def _sampled_rows(training: TrainingSet) -> np.ndarray:
    """Pairs of adjacent rows, from all along the table."""
    rows = np.arange(min(training.n_rows, 2 * _SAMPLED_PAIRS))
    if training.n_rows > len(rows):
        firsts = np.random.default_rng(0).choice(training.n_rows - 1, _SAMPLED_PAIRS, False)
        rows = np.union1d(firsts, firsts + 1)
    return rows


def _is_in_order(dates: np.ndarray, is_adjacent: np.ndarray, n_rows: int) -> bool:
    """Whether they run one way: in one series, or in several that cover the same dates."""
    known = dates[dates == dates].astype(float)
    n_distinct = len(np.unique(known))
    if 2 * len(known) < len(dates) or n_distinct < _FEWEST_TIMES:
        return False
    if np.abs(np.diff(known)).sum() < 2 * np.ptp(known):
        return True
    steps = np.diff(dates.astype(float))[is_adjacent]
    n_back, n_onward = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    n_series = 1 + n_rows * n_back / len(steps)
    return bool(n_back < _MOST_STEPS_BACK * n_onward and n_series * n_distinct < 2 * n_rows)


def _count_entities(cells: np.ndarray, is_adjacent: np.ndarray) -> int:
    """The distinct values, if each fills a run of rows and then hardly ever returns; else 0."""
    is_same = cells[1:] == cells[:-1]
    if np.count_nonzero(is_same & is_adjacent) < _LEAST_REPEATED * is_adjacent.sum():
        return 0
    n_runs, n_distinct = 1 + np.count_nonzero(~is_same), len(np.unique(cells))
    return n_distinct if n_runs <= (1 + _MOST_RETURNING) * n_distinct else 0


def _is_whole(cells: np.ndarray) -> bool:
    return cells.dtype.kind != "f" or bool((np.isnan(cells) | (cells == np.rint(cells))).all())


def _is_id(cells: np.ndarray, groups: np.ndarray) -> bool:
    """Whether values and groups match one to one."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    if not np.array_equal(cells, cells[firsts[places]], equal_nan=True):
        return False
    return _is_whole(cells) and len(np.unique(cells)) == len(firsts) < len(cells)


def _follows(cells: np.ndarray, periods: np.ndarray) -> bool:
    """Whether the values move one way from period to period, and little within one."""
    is_known = np.isfinite(cells)
    values, periods = cells[is_known].astype(float), periods[is_known]
    if not (2 * len(values) > len(cells) and np.ptp(values / 2)):
        return False
    values /= np.abs(values).max()
    periods = np.unique(periods, return_inverse=True)[1]
    means = np.bincount(periods, values) / np.bincount(periods)
    steps, noise = np.diff(means), 1e-9 * np.ptp(means)
    is_monotone = (steps >= -noise).all() or (steps <= noise).all()
    return bool(is_monotone and means[periods].var() > _LEAST_EXPLAINED * values.var())
