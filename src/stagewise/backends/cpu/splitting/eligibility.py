"""Which features a node may split on: those its path may interact with, then a random subset."""

import numpy as np

from stagewise.formulas.draws import uniform
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.scalars import int64
from stagewise.runtime.structs import Struct
from stagewise.tree.growing import GrowingTree, TreeSettings


class Eligibility(Struct):
    groups: np.ndarray  # group, feature; with none, all features may interact
    path: np.ndarray  # the different features above a node
    max_per_path: int
    fraction: float


def new_eligibility(settings: TreeSettings, n_features: int) -> Eligibility:
    groups = np.zeros((len(settings.interactions), n_features), bool)
    for flags, features in zip(groups, settings.interactions, strict=True):
        flags[list(features)] = True
    return Eligibility(
        groups=groups,
        path=np.empty(n_features, np.int64),
        max_per_path=settings.max_features_per_path or n_features,
        fraction=settings.max_features,
    )


@subroutine
def mark_eligible(
    rules: Eligibility, growing: GrowingTree, number: int, allowed: np.ndarray
) -> None:
    n_features, path = len(allowed), rules.path
    n_above = _trace_path(growing, number, path)
    has_room = n_above < rules.max_per_path  # for a feature that is not yet on the path
    for feature in range(n_features):
        allowed[feature] = has_room and not len(rules.groups)
    for group in range(len(rules.groups)):
        in_group, is_usable = rules.groups[group], has_room
        for position in range(n_above):
            is_usable &= in_group[path[position]]
        if is_usable:
            for feature in range(n_features):
                allowed[feature] |= in_group[feature]
    for position in range(n_above):
        allowed[path[position]] = True
    _sample_features(allowed, rules.fraction, growing.nodes[number].key)


@subroutine
def _trace_path(growing: GrowingTree, number: int, path: np.ndarray) -> int:
    size = 0
    while number:
        number = growing.nodes[number].parent
        feature, position = growing.nodes[number].feature, 0
        while position < size and path[position] != feature:
            position += 1
        path[position], size = feature, max(size, position + 1)
    return size


@subroutine
def _sample_features(allowed: np.ndarray, fraction: float, key: int) -> None:
    """Selection sampling, which keeps an exact number: the fraction, rounded up."""
    remaining = 0
    for feature in range(len(allowed)):
        remaining += allowed[feature]
    wanted = max(1, int64(fraction * remaining + (1 - 1e-9)))
    for feature in range(len(allowed)):
        if allowed[feature]:
            allowed[feature] = uniform(key, feature + 2) * remaining < wanted
            wanted, remaining = wanted - allowed[feature], remaining - 1
