"""Which rows to fit on and which to score on. Groups stay whole, and time runs forward."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli.rows import Rows


class Split(NamedTuple):
    fitted: np.ndarray
    scored: np.ndarray


def holdout_split(rows: Rows, classify: bool, share: float, seed: int) -> Split:
    if (time := rows.companions.get("time")) is not None:
        held = time > np.sort(time)[-1 - int(share * len(time))]
    else:
        units, strata = _units(rows, classify)
        held = held_out_rows(strata, share, seed)[units]
    return Split(~held, held)


def fold_splits(rows: Rows, classify: bool, n_folds: int, seed: int) -> Iterator[Split]:
    """With time there is one period more than folds, and each is predicted from those before."""
    time = rows.companions.get("time")
    if n_folds > len(rows.y):
        raise ValueError(f"--cv {n_folds} needs more rows than the {len(rows.y):,} there are")
    if time is None:
        units, strata = _units(rows, classify)
        folds = (np.argsort(_shuffled_by_stratum(strata, seed)) % n_folds)[units]
    else:
        ends = np.quantile(time, np.arange(1, n_folds + 1) / (n_folds + 1), method="inverted_cdf")
        folds = np.searchsorted(ends, time) - 1
    if not np.isin(np.arange(n_folds), folds).all():
        raise ValueError(f"there are too few groups, queries or times for --cv {n_folds}")
    for fold in range(n_folds):
        yield Split(folds != fold if time is None else folds < fold, folds == fold)


def held_out_rows(strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A random `share` of each stratum, rounded down so that training sees every class."""
    order, sizes = _shuffled_by_stratum(strata, seed), np.bincount(strata)
    place = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.zeros(len(order), bool)
    held[order] = place < np.repeat((share * sizes).astype(int), sizes)
    return held


def _shuffled_by_stratum(strata: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def _units(rows: Rows, classify: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, which may be itself, and each group's stratum: its rarest class."""
    groups = rows.companions.get("groups", rows.companions.get("qid", np.arange(len(rows.y))))
    units = np.unique(groups, return_inverse=True)[1]
    strata = np.zeros(units.max() + 1, int)
    if classify:
        classes = pa.array(rows.y).dictionary_encode().indices.to_numpy()
        rarity = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        np.maximum.at(strata, units, rarity[classes])
    return units, strata
