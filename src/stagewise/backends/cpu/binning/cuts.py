"""A feature's bin edges: between all its values if they fit, or else at equal counts of rows."""

import numpy as np

from stagewise.backends.cpu.sorting import merge_sort
from stagewise.runtime.compiling import kernel, subroutine
from stagewise.runtime.threads import parallel
from stagewise.tree.bins import Bins

FANOUT = 16  # edges are compared this many at a time, so as many infinities follow the last
_LARGEST = float(np.finfo(np.float64).max)


@kernel
def cut_counted(
    distinct: np.ndarray, counts: np.ndarray, n_rows: int, feature: int, bins: Bins
) -> None:
    _cut(distinct, counts, len(distinct), n_rows, feature, bins)


@kernel
def cut_sorted_columns(
    values: np.ndarray, features: np.ndarray, bins: Bins, counts: np.ndarray
) -> None:
    for position in range(len(features)):
        column = values[position]
        n_distinct = _count_distinct(column, len(column), counts)
        _cut(column, counts, n_distinct, len(column), features[position], bins)


@parallel
def cut_sparse_column(
    task: int,
    thread: int,
    features: np.ndarray,
    stored: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    bins: Bins,
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    feature, values, counts = features[task], scratch[0][thread, 0], scratch[1][thread]
    n_zeros = n_rows - (starts[feature + 1] - starts[feature])
    values[0], size = 0.0, min(n_zeros, 1)  # one zero stands for all the absent cells
    for entry in range(starts[feature], starts[feature + 1]):
        values[size] = stored[entry]
        size += stored[entry] == stored[entry]
    merge_sort(values, scratch[0][thread, 1], size)
    n_distinct = _count_distinct(values, size, counts)
    for position in range(n_distinct):
        if n_zeros and values[position] == 0:
            counts[position] += n_zeros - 1
    _cut(values, counts, n_distinct, n_rows, feature, bins)


@subroutine
def _count_distinct(values: np.ndarray, size: int, counts: np.ndarray) -> int:
    """Move the distinct sorted values to the front and count each, leaving out NaN at the end."""
    n_distinct, count, previous = 0, 0, np.nan
    for position in range(size):
        value = values[position]
        if value != value:
            break
        is_new = value != previous
        n_distinct += is_new
        count = 1 if is_new else count + 1
        values[n_distinct - 1], counts[n_distinct - 1], previous = value, count, value
    return n_distinct


@subroutine
def _cut(
    values: np.ndarray, counts: np.ndarray, n_distinct: int, n_rows: int, feature: int, bins: Bins
) -> None:
    """Fill bins to equal counts. A value too common for one bin gets a bin of its own."""
    is_exact, heavy = n_distinct <= bins.max_bins, n_rows // bins.max_bins + 1
    light_rows, light_bins, most = 0, bins.max_bins, 0
    for position in range(n_distinct):
        if counts[position] < heavy:
            light_rows += counts[position]
        else:
            light_bins -= 1
        if counts[position] > most:
            most, bins.commonest_value[feature] = counts[position], values[position]
    edges, n_edges, filled = bins.edges[bins.first_edge[feature] :], 0, 0
    for position in range(n_distinct - 1):
        is_heavy = counts[position] >= heavy
        filled += 0 if is_heavy else counts[position]
        # Closing a bin early, before a heavy value, must leave one for the light values after it.
        ends_early = counts[position + 1] >= heavy and light_bins > 1
        is_full = filled * light_bins >= light_rows
        if (is_exact or is_heavy or is_full or ends_early) and n_edges < bins.max_bins - 1:
            edges[n_edges] = _between(values[position], values[position + 1])
            n_edges += 1
            light_rows, light_bins, filled = light_rows - filled, light_bins - (not is_heavy), 0
    for position in range(n_edges, n_edges + FANOUT):
        edges[position] = np.inf
    bins.n_bins[feature], bins.is_exact[feature] = n_edges + 1, is_exact
    bins.commonest_fraction[feature] = most / n_rows


@subroutine
def _between(low: float, high: float) -> float:
    """A threshold that sends `low` left and `high` right, finite wherever one exists."""
    middle = 0.0 if low == -high else min(max(low / 2 + high / 2, -_LARGEST), _LARGEST)
    return middle if low <= middle < high else low
