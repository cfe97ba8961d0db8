"""Sharing one stored column among features that are never off their default in the same row."""

import numpy as np

from stagewise.backends.cpu.binning.coding import Entries
from stagewise.runtime.communicator import LOCAL, Communicator

MOST_BINS_TO_BUNDLE = 63
# With fewer of the rows than this off the default, walking a list of them beats a stored column.
LEAST_SHARE_TO_STORE = 0.04
_MOST_BUNDLES = 64  # a row remembers which bundles hold it in the bits of one integer
_MOST_CANDIDATES = 5_000
_CODES = 256


def find_bundles(
    entries: Entries,
    n_bins: np.ndarray,
    n_rows: int,
    may_list: bool = True,
    comm: Communicator = LOCAL,
) -> list[list[int]]:
    """Groups of positions in `entries`, each worth a stored column. Exclusion is exact."""
    sizes, widths = comm.sum(np.diff(entries.starts)), n_bins[entries.features] + 1
    n_in_all = comm.sum(n_rows)
    least_size = LEAST_SHARE_TO_STORE * n_in_all if may_list else 1
    can_share = (widths <= MOST_BINS_TO_BUNDLE + 1) & (sizes <= n_in_all / 2)
    is_common = sizes >= least_size
    alone = np.flatnonzero(is_common & ~can_share).tolist()
    candidates = np.flatnonzero(can_share & (sizes > 0))
    candidates = candidates[np.argsort(-sizes[candidates], kind="stable")]
    alone += [int(late) for late in candidates[_MOST_CANDIDATES:] if is_common[late]]

    bundles: list[list[int]] = [[] for _ in range(_MOST_BUNDLES)]
    codes_used = np.ones(_MOST_BUNDLES, np.int64)  # code 0 is for rows where all are at default
    bits = np.uint64(1) << np.arange(_MOST_BUNDLES, dtype=np.uint64)
    holders = np.zeros(n_rows, np.uint64)
    for candidate in candidates[:_MOST_CANDIDATES].tolist():
        rows = entries.rows[entries.starts[candidate] : entries.starts[candidate + 1]]
        clashes = comm.all_reduce(np.bitwise_or.reduce(holders[rows]), np.bitwise_or)
        is_open = (bits & clashes == 0) & (codes_used + widths[candidate] <= _CODES)
        chosen = is_open.argmax()
        if is_open[chosen]:
            bundles[chosen].append(candidate)
            codes_used[chosen] += widths[candidate]
            holders[rows] |= bits[chosen]
        elif is_common[candidate]:
            alone.append(candidate)
    kept = [b for b in bundles if b and sizes[b].sum() >= least_size]
    return kept + [[position] for position in alone]
