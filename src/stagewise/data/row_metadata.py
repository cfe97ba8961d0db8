"""What else may come with each row: an offset, a group or a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.targets import read_matrix, read_ranks
from stagewise.data.training import TrainingSet


class RowMetadata(NamedTuple):
    """As the user gave them."""

    offset: Any = None
    groups: Any = None
    time: Any = None
    groups_argument: str = "groups"

    def added_to(self, rows: TrainingSet, suffix: str = "") -> TrainingSet:
        if self.groups is not None and self.time is not None:
            raise ValueError("Validation rows are chosen by groups or by time. Pass only one.")
        kept, n_rows = slice(None) if rows.kept is None else rows.kept, rows.given.n_own
        if self.offset is not None:
            rows = replace(rows, offsets=read_matrix(self.offset, n_rows, f"offset{suffix}")[kept])
        for values, argument in (self.groups, self.groups_argument), (self.time, "time"):
            if values is not None:
                ranks = read_ranks(values, n_rows, argument + suffix, argument == "time")[kept]
                groups = np.unique(ranks, return_inverse=True)[1]
                rows = replace(rows, groups=groups, groups_are_times=argument == "time")
        return rows


def check_offset_width(offsets: np.ndarray, n_scores: int, has_classes: bool) -> None:
    """One offset may serve several targets or quantiles. For several classes it would cancel."""
    if offsets.shape[1] != n_scores and (has_classes or offsets.shape[1] != 1):
        raise ValueError(
            f"offset has {offsets.shape[1]} columns, but the model has {n_scores} scores a row."
        )
