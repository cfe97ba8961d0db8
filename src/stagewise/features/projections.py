"""Choosing oblique directions for trees to cut along."""

import functools
import itertools
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from stagewise.backends.protocol import Backend
from stagewise.data.training import TrainingSet
from stagewise.model.derived import Derived

MOST_COLUMNS_FOR_COMPONENTS = 256
SAMPLE_ROWS = 10_000
_N_COMPONENTS = 8
_COLUMNS_TO_PAIR = 5
_CLIPPED_FRACTION = 0.002


def with_components(
    derived: Derived, training: TrainingSet, columns: np.ndarray, backend: Backend
) -> Derived:
    """Add the leading principal components of these columns."""
    columns, standards, standardised = _standardise(training, columns, backend)
    if len(columns) < 2:
        return derived
    with _linear_algebra().limit(limits=1):  # so that the result does not depend on threads
        variances, vectors = np.linalg.eigh(standardised @ standardised.T)
    leading = vectors.T[variances > 1e-9 * variances[-1]][::-1][:_N_COMPONENTS]
    # Rounding fixes the signs, and zeroes the columns that only rounding errors brought in.
    leading = leading.round(6)
    signs = np.sign(leading[np.arange(len(leading)), np.abs(leading).argmax(axis=1)])
    return _with_projections(derived, columns, standards, leading * signs[:, None])


def with_pairs(
    derived: Derived, training: TrainingSet, ranked_columns: np.ndarray, backend: Backend
) -> Derived:
    """Add the sum and the difference of each two of the first few columns that are not flags."""
    candidates = ranked_columns[: 4 * _COLUMNS_TO_PAIR]
    columns, standards, standardised = _standardise(training, candidates, backend)
    varied = [at for at, values in enumerate(standardised) if len(np.unique(values)) > 2]
    kept = varied[:_COLUMNS_TO_PAIR]
    pairs = itertools.combinations(np.eye(len(kept)), 2)
    directions = np.array([first + sign * second for first, second in pairs for sign in (1, -1)])
    if not len(directions):
        return derived
    return _with_projections(derived, columns[kept], standards[kept], directions)


def _with_projections(
    derived: Derived, columns: np.ndarray, standards: np.ndarray, directions: np.ndarray
) -> Derived:
    old_count, old_width = derived.directions.shape
    joined = np.zeros((old_count + len(directions), old_width + len(columns)))
    joined[:old_count, :old_width], joined[old_count:, old_width:] = derived.directions, directions
    # A column that both use is standardised alike, so it needs listing only once.
    projected, firsts, places = np.unique(
        np.append(derived.projected, columns), return_index=True, return_inverse=True
    )
    merged = np.zeros((len(joined), len(projected)))
    np.add.at(merged.T, places, joined.T)
    standards = np.vstack([derived.standards, standards])[firsts]
    return replace(derived, projected=projected, standards=standards, directions=merged)


def _standardise(
    training: TrainingSet, columns: np.ndarray, backend: Backend
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that vary, their `Derived.standards`, and their standardised sample."""
    rows = sample_rows(training.n_rows, SAMPLE_ROWS)
    sample = backend.sample_columns(training.table, columns.tolist(), rows)
    kept, standards, standardised = [], [], []
    for column, cells in zip(columns, sample, strict=True):
        if found := standardise(cells):
            kept.append(column)
            standards.append(found[0])
            standardised.append(found[1])
    return np.array(kept, np.int64), np.array(standards), np.array(standardised)


def sample_rows(n_rows: int, most: int) -> np.ndarray:
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def standardise(cells: np.ndarray) -> tuple[tuple[float, ...], np.ndarray] | None:
    """A row of `Derived.standards` and the standardised values, unless they hardly ever vary."""
    values = cells.astype(np.float64)
    finite = np.sort(values[np.isfinite(values)])
    margin = int(len(finite) * _CLIPPED_FRACTION)
    if not (len(finite) and (low := finite[margin]) < (high := finite[-1 - margin])):
        return None
    size = max(-low, high)  # dividing by it first keeps the squares in range
    shrunk = values.clip(low, high) / size
    centre, spread = np.nanmean(shrunk), np.nanstd(shrunk)
    if not spread * size > 0:
        return None
    return (low, high, centre * size, spread * size), np.nan_to_num((shrunk - centre) / spread)


@functools.cache
def _linear_algebra() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
