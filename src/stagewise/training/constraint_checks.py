"""Whether the model that a warm start continues already obeys the constraints of the new fit.

The trees themselves are checked, since new rounds cannot undo what old ones do.
"""

import functools
from collections.abc import Iterator

import numpy as np

from stagewise.features.constraints import Constraints
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, Forest


def check_constraints_hold(model: Model, constraints: Constraints) -> None:
    if not model.n_rounds:
        return
    for parameter, verb, columns in (
        ("monotonic_cst", "are not constrained that way in", _not_monotone(model, constraints)),
        ("interaction_cst", "already combine", _wrongly_combined(model, constraints)),
    ):
        if columns:
            names = ", ".join(repr(model.schema.column(at).name) for at in sorted(columns))
            raise ValueError(
                f"With warm_start, {parameter} would not hold: the rounds so far {verb} {names}. "
                "Fit with warm_start=False."
            )


def _not_monotone(model: Model, constraints: Constraints) -> set[int]:
    """Under a split on a constrained column, no leaf on one side may pass one on the other."""
    if not constraints.monotonic:
        return set()
    forest, nodes = model.forest, model.forest.nodes
    directions = np.zeros(len(model.category_counts), np.int64)
    directions[: len(constraints.monotonic)] = constraints.monotonic
    # Derived features are never constrained, so none may draw on a column that is.
    broken = {at for sources in model.derived.sources() for at in sources if directions[at]}
    lowest, highest = forest.values.copy(), forest.values.copy()
    for splits, left in reversed(list(_levels(forest))):
        lowest[splits] = np.minimum(lowest[left], lowest[left + 1])
        highest[splits] = np.maximum(highest[left], highest[left + 1])
        features = nodes["feature"][splits]
        falls = directions[features] < 0
        is_ordered = (highest[left + falls] <= lowest[left + ~falls]).all(axis=1)
        is_ordered |= nodes["threshold"][splits] == np.inf  # it parts only the missing values
        is_ordered &= nodes["set_size"][splits] == 0
        broken.update(features[(directions[features] != 0) & ~is_ordered].tolist())
    return broken


def _wrongly_combined(model: Model, constraints: Constraints) -> frozenset[int]:
    """The columns of some branch or derived feature that the constraints do not allow."""
    groups, limit = constraints.interactions, constraints.max_features_per_path
    if not (groups or limit):
        return frozenset()
    derived = list(map(frozenset, model.derived.sources()))
    sources = [*(frozenset([at]) for at in range(model.schema.n_features)), *derived]

    @functools.cache
    def is_allowed(columns: frozenset[int]) -> bool:
        return len(columns) <= limit if limit else any(columns <= group for group in groups)

    # New trees would count a derived feature as one column.
    refused = (c for c in derived if not constraints.may_combine(c))
    branches = (c for c in _branches(model.forest, sources) if not is_allowed(c))
    return next(branches, None) or next(refused, frozenset())


def _branches(forest: Forest, sources: list[frozenset[int]]) -> Iterator[frozenset[int]]:
    """For each split, the columns that it and those above it read."""
    above: dict[int, frozenset[int]] = {}
    for splits, lefts in _levels(forest):
        below, features = {}, forest.nodes["feature"][splits]
        for split, left, feature in np.column_stack([splits, lefts, features]).tolist():
            below[left] = below[left + 1] = above.get(split, frozenset()) | sources[feature]
            yield below[left]
        above = below


def _levels(forest: Forest) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The splits of all the trees and their left children, depth by depth."""
    nodes, reached = forest.nodes, forest.tree_starts[:-1]
    lefts = nodes["left"] + reached.repeat(np.diff(forest.tree_starts))
    while len(splits := reached[nodes["feature"][reached] != LEAF]):
        yield splits, lefts[splits]
        reached = np.concatenate([lefts[splits], lefts[splits] + 1])
