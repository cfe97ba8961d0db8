"""Ranking candidate features by how much of a quick model's residuals their bins explain."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

_MOST_BINS, _FEWEST_BINS, _ROWS_PER_BIN, _ROWS_FOR_EDGES = 16, 4, 50, 256
_SHORTLIST = 48
_PRIOR_SHARE = 0.0125  # of all the squared residuals, added to each bin's
_PRIOR_ROWS = 2


def quantile_bins(values: np.ndarray) -> np.ndarray:
    """Missing values get a bin of their own."""
    n_bins = min(max(len(values) // _ROWS_PER_BIN, _FEWEST_BINS), _MOST_BINS)
    sample = np.sort(values[:: len(values) // _ROWS_FOR_EDGES + 1])
    bins = np.zeros(len(values), np.uint8)
    for edge in sample[np.arange(1, n_bins) * len(sample) // n_bins]:
        bins += values > edge
    bins[np.isnan(values)] = n_bins
    return bins


def screen(
    candidates: Sequence[np.ndarray],
    known: Sequence[np.ndarray],
    residuals: np.ndarray,
    most: int,
    least_z_score: float,
) -> list[int]:
    """The positions of the best candidates, by forward selection.

    A feature is given as each row's bin, and `residuals` as rows by outputs. The `known` features
    compete too, so that no candidate wins by restating one, but they are not returned.
    """
    residuals = residuals / np.abs(residuals).max(axis=0).clip(np.finfo(np.float32).tiny)
    residuals -= residuals.mean(axis=0)
    features = [*known, *candidates]
    ranked = np.argsort(-_Bins(features).z_scores(residuals), kind="stable")
    shortlist = np.union1d(np.arange(len(known)), ranked[:_SHORTLIST])
    bins = _Bins([features[at] for at in shortlist])
    chosen: list[int] = []
    for _ in range(2 * (most + len(known))):  # a step may take a feature again
        scores = bins.z_scores(residuals)
        if len(chosen) == most or not scores.max() >= least_z_score:
            break
        best = int(shortlist[scores.argmax()])
        _remove_effect(features[best], residuals)
        if best >= len(known) and best - len(known) not in chosen:
            chosen.append(best - len(known))
    return chosen


class _Bins:
    """The bins of several features, as one matrix of bins by rows."""

    def __init__(self, features: Sequence[np.ndarray]) -> None:
        self._starts = np.cumsum([0, *(int(bins.max()) + 1 for bins in features[:-1])])
        members = (np.column_stack(features) + self._starts.astype(np.int32)).ravel()
        pointers = np.arange(0, len(members) + 1, len(features), dtype=np.int32)
        ones = np.ones(len(members), np.float32)
        self._members = scipy.sparse.csc_array((ones, members, pointers))

    def z_scores(self, residuals: np.ndarray) -> np.ndarray:
        """How far beyond chance the residuals in each bin agree in sign.

        A bin's squared sum, less its sum of squares, has mean zero if they do not. Dividing by
        the squares, which estimate the hessians, makes this a split gain that no outlier sways.
        """
        squared = residuals * residuals
        moments = self._members @ np.hstack([residuals, squared, squared * squared])
        sums, squares, fourths = np.split(moments.astype(np.float64), 3, axis=1)
        scales = squares + _PRIOR_SHARE * squared.sum(axis=0) + 1e-30
        gains = ((sums**2 - squares) / scales).sum(axis=1)
        variances = 2 * ((squares**2 - fourths) / scales**2).sum(axis=1)
        gains, variances = np.add.reduceat([gains, variances], self._starts, axis=1)
        return gains / np.sqrt(variances.clip(1e-6))


def _remove_effect(bins: np.ndarray, residuals: np.ndarray) -> None:
    """Each row takes a share of its bin's sum by its size, so well-fitted rows stay that way."""
    for column in residuals.T:
        sizes = np.abs(column)
        totals = np.bincount(bins, sizes) + _PRIOR_ROWS * sizes.mean(dtype=np.float64) + 1e-30
        column -= sizes * (np.bincount(bins, column) / totals)[bins]
