"""What else may come with each row: an offset, a group or a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.targets import read_keys, read_matrix
from stagewise.data.training import TrainingSet
from stagewise.runtime.communicator import LOCAL, Communicator


class RowMetadata(NamedTuple):
    """As the user gave them."""

    offset: Any = None
    groups: Any = None
    time: Any = None
    groups_argument: str = "groups"

    def added_to(self, rows: TrainingSet, suffix: str = "") -> TrainingSet:
        kept, n_rows = slice(None) if rows.kept is None else rows.kept, rows.given.n_own
        if self.offset is not None:
            rows = replace(rows, offsets=read_matrix(self.offset, n_rows, f"offset{suffix}")[kept])
        if self.groups is not None:
            groups = read_keys(self.groups, n_rows, self.groups_argument + suffix, rows.shard.comm)
            rows = with_groups(rows, groups[kept])
        if self.time is not None:
            times = read_keys(self.time, n_rows, "time", rows.shard.comm, needs_order=True)
            rows = with_times(rows, times[kept])
        return rows


def with_groups(rows: TrainingSet, keys: np.ndarray) -> TrainingSet:
    return replace(rows, groups=_dense_ranks(keys, rows.shard.comm), groups_are_times=False)


def with_times(rows: TrainingSet, times: np.ndarray) -> TrainingSet:
    """Rows that already have groups keep them, and the groups are ordered by their first times."""
    ranks = _dense_ranks(times, rows.shard.comm)
    if rows.groups is not None:
        ranks = groups_in_time_order(rows.groups, ranks, rows.shard.comm)
    return replace(rows, groups=ranks, groups_are_times=True)


def groups_in_time_order(
    groups: np.ndarray, times: np.ndarray, comm: Communicator = LOCAL
) -> np.ndarray:
    """Number the groups again, by their first times. Both arrays hold whole numbers from 0."""
    negated = np.full(int(comm.bounds(groups)[1]) + 1, -np.iinfo(np.int64).max)
    np.maximum.at(negated, groups, -times)
    return np.argsort(-comm.max(negated), kind="stable").argsort()[groups]


def _dense_ranks(values: np.ndarray, comm: Communicator) -> np.ndarray:
    """Each value's position among the distinct values of all workers."""
    own, places = np.unique(values, return_inverse=True)
    if comm.size == 1:
        return places
    found = [theirs for theirs in comm.all_gather(own) if len(theirs)]
    return np.unique(np.concatenate(found)).searchsorted(own)[places]


def check_offset_width(offsets: np.ndarray, n_scores: int, has_classes: bool) -> None:
    """One offset may serve several targets or quantiles. For several classes it would cancel."""
    if offsets.shape[1] != n_scores and (has_classes or offsets.shape[1] != 1):
        raise ValueError(
            f"offset has {offsets.shape[1]} columns, but the model has {n_scores} scores a row."
        )
