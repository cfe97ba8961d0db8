"""The features on the way to each leaf, which do not depend on the rows to be explained.

An *edge* leads from a split to a child, and has the child's number, counted from the tree's root.
Where a path splits on one feature several times, the lowest such edge stands for them all.
"""

import numpy as np

from stagewise.explain.masks import CompactForest
from stagewise.model.forest import LEAF
from stagewise.runtime.compiling import kernel
from stagewise.runtime.structs import Struct

_EDGE = np.dtype(
    [
        ("fraction", "f8"),  # of the weight, that this edge and those it stands for let through
        ("feature", "u4"),
        ("previous", "u4"),  # the nearest edge above on the same feature, or the root
    ]
)


class Paths(Struct):
    edges: np.ndarray  # by node
    starts: np.ndarray  # by node, then the length of `listed`
    listed: np.ndarray  # for each leaf, from the bottom up: an edge for each feature


def leaf_paths(trees: CompactForest) -> tuple[Paths, np.ndarray]:
    """The paths, and each node's fraction of its root's weight."""
    parents, fractions, reached, depths = _describe_nodes(trees)
    room = depths[trees.nodes["feature"] == LEAF].clip(max=len(trees.features)).sum()
    paths = Paths(
        edges=np.zeros(len(parents), _EDGE),
        starts=np.zeros(len(parents) + 1, np.int64),
        listed=np.empty(room, np.uint32),
    )
    _list_edges(trees, parents, fractions, np.full(len(trees.features), -1), paths)
    return paths, reached


def _describe_nodes(trees: CompactForest) -> tuple[np.ndarray, ...]:
    """Each node's parent, its fraction of the parent's weight and of the root's, and its depth."""
    nodes, level = trees.nodes, trees.starts[:-1]
    roots = level.repeat(np.diff(trees.starts))
    parents, depths = np.zeros((2, len(nodes)), np.int64)
    fractions, reached = np.ones((2, len(nodes)))
    while len(splits := level[nodes["feature"][level] != LEAF]):
        lefts = roots[splits] + nodes["left"][splits]
        children = np.stack([lefts, lefts + 1])
        weights = nodes["weight"][children]
        total = weights.sum(axis=0)
        parents[children], depths[children] = splits, depths[splits] + 1
        fractions[children] = np.divide(weights, total, np.full_like(weights, 0.5), where=total > 0)
        reached[children] = reached[splits] * fractions[children]
        level = children.ravel()
    return parents, fractions, reached, depths


@kernel
def _list_edges(
    trees: CompactForest,
    parents: np.ndarray,
    fractions: np.ndarray,
    listed_for: np.ndarray,
    paths: Paths,
) -> None:
    """`listed_for` notes the last leaf that each feature was listed for."""
    nodes, edges, n_listed = trees.nodes, paths.edges, 0
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        paths.starts[root + 1] = n_listed
        for number in range(root + 1, trees.starts[tree + 1]):
            edge, is_leaf = edges[number], nodes[number]["feature"] == LEAF
            edge["feature"], edge["fraction"], at = nodes[parents[number]]["feature"], 1.0, number
            while at != root:
                feature = nodes[parents[at]]["feature"]
                if feature == edge["feature"]:
                    edge["fraction"] *= fractions[at]
                    if at != number and not edge["previous"]:
                        edge["previous"] = at - root
                if is_leaf and listed_for[feature] != number:
                    listed_for[feature], paths.listed[n_listed] = number, at - root
                    n_listed += 1
                at = parents[at]
            paths.starts[number + 1] = n_listed
