"""A forest's nodes as columns that compress well, and back, bit for bit.

Splits and leaves use different fields, so each has its own columns. A field that usually follows
from the others is stored as its XOR with that guess. That is zero for the trees that we grow,
and still exact for any others.
"""

from collections.abc import Mapping

import numpy as np

from stagewise.model.forest import LEAF, NODE

Columns = dict[str, np.ndarray]

# The fields as bit patterns, which tell -0.0 from 0.0 and can be XORed.
_FIELDS = {name: np.dtype(f"<u{NODE[name].itemsize}") for name in NODE.names or ()}
_BITS = np.dtype(list(_FIELDS.items()))
_CONDITION = "feature", "threshold"
_GUESSED_LEVELS = 64  # of weights; each level takes a pass


def to_columns(nodes: np.ndarray) -> Columns:
    is_split, bits = nodes["feature"] != LEAF, nodes.view(_BITS)
    shape = _BreadthFirst(is_split)
    splits, leaves = (_fields(bits.take(at)) for at in (shape.splits, shape.leaves))
    del leaves["feature"]
    splits["left"] ^= shape.lefts_in_tree()
    splits["set_start"] ^= _set_starts(splits["set_size"])
    weights = nodes["weight"].copy()
    for level in shape.levels():
        splits["weight"][level] ^= shape.children_weights(weights, level)
    conditions, splits["condition"] = _distinct_conditions(*map(splits.pop, _CONDITION))
    groups = {"condition": conditions, "split": splits, "leaf": leaves}
    return {"is_split": is_split} | {
        f"{group}.{name}": column for group in groups for name, column in groups[group].items()
    }


def from_columns(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Raises LookupError, TypeError or ValueError if the columns do not fit together."""

    def read(name: str, dtype: np.dtype, count: int | None = None) -> np.ndarray:
        column = columns[name]
        if column.dtype != dtype or column.ndim != 1 or count not in (None, len(column)):
            raise ValueError(name)
        return column

    is_split = read("is_split", np.dtype(bool))
    shape, bits = _BreadthFirst(is_split), np.zeros(len(is_split), _BITS)
    n_splits, n_leaves = len(shape.splits), len(shape.leaves)
    condition = read("split.condition", np.dtype("<u4"), n_splits)
    splits, leaves = {}, {}
    for name, dtype in _FIELDS.items():
        if name in _CONDITION:
            splits[name] = read(f"condition.{name}", dtype).take(condition)
        else:
            splits[name] = read(f"split.{name}", dtype, n_splits)
        if name != "feature":
            leaves[name] = read(f"leaf.{name}", dtype, n_leaves)
    splits["left"] = splits["left"] ^ shape.lefts_in_tree()
    splits["set_start"] = splits["set_start"] ^ _set_starts(splits["set_size"])
    weights = np.empty(len(is_split), _FIELDS["weight"])
    weights[shape.splits], weights[shape.leaves] = splits.pop("weight"), leaves.pop("weight")
    for level in reversed(shape.levels()):
        weights[shape.splits[level]] ^= shape.children_weights(weights.view("<f8"), level)

    nodes = bits.view(NODE)
    bits["weight"], nodes["feature"] = weights, LEAF
    for positions, fields in (shape.splits, splits), (shape.leaves, leaves):
        for name, column in fields.items():
            if name == "feature" or column.any():
                bits[name][positions] = column
    return nodes


class _BreadthFirst:
    """The links that the nodes have if each tree is laid out level by level."""

    def __init__(self, is_split: np.ndarray) -> None:
        self.splits, self.leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
        self._is_split, ranks = is_split, np.arange(len(self.splits))
        # A tree ends with the leaf that gives it one more leaf than splits.
        trees = np.maximum.accumulate(np.maximum(self.splits - 2 * ranks, 0))
        self._lefts = 2 * ranks + trees + 1
        self._roots = np.flatnonzero(np.diff(trees, prepend=-1))  # among the splits

    def lefts_in_tree(self) -> np.ndarray:
        counts = np.diff(self._roots, append=len(self.splits))
        return (self._lefts - self.splits[self._roots].repeat(counts)).astype(_FIELDS["left"])

    def levels(self) -> list[np.ndarray]:
        """The splits at each depth, by their positions among the splits."""
        ranks = np.full(len(self._is_split), -1, np.int32)
        ranks[self.splits] = np.arange(len(self.splits))
        levels: list[np.ndarray] = []
        level = self._roots
        while len(level) and len(levels) < _GUESSED_LEVELS:
            levels.append(level := level[self._lefts[level] + 1 < len(ranks)])
            lefts = self._lefts[level]
            children = ranks[np.column_stack([lefts, lefts + 1]).ravel()]
            level = children.compress(children >= 0)
        return levels

    def children_weights(self, weights: np.ndarray, level: np.ndarray) -> np.ndarray:
        lefts = self._lefts[level]
        with np.errstate(all="ignore"):
            return (weights[lefts] + weights[lefts + 1]).view(_FIELDS["weight"])


def _fields(records: np.ndarray) -> Columns:
    return {name: records[name].copy() for name in _FIELDS}


def _set_starts(set_sizes: np.ndarray) -> np.ndarray:
    """Where the sets of categories start if they lie end to end."""
    starts, has_set = np.zeros_like(set_sizes), np.flatnonzero(set_sizes)
    n_bytes = (set_sizes[has_set] + 7) // 8
    starts[has_set] = n_bytes.cumsum(dtype=starts.dtype) - n_bytes
    return starts


def _distinct_conditions(
    features: np.ndarray, thresholds: np.ndarray
) -> tuple[Columns, np.ndarray]:
    """The pairs of a feature and a threshold that occur, and each split's position among them."""
    distinct, ranks = np.unique(thresholds, return_inverse=True)
    keys = features.astype(np.uint64) << 32 | ranks.astype(np.uint64)
    keys, positions = np.unique(keys, return_inverse=True)
    pairs = (keys >> 32).astype(features.dtype), distinct[keys & 0xFFFFFFFF]
    return dict(zip(_CONDITION, pairs, strict=True)), positions.astype("<u4")
