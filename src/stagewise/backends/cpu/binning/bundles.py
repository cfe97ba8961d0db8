"""Exclusive feature bundling: features never outside their default bin together share a column."""

import numpy as np

from stagewise.backends.cpu.binning.codes import Entries
from stagewise.runtime.communicator import Communicator

MOST_BINS_TO_BUNDLE = 63
# With a smaller fraction of rows outside the default bin, sparse storage is quicker than a column.
MIN_DENSITY = 0.04
_MOST_BUNDLES = 64  # a row remembers which bundles hold it in the bits of one integer
_MOST_CANDIDATES = 5_000
_CODES = 256


def find_bundles(
    entries: Entries, n_bins: np.ndarray, n_rows: int, allow_sparse: bool, comm: Communicator
) -> list[list[int]]:
    """Groups of positions in `entries`, each worth a column. No conflicts are allowed."""
    if not len(entries.features):
        return []
    sizes, widths = comm.sum(np.diff(entries.starts)), n_bins[entries.features] + 1
    n_total = comm.sum(n_rows)
    least_size = MIN_DENSITY * n_total if allow_sparse else 1
    can_bundle = (widths <= MOST_BINS_TO_BUNDLE + 1) & (sizes <= n_total / 2)
    is_common = sizes >= least_size
    alone = np.flatnonzero(is_common & ~can_bundle).tolist()
    candidates = np.flatnonzero(can_bundle & (sizes > 0))
    candidates = candidates[np.argsort(-sizes[candidates], kind="stable")]
    alone += [int(late) for late in candidates[_MOST_CANDIDATES:] if is_common[late]]

    bundles: list[list[int]] = [[] for _ in range(_MOST_BUNDLES)]
    codes_used = np.ones(_MOST_BUNDLES, np.int64)  # code 0 is for rows where all are at default
    bits = np.uint64(1) << np.arange(_MOST_BUNDLES, dtype=np.uint64)
    bundles_of_row = np.zeros(n_rows, np.uint64)
    for candidate in candidates[:_MOST_CANDIDATES].tolist():
        rows = entries.rows[entries.starts[candidate] : entries.starts[candidate + 1]]
        conflicts = comm.all_reduce(np.bitwise_or.reduce(bundles_of_row[rows]), np.bitwise_or)
        is_open = (bits & conflicts == 0) & (codes_used + widths[candidate] <= _CODES)
        chosen = is_open.argmax()
        if is_open[chosen]:
            bundles[chosen].append(candidate)
            codes_used[chosen] += widths[candidate]
            bundles_of_row[rows] |= bits[chosen]
        elif is_common[candidate]:
            alone.append(candidate)
    kept = [b for b in bundles if b and sizes[b].sum() >= least_size]
    return kept + [[position] for position in alone]
