"""Random forests and tables, and the slow, obvious way to run one over the other."""

import math

import numpy as np

from stagewise.model.forest import LEAF, NODE, Forest

AWKWARD = [-np.inf, -1e300, -1.0, -0.0, 0.0, 5e-324, 0.1, float(np.float32(0.1)), 1e300, np.inf]


def random_forest(
    rng,
    category_counts,
    n_trees=12,
    n_leaves=20,
    n_outputs=1,
    width=1,
    votes=False,
    trees_per_round=1,
    chain=False,
):
    """Trees of up to `n_leaves`; the first has just that many, and the second only one."""
    sizes = [n_leaves, 1, *rng.integers(1, n_leaves + 1, n_trees)][:n_trees]
    trees, sets = [], []
    for number, size in enumerate(sizes):
        nodes = np.zeros(2 * size - 1, NODE)
        nodes["feature"], nodes["missing_left"] = LEAF, rng.integers(0, 2, len(nodes))
        n_places = n_outputs - width + 1
        nodes["output"] = rng.integers(0, n_places, len(nodes)) if votes else number % n_places
        leaves = [0]
        for left in range(1, len(nodes), 2):
            node = nodes[leaves.pop(-1 if chain else rng.integers(len(leaves)))]
            leaves += [left, left + 1]
            node["left"], node["feature"] = left, rng.integers(len(category_counts))
            if n_codes := category_counts[node["feature"]]:
                node["set_start"], node["set_size"] = len(sets), rng.integers(1, n_codes + 1)
                sets += rng.integers(0, 256, (node["set_size"] + 7) // 8).tolist()
            elif chain:
                node["threshold"] = rng.normal() - 2.5
            else:
                node["threshold"] = rng.choice(AWKWARD) if rng.random() < 0.1 else rng.normal()
        trees.append(nodes)
    nodes = np.concatenate([np.zeros(0, NODE), *trees])
    values = rng.normal(size=(len(nodes), width)) * 10.0 ** rng.integers(-3, 1, (len(nodes), 1))
    values[nodes["feature"] != LEAF] = 0
    starts = np.cumsum([0, *map(len, trees)])
    baseline = rng.normal(size=n_outputs)
    return Forest(nodes, values, starts, np.array(sets, np.uint8), baseline, trees_per_round)


def random_rows(rng, forest, category_counts, n_rows):
    """Cells on thresholds and just past them, infinities, NaN, and codes out of range."""
    X = rng.normal(size=(n_rows, len(category_counts)))
    for feature, n_codes in enumerate(category_counts):
        if n_codes:
            X[:, feature] = rng.integers(-2, n_codes + 2, n_rows)
        edges = forest.nodes["threshold"][forest.nodes["feature"] == feature]
        specials = [[np.nan], AWKWARD, [0, *edges], [0, *np.nextafter(edges, np.inf)]]
        for special in specials:
            chosen = rng.random(n_rows) < 0.06
            X[chosen, feature] = rng.choice(special, chosen.sum())
    return X


def slow_leaves(forest, X):
    nodes = [dict(zip(NODE.names, node, strict=True)) for node in forest.nodes.tolist()]
    leaves = np.zeros((len(X), forest.n_trees), np.int32)
    for row, cells in enumerate(X.astype(np.float64).tolist()):
        for tree, root in enumerate(forest.tree_starts[:-1].tolist()):
            at = 0
            while (node := nodes[root + at])["feature"] != LEAF:
                at = node["left"] + (not _goes_left(forest, node, cells[node["feature"]]))
            leaves[row, tree] = at
    return leaves


def _goes_left(forest, node, value):
    if math.isnan(value) or (node["set_size"] and not 0 <= value < node["set_size"]):
        return node["missing_left"]
    if node["set_size"]:
        word, bit = divmod(int(value), 8)
        return forest.category_sets[node["set_start"] + word] >> bit & 1
    return value <= node["threshold"]


def slow_stages(forest, leaves):
    """The scores before any tree, then after each."""
    stages = [np.tile(forest.baseline, (len(leaves), 1))]
    for reached in (leaves + forest.tree_starts[:-1]).T:
        scores = stages[-1].copy()
        for column, values in enumerate(forest.values[reached].T):
            scores[np.arange(len(leaves)), forest.nodes["output"][reached] + column] += values
        stages.append(scores)
    return stages


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
