"""Print the test errors of docs/adaboost.md.

    python benchmarks/adaboost_accuracy.py FOLDER [SET ...]

FOLDER has a Parquet file for each set, with the rows in their original order and the label in the
column `target`.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.ensemble
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from stagewise import AdaBoostClassifier, LogitBoostClassifier

ROUNDS = 200
SETS = ["letter", "vowel", "sonar", "glass", "breast_cancer", "spambase"]
STANDARD_TRAINING_ROWS = {"letter": 16_000, "vowel": 528}


def scikit_learn(max_leaf_nodes, **others):
    tree = DecisionTreeClassifier(max_leaf_nodes=max_leaf_nodes)
    return sklearn.ensemble.AdaBoostClassifier(tree, **others)


MODELS = {
    "Discrete": AdaBoostClassifier,
    "Real": partial(AdaBoostClassifier, algorithm="real"),
    "Gentle": partial(AdaBoostClassifier, algorithm="gentle"),
    "LogitBoost": LogitBoostClassifier,
    "scikit-learn": scikit_learn,
}


def splits(name, y):
    if name in STANDARD_TRAINING_ROWS:
        return [np.split(np.arange(len(y)), [STANDARD_TRAINING_ROWS[name]])]
    return RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0).split(y, y)


def mean_error(model, name, X, y):
    if isinstance(model, sklearn.ensemble.AdaBoostClassifier):
        X = X.fillna(X.median())  # it takes no missing values
    accuracies = [
        model.fit(X.iloc[train], y[train]).score(X.iloc[test], y[test])
        for train, test in splits(name, y)
    ]
    return 1 - np.mean(accuracies)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    arguments = parser.parse_args()
    print("| Set | Leaves |", " | ".join(MODELS), "|\n|---|" + "--:|" * (len(MODELS) + 1))
    for name in arguments.sets:
        X = pd.read_parquet(arguments.folder / f"{name}.parquet")
        y = X.pop("target").to_numpy()
        for leaves in (2, 8):
            settings = {"n_estimators": ROUNDS, "max_leaf_nodes": leaves, "random_state": 0}
            errors = [mean_error(make(**settings), name, X, y) for make in MODELS.values()]
            print(f"| `{name}` | {leaves} |", *(f"{100 * e:.1f} |" for e in errors), flush=True)


if __name__ == "__main__":
    main()
