"""Which rows to fit on and which to score on. Groups stay whole, and time runs forward."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli.labelled import LabelledTable
from stagewise.data.codes import code_type


class Split(NamedTuple):
    fitted: np.ndarray
    scored: np.ndarray


def holdout_split(rows: LabelledTable, classify: bool, share: float, seed: int) -> Split:
    if (time := rows.row_metadata.get("time")) is not None:
        held = time > np.sort(time)[-1 - int(share * len(time))]
    else:
        units, strata = _units(rows, classify)
        held = held_out_rows(strata, share, seed)[units]
    return Split(~held, held)


def fold_splits(rows: LabelledTable, classify: bool, n_folds: int, seed: int) -> Iterator[Split]:
    """With time there is one period more than folds, and each is predicted from those before."""
    if n_folds > len(rows.y):
        raise ValueError(f"--cv {n_folds} needs more rows than the {len(rows.y):,} there are")
    folds = _folds(rows, classify, n_folds, seed).astype(code_type(n_folds))
    if not np.isin(np.arange(n_folds), folds).all():
        raise ValueError(f"there are too few groups, queries or times for --cv {n_folds}")
    for fold in range(n_folds):
        yield Split(folds < fold if "time" in rows.row_metadata else folds != fold, folds == fold)


def held_out_rows(strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A random `share` of each stratum, rounded down so that training sees every class."""
    order, sizes = _shuffled_by_stratum(strata, seed), np.bincount(strata)
    held = np.zeros(len(order), bool)
    for members in np.split(order, sizes.cumsum()):
        held[members[: int(share * len(members))]] = True
    return held


def _folds(rows: LabelledTable, classify: bool, n_folds: int, seed: int) -> np.ndarray:
    if (time := rows.row_metadata.get("time")) is not None:
        ends = np.quantile(time, np.arange(1, n_folds + 1) / (n_folds + 1), method="inverted_cdf")
        return np.searchsorted(ends, time) - 1
    units, strata = _units(rows, classify)
    folds = np.empty(len(strata), np.int32)
    folds[_shuffled_by_stratum(strata, seed)] = np.arange(len(strata), dtype=np.int32) % n_folds
    return folds[units]


def _shuffled_by_stratum(strata: np.ndarray, seed: int) -> np.ndarray:
    order = np.arange(len(strata), dtype=np.int32)
    np.random.default_rng(seed).shuffle(order)
    return order[np.argsort(strata[order], kind="stable")]


def _units(rows: LabelledTable, classify: bool) -> tuple[np.ndarray | slice, np.ndarray]:
    """Each row's group, which may be itself, and each group's stratum: its rarest class."""
    rarities = _rarities(rows.y) if classify else np.zeros(len(rows.y), np.int8)
    groups = rows.row_metadata.get("groups", rows.row_metadata.get("qid"))
    if groups is None:
        return slice(None), rarities
    units = (np.cumsum(np.bincount(groups) > 0, dtype=np.int32) - 1)[groups]
    strata = np.zeros(units.max() + 1, rarities.dtype)
    np.maximum.at(strata, units, rarities)
    return units, strata


def _rarities(y: np.ndarray) -> np.ndarray:
    """The place of each row's class, from the commonest on. Ties go by first appearance."""
    classes = pa.array(y).dictionary_encode().indices.to_numpy()
    places = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
    return places.astype(y.dtype)[classes]
