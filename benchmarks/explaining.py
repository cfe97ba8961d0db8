"""TreeSHAP beside LightGBM, XGBoost and shap on the very same trees, and the suspect rows found.

    python benchmarks/explaining.py [ROW ...]
    python benchmarks/explaining.py --suspects FOLDER

A Stagewise model is written out in each peer's own format, and each peer's values are checked
against ours before it is timed. The lead is the fastest peer's time divided by Stagewise's.
FOLDER has a Parquet file for each set, with the label in the column `target`.
"""

import json
from functools import partial
from pathlib import Path

import harness
import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor

N_COLUMNS = 30
# Rounds, leaves, greatest depth, and the rows to explain.
SHAPES = {
    "stumps": (300, 2, 1, 20_000),
    "depth_3": (200, 8, 3, 5_000),
    "depth_6": (100, 64, 6, 1_000),
    "leaves_31": (100, 31, None, 1_000),
    "leaves_1000": (10, 1000, None, 200),
    "one_row": (100, 64, 6, 1),
}
SETS = ["breast_cancer", "spambase", "phoneme", "adult", "bank_marketing", "vowel", "letter"]
FLIPPED = 0.05


def lightgbm_tree(nodes):
    is_leaf = nodes["left"].to_numpy() < 0
    numbers = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    splits, leaves = nodes[~is_leaf], nodes[is_leaf]
    fields = {
        "num_leaves": [len(leaves)],
        "num_cat": [0],
        "split_feature": splits["column"],
        "threshold": splits["threshold"],
        "decision_type": [0] * len(splits),
        "left_child": numbers[splits["left"]],
        "right_child": numbers[splits["right"]],
        "leaf_value": leaves["value"],
        "leaf_count": leaves["weight"].round().astype(int),
        "internal_count": splits["weight"].round().astype(int),
    }
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())


def lightgbm_explainer(trees):
    names = " ".join(f"x{at}" for at in range(N_COLUMNS))
    text = (
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
        f"max_feature_idx={N_COLUMNS - 1}\nobjective=regression\nfeature_names={names}\n"
        f"feature_infos={' '.join(['none'] * N_COLUMNS)}\n\n"
    )
    text += "".join(f"Tree={at}\n{lightgbm_tree(nodes)}\n\n" for at, nodes in enumerate(trees))
    return partial(lightgbm.Booster(model_str=text + "end of trees\n").predict, pred_contrib=True)


def xgboost_tree(template, number, nodes):
    left, zeros = nodes["left"].to_numpy(), [0] * len(nodes)
    parents = np.full(len(nodes), 2**31 - 1)
    parents[left[left > 0]] = parents[left[left > 0] + 1] = np.flatnonzero(left > 0)
    # It asks whether a float32 is below the threshold, and we whether it is at most.
    bounds = nodes["threshold"].to_numpy(np.float32)
    bounds = np.where(bounds > nodes["threshold"], bounds, np.nextafter(bounds, np.inf))
    return template | {
        "id": number,
        "tree_param": template["tree_param"] | {"num_nodes": str(len(nodes))},
        "left_children": left.tolist(),
        "right_children": nodes["right"].tolist(),
        "parents": parents.tolist(),
        "split_indices": nodes["column"].tolist(),
        "split_conditions": np.where(left < 0, nodes["value"], bounds).tolist(),
        "sum_hessian": nodes["weight"].tolist(),
        **dict.fromkeys(["default_left", "split_type"], zeros),
        **dict.fromkeys(["base_weights", "loss_changes"], [0.0] * len(nodes)),
    }


def xgboost_explainer(trees):
    blank = xgboost.DMatrix(np.zeros((2, N_COLUMNS)), [0, 0])
    document = json.loads(xgboost.train({}, blank, len(trees)).save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    model["trees"] = [xgboost_tree(model["trees"][0], *entry) for entry in enumerate(trees)]
    booster = xgboost.Booster(model_file=bytearray(json.dumps(document), "ascii"))
    return lambda X: booster.predict(xgboost.DMatrix(X), pred_contribs=True)


def time_contributions(name, options):
    rounds, leaves, depth, n_rows = SHAPES[name]
    rng = np.random.default_rng(options.seed)
    X = rng.normal(size=(30_000, N_COLUMNS)).astype(np.float32)
    y = np.sin(X @ rng.normal(size=(N_COLUMNS, 8)) / 4).sum(axis=1) + X[:, 0] * X[:, 1]
    model = GradientBoostingRegressor(
        n_estimators=rounds, learning_rate=0.1, max_leaf_nodes=leaves, max_depth=depth
    )
    nodes = pd.DataFrame(model.fit(X, y).trees_to_frame())
    nodes["column"] = nodes["feature"].fillna("x0").str[1:].astype(int)
    trees = [tree for _, tree in nodes.groupby("tree")]
    explainers = [
        model.predict_contributions,
        lightgbm_explainer(trees),
        xgboost_explainer(trees),
        partial(shap.TreeExplainer(model.to_shap()).shap_values, check_additivity=False),
    ]
    rows, times = X[: max(1, round(n_rows * options.scale))], []
    expected = model.predict_contributions(rows[:20])[:, :N_COLUMNS]
    for explain in explainers:
        np.testing.assert_allclose(explain(rows[:20])[:, :N_COLUMNS], expected, atol=1e-4)
        times.append(harness.seconds(partial(explain, rows), options.repeats))
    lead = harness.ratio(min(times[1:]), times[0])
    harness.print_row(name, f"{len(rows):,}", *map(harness.duration, times), lead)


def find_suspects(path, seed):
    frame, rng = pd.read_parquet(path), np.random.default_rng(seed)
    labels, classes = pd.factorize(frame.pop("target"), sort=True)
    flipped = rng.choice(len(labels), round(FLIPPED * len(labels)), replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, len(classes), len(flipped))) % len(classes)
    order = (
        GradientBoostingClassifier(random_state=seed).fit(frame, labels).suspect_rows(frame, labels)
    )
    tops = [order[: round(fraction * len(labels))] for fraction in (0.01, FLIPPED)]
    precisions = [f"{np.isin(top, flipped).mean():.0%}" for top in tops]
    harness.print_row(path.stem, f"{len(labels):,}", len(classes), *precisions)


def main():
    parser = harness.argument_parser(__doc__, SHAPES)
    parser.add_argument("--suspects", type=Path, metavar="FOLDER", help="measure precision instead")
    options = parser.parse_args()
    if options.suspects:
        harness.print_header(["Set"], ["Rows", "Classes", "First 1%", "First 5%"])
        for name in SETS:
            find_suspects(options.suspects / f"{name}.parquet", options.seed)
        return
    harness.print_header(["Trees"], ["Rows", "Stagewise", "LightGBM", "XGBoost", "shap", "Lead"])
    for name in options.rows:
        time_contributions(name, options)


if __name__ == "__main__":
    main()
