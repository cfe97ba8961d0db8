"""How each feature's values map to bins."""

import numpy as np

from stagewise.runtime.structs import Struct


class Bins(Struct):
    """Feature `f` has bins `0 .. n_bins[f] - 1` for its values, and bin `n_bins[f]` for missing.

    A number falls in the first bin whose edge is not below it; the last edge is infinity.
    A category's bin is its code, and codes past the last bin count as missing.
    """

    edges: np.ndarray
    first_edge: np.ndarray  # where each feature's edges start
    n_bins: np.ndarray
    is_category: np.ndarray
    commonest_value: np.ndarray
    commonest_fraction: np.ndarray
    is_exact: np.ndarray  # every distinct value that was seen has its own bin
    has_missing: np.ndarray  # set as tables are binned
    max_bins: int
