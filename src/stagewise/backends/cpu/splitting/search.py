"""The settings of the search for splits, and the best split that each thread has found."""

import numpy as np

from stagewise.backends.cpu.binning.layout import LANES, BinnedTable
from stagewise.backends.cpu.splitting.histograms import Channels, new_channels, rescale
from stagewise.runtime.compiling import inlined
from stagewise.runtime.scalars import int64
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.tree.bins import Bins
from stagewise.tree.growing import BATCH, Criterion, TreeSettings

SLOTS = 2 * BATCH  # each node being searched has a slot: its index in the search's arrays
_LARGEST_PENALTY = 1e15
_SCRATCH_GAP = 2048  # or the processor's prefetching takes cache lines from the next thread

CANDIDATE = np.dtype(
    [
        ("score", "f8"),  # orders the splits of one node
        ("gain", "f8"),
        ("feature", "i8"),
        ("last_left_bin", "i4"),
        ("missing_left", "i4"),
        ("side_counts", "i4", 2),  # from the histogram's channel 0
    ]
)


class SplitSearch(Struct):
    """Arrays from `best` on have a row per thread."""

    bins: Bins
    channels: Channels
    by_error: bool
    min_count: int
    min_category_count: int  # rarer categories go wherever missing values do
    heavier_channel: int  # the side with more of it takes missing values, if the node saw none
    directions: np.ndarray  # of each feature's monotone constraint, or 0
    min_gain: float
    min_weight_fraction: float
    l1_regularization: float
    l2_regularization: float
    min_weight: int = 0  # this, `l1` and `l2` are the three above in the histograms' integer units
    l1: float = 0.0
    l2: float = 0.0
    rows_per_threshold: float  # 0 tries them all
    keys: np.ndarray  # of each slot's node
    counts: np.ndarray
    allowed: np.ndarray  # slot, feature; empty if all are
    every_bin: np.ndarray  # 0, 1, 2 and so on
    best: np.ndarray  # CANDIDATE for each slot
    best_sets: np.ndarray
    running: np.ndarray  # a histogram's running sums
    rearranged: np.ndarray  # one feature's histogram, unbundled or with its bins reordered
    sort_keys: np.ndarray
    totals: np.ndarray  # of each channel, over a whole node


def new_search(
    table: BinnedTable, n_train: int, settings: TreeSettings, is_weighted: bool, n_threads: int
) -> SplitSearch:
    bins, channels = table.bins, new_channels(settings, n_train)
    n_channels = channels.count
    room = (np.diff(table.sparse_starts).max(initial=bins.n_bins.max()) // LANES + 3) * LANES
    room += _SCRATCH_GAP
    n_categories = bins.n_bins[bins.is_category].max(initial=0)
    return SplitSearch(
        bins=bins,
        channels=channels,
        by_error=settings.criterion is Criterion.ERROR,
        min_count=settings.min_samples_leaf,
        min_category_count=min(settings.min_samples_leaf, 10),
        heavier_channel=channels.weight * is_weighted,
        directions=settings.directions(len(bins.n_bins)),
        min_gain=settings.min_split_gain,
        min_weight_fraction=settings.min_weight_fraction_leaf,
        l1_regularization=settings.l1_regularization,
        l2_regularization=settings.l2_regularization,
        rows_per_threshold=settings.rows_per_threshold or 0.0,
        keys=np.empty(SLOTS, np.int64),
        counts=np.empty(SLOTS, np.int64),
        allowed=np.empty((SLOTS, len(bins.n_bins) if settings.restricts_features else 0), bool),
        every_bin=np.arange(room, dtype=np.int32),
        best=np.zeros((n_threads, SLOTS), CANDIDATE),
        best_sets=np.empty((n_threads, SLOTS, -(-n_categories // 8)), np.uint8),
        running=aligned_empty((n_threads, n_channels, room), np.int32),
        rearranged=aligned_empty((n_threads, n_channels, room), np.int32),
        sort_keys=np.empty((n_threads, 2, n_categories + LANES), np.int64),
        totals=np.empty((n_threads, n_channels + LANES), np.int32),
    )


@inlined
def rescale_search(search: SplitSearch, root_sums: np.ndarray) -> None:
    """Choose a new tree's integer units, and convert the settings to them."""
    channels = search.channels
    rescale(channels, root_sums)
    search.min_weight = int64(search.min_weight_fraction * channels.total_weight)
    search.l1 = min(search.l1_regularization * channels.gradient_scale, _LARGEST_PENALTY)
    search.l2 = min(search.l2_regularization * channels.weight_scale, _LARGEST_PENALTY)


@inlined
def is_allowed(search: SplitSearch, slot: int, feature: int) -> bool:
    return search.allowed.shape[1] == 0 or search.allowed[slot, feature]


@inlined
def beats(score: float, feature: int, best: np.record) -> bool:
    """Ties go to the first feature, so the order in which threads report does not matter."""
    return score > best.score or (score == best.score and feature < best.feature)
