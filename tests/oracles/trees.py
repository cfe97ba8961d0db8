"""Best-first trees by trying every split. `sums` has a row of statistics for each row of `X`."""

import itertools
from dataclasses import dataclass

import numpy as np


def second_order(l2=0.0):
    """The score of a leaf, from its gradient and hessian sums."""
    return lambda sums: sums[..., 0] ** 2 / (sums[..., 1] + l2)


def gini(sums):
    return (sums**2).sum(axis=-1) / sums.sum(axis=-1)


def weight_right(sums):
    return sums.max(axis=-1)


@dataclass
class Rules:
    score: object
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 1
    categories: tuple = ()


def column_split(column, sums, rules, is_category=False):
    """The best gain in one column, and the rows that go left for it."""
    values, position = np.unique(column, return_inverse=True)  # NaN, if any, is the last value
    by_value = np.column_stack([np.bincount(position, part) for part in sums.T])
    if is_category:
        choices = np.array(list(itertools.product([False, True], repeat=len(values))))
    else:
        choices = np.tri(len(values), dtype=bool)
        choices = np.vstack([choices, choices | np.isnan(values)])
    n_left = choices @ np.bincount(position)
    choices = choices[np.minimum(n_left, len(column) - n_left) >= rules.min_samples_leaf]
    if not len(choices):
        return 0.0, None
    gains = rules.score(choices @ by_value) + rules.score(~choices @ by_value)
    return gains.max() - rules.score(sums.sum(axis=0)), choices[gains.argmax()][position]


def best_split(X, sums, rows, depth, rules):
    if depth == rules.max_depth or len(rows) < 2:
        return 0.0, None
    splits = [
        column_split(X[rows, feature], sums[rows], rules, feature in rules.categories)
        for feature in range(X.shape[1])
    ]
    return max(splits, key=lambda split: split[0])


def grow(X, sums, rules):
    """The rows of each leaf."""

    def leaf(rows, depth):
        return *best_split(X, sums, rows, depth, rules), rows, depth

    leaves = [leaf(np.arange(len(X)), 0)]
    while len(leaves) != rules.max_leaf_nodes:
        leaves.sort(key=lambda entry: entry[0])
        if leaves[-1][0] <= 1e-12:
            break
        _, left, rows, depth = leaves.pop()
        leaves += [leaf(rows[left], depth + 1), leaf(rows[~left], depth + 1)]
    return [rows for _, _, rows, _ in leaves]


def goes_left(tree, number, X):
    node = tree.nodes[number]
    column = X[:, node["feature"]]
    if node["set_size"]:
        set_bytes = tree.category_sets[node["set_start"] :]
        bits = np.unpackbits(set_bytes, count=node["set_size"], bitorder="little")
        is_missing = ~((column >= 0) & (column < node["set_size"]))
        chosen = bits[np.where(is_missing, 0, column).astype(int)] == 1
    else:
        is_missing, chosen = np.isnan(column), column <= node["threshold"]
    return np.where(is_missing, node["missing_left"] == 1, chosen)


def rows_of_nodes(tree, X):
    """The rows that reach each node of a frozen tree."""
    reached = {0: np.arange(len(X))}
    for number, node in enumerate(tree.nodes):
        if node["feature"] >= 0:
            rows = reached[number]
            left = goes_left(tree, number, X[rows])
            reached[node["left"]], reached[node["left"] + 1] = rows[left], rows[~left]
    return [reached[number] for number in range(len(tree.nodes))]


def assert_best_first(tree, X, sums, rules, tolerance=2e-3):
    """Replay best-first growth, letting `tree` settle what is a tie within the tolerance."""
    nodes, rows = tree.nodes, rows_of_nodes(tree, X)
    score = [rules.score(sums[reached].sum(axis=0)) for reached in rows]
    depths, waiting = {0: 0}, {0: best_split(X, sums, rows[0], 0, rules)[0]}
    close = {"rtol": tolerance, "atol": 1e-5 * max(waiting[0], 1e-9)}
    while split := [number for number in waiting if nodes["feature"][number] >= 0]:
        number = max(split, key=waiting.get)
        left = nodes["left"][number]
        gain = score[left] + score[left + 1] - score[number]
        np.testing.assert_allclose(gain, max(waiting.values()), **close, err_msg=f"node {number}")
        np.testing.assert_allclose(nodes["gain"][number], gain, 5 * tolerance, close["atol"])
        assert depths[number] != rules.max_depth
        del waiting[number]
        for child in (left, left + 1):
            assert len(rows[child]) >= rules.min_samples_leaf
            depths[child] = depths[number] + 1
            waiting[child] = best_split(X, sums, rows[child], depths[child], rules)[0]
    assert len(waiting) <= (rules.max_leaf_nodes or len(X))
    if len(waiting) != rules.max_leaf_nodes:
        assert max(waiting.values()) <= close["atol"], "a leaf that could be split was not"
