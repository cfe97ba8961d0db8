"""Models with every kind of node and column, and Shapley values straight from their definition."""

import itertools
import math
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from inference.forests import _goes_left, random_forest

from stagewise import GradientBoostingRegressor
from stagewise.model.derived import NO_COLUMN, Derived
from stagewise.model.forest import LEAF

LEAF_KINDS = {
    "one score": {},
    "a tree per class": {"n_outputs": 3},
    "votes": {"n_outputs": 4, "votes": True},
    "wide": {"n_outputs": 3, "width": 3},
    "wide votes": {"n_outputs": 4, "width": 2, "votes": True},
}


def weighed_forest(rng, counts, weightless=0.0, **options):
    forest = random_forest(rng, counts, **options)
    nodes = forest.nodes
    nodes["weight"] = rng.lognormal(0, 2, len(nodes)) * (rng.random(len(nodes)) >= weightless)
    roots = forest.tree_starts[:-1].repeat(np.diff(forest.tree_starts))
    for at in np.flatnonzero(nodes["feature"] != LEAF)[::-1]:
        nodes["weight"][at] = nodes["weight"][roots[at] + nodes["left"][at] :][:2].sum()
    return forest


def expected_scores(forest, row, known):
    """Splits on features that are not known send the row both ways, by weight."""

    def expect(root, at):
        node = forest.nodes[root + at]
        if node["feature"] == LEAF:
            scores = np.zeros(len(forest.baseline))
            scores[node["output"] :][: forest.values.shape[1]] = forest.values[root + at]
            return scores
        left = node["left"]
        if node["feature"] in known:
            return expect(root, left + (not _goes_left(forest, node, row[node["feature"]])))
        weights = forest.nodes["weight"][root + left :][:2]
        shares = weights / weights.sum() if weights.any() else (0.5, 0.5)
        return shares[0] * expect(root, left) + shares[1] * expect(root, left + 1)

    return forest.baseline + sum(expect(root, 0) for root in forest.tree_starts[:-1])


def slow_shapley(forest, row):
    """Outputs by features, then the base value."""
    n = len(row)
    subsets = [s for size in range(n + 1) for s in itertools.combinations(range(n), size)]
    worth = {frozenset(known): expected_scores(forest, row, known) for known in subsets}
    values = [
        sum(
            (worth[known | {feature}] - worth[known]) / (n * math.comb(n - 1, len(known)))
            for known in worth
            if feature not in known
        )
        for feature in range(n)
    ]
    return np.column_stack([*values, worth[frozenset()]])


def messy_frame(n_rows=400, seed=0):
    """Every kind of column, each with missing values, and a target that depends on them all."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "age": rng.normal(size=n_rows),
            "town": rng.choice(["Oslo", "東京", "Lima", "None", ""], n_rows),
            "floor": pd.Categorical(rng.choice([10, 20, 70], n_rows)),
            "sold": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**8, n_rows), "s"),
            "serial": pd.array(2**60 + rng.integers(0, 20, n_rows), "Int64"),
            "new": rng.random(n_rows) < 0.5,
        }
    )
    target = (
        frame["size"]
        + frame["age"] * frame["town"].isin(["Oslo", "None"])
        + (frame["floor"] == 20)
        + 2.0 * (frame["sold"].dt.day_of_week > 4)
        + (frame["sold"].dt.year > 2021)
        + (frame["serial"] > 2**60 + 9).astype(float)
        + frame["new"]
    )
    for name in frame.columns[:-1]:
        frame.loc[rng.random(n_rows) < 0.08, name] = None
    return frame, target.to_numpy()


def adopting(estimator, **changes):
    """The estimator with parts of its model replaced."""
    estimator.model_ = replace(estimator.model_, **changes)
    return estimator


def deriving_regressor(frame, target):
    """A model of `messy_frame` that splits on derived features of every kind."""
    estimator = GradientBoostingRegressor(n_estimators=1, learning_rate=0.1).fit(frame, target)
    rng = np.random.default_rng(1)
    pairs = [first << 32 | second for first in range(5) for second in (0, 1, 3)]
    derived = Derived(
        calendar=np.array([[4, part] for part in range(4)]),
        projected=np.array([0, 1, 6]),
        standards=np.array([[-2, 1.5, 0.1, 0.9], [-1, 2, -0.2, 1.1], [0, 1, 0.5, 0.5]]),
        directions=np.array([[0.6, -0.8, 0], [0.48, 0.6, 0.64]]),
        grouped=np.array([[2, NO_COLUMN], [2, 3]]),
        key_counts=np.array([4, len(pairs)]),
        keys=np.array([*(np.array([0, 1, 2, 4]) << 32), *pairs]),
        values=rng.normal(size=(4 + len(pairs), 2)).astype(np.float32),
    )
    features = adopting(estimator, derived=derived).encode(frame)
    forest = weighed_forest(rng, estimator.model_.category_counts, n_trees=40)
    for node in forest.nodes:
        if node["feature"] != LEAF:  # rows lie on the thresholds, so one wrong bit shows
            values = features[:, node["feature"]]
            node["threshold"] = rng.choice(values[~np.isnan(values)])
    return adopting(estimator, forest=forest)


def messy_inputs(frame):
    """`messy_frame` as its ONNX graph takes it."""
    return {
        **{name: frame[name].to_numpy(float) for name in ("size", "age", "new")},
        "floor": frame["floor"].astype(float).to_numpy(),
        "town": frame["town"].fillna("(missing)").to_numpy(object),
        "sold_us": frame["sold"].to_numpy("M8[us]").view(np.int64),
        "serial": frame["serial"].to_numpy(np.int64, na_value=-(2**63)),
    }


def run_onnx(graph, inputs, n_threads=1):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def reached(tree, row):
    """The leaf that a row of the user's own values comes to."""
    node = tree[0]
    while "feature" in node:
        value = row[node["feature"]]
        if pd.isna(value):
            goes_left = node["missing_left"]
        elif "categories" in node:
            goes_left = value in node["categories"]
        elif isinstance(bound := node["threshold"], str):
            goes_left = bound == "Infinity" or value <= pd.Timestamp(bound)
        else:
            goes_left = value <= node["threshold"]
        node = tree[node["left"] if goes_left else node["right"]]
    return node


def scores_from(document, frame):
    scores = np.tile(document["baseline"], (len(frame), 1))
    for into, row in zip(scores, frame.to_dict("records"), strict=True):
        for leaf in (reached(tree, row) for tree in document["trees"]):
            into[leaf["output"] :][: len(leaf["value"])] += leaf["value"]
    return scores.squeeze()
