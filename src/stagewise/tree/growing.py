"""The settings of a tree, and its nodes while it grows."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from stagewise.runtime.structs import Struct

BATCH = 64  # the most nodes that are split in one go

GROWING_NODE = np.dtype(
    [
        ("gain", "f8"),  # of its best split; 0 if it has none or was not searched
        ("key", "i8"),  # seeds its random draws
        ("parent", "i4"),
        ("feature", "i4"),
        ("last_left_bin", "i4"),
        ("missing_left", "i4"),  # 1 or 0
        ("left", "i4"),  # 0 until it is expanded; the right child comes next
        ("is_split", "i4"),  # whether that expansion was accepted into the tree
        ("levels_left", "i4"),  # how much deeper the tree may go from here
        ("count", "i4"),  # of rows in the bag
        ("side_counts", "i4", 2),  # on the left and the right of its best split
        ("histogram", "i4"),  # its place in the back end's histogram cache, if it has one
    ]
)


class GrowingTree(Struct):
    """The queue numbers nodes and fills `batch`; the back end counts rows and finds splits."""

    nodes: np.ndarray  # GROWING_NODE
    category_sets: np.ndarray  # a row of bits for each node
    batch: np.ndarray  # the nodes being expanded; empty while the root is the only node
    n_nodes: int = 0
    batch_size: int = 0


class Criterion(Enum):
    """What a split is chosen for. Each row brings a pair of statistics."""

    NEWTON = "second-order gain, from (negative gradient, hessian)"
    LEAST_SQUARES = "the same, where every hessian is 1"
    GINI = "Gini impurity, from (class, weight)"
    ERROR = "the weight of the misclassified rows, from (class, weight)"

    @property
    def counts_classes(self) -> bool:
        return self in (Criterion.GINI, Criterion.ERROR)


@dataclass(frozen=True)
class TreeSettings:
    criterion: Criterion = Criterion.NEWTON
    n_classes: int = 0  # for the criteria that count classes
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 1
    l2_regularization: float = 0.0
    max_features: float = 1.0  # the fraction of the features that each node may choose from
    rows_per_threshold: float | None = None  # a node tries random thresholds, one for so many rows
    gradient_sample: float = 1.0  # the fraction of the rows, drawn by gradient, that choose splits
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    min_weight_fraction_leaf: float = 0.0
    monotonic: tuple[int, ...] = ()  # -1, 0 or +1 for each feature; missing entries are 0
    interactions: tuple[tuple[int, ...], ...] = ()  # a path may use the features of one group only
    max_features_per_path: int | None = None  # different ones; 2 allows only pairwise interactions

    @property
    def restricts_features(self) -> bool:
        return self.max_features < 1 or bool(self.interactions or self.max_features_per_path)

    def directions(self, n_features: int) -> np.ndarray:
        directions = np.zeros(n_features, np.int8)
        directions[: len(self.monotonic)] = self.monotonic
        return directions
