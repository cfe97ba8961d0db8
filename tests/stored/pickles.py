"""The pickles that are kept on disk. Run this module with an older version to write its own.

PYTHONPATH=OLD/src:tests python -c "import stored.pickles as p; p.write_missing()"
"""

import json
import pickle

import numpy as np
from sklearn.base import BaseEstimator, clone
from stored.cases import AMOUNT, CHECKED, GRADE, HERE, LABEL, OFFSET, ROWS, TABLE

import stagewise as sw
from stagewise.model.file import FORMAT_VERSION

X = TABLE[["other", "flag", "colour"]].assign(near=AMOUNT + ROWS % 5)


class Steps(BaseEstimator):
    """Predicts the weighted mean in each of four ranges of the last column."""

    def ranges(self, X):
        return np.digitize(X[:, -1], [13, 16, 19])

    def fit(self, X, y, sample_weight=None):
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        totals = np.bincount(self.ranges(X), weights, 4) + 1e-12
        self.means_ = np.bincount(self.ranges(X), weights * y, 4) / totals
        return self

    def predict(self, X):
        return self.means_[self.ranges(X)]


class Majority(BaseEstimator):
    """Takes no weights, so it is fitted to resamples."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.steps_ = [Steps().fit(X, y == label) for label in self.classes_]
        return self

    def predict_proba(self, X):
        return np.column_stack([steps.predict(X) for steps in self.steps_])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def cases():
    small = {"n_estimators": 3, "learning_rate": 0.5, "random_state": 0}
    ada, logit = sw.AdaBoostClassifier, sw.LogitBoostClassifier
    one_row_apart = {"sample_weight": np.where(ROWS == 0, 1e-9, 1.0)}
    return {
        "regressor": (sw.GradientBoostingRegressor(**small), AMOUNT, {}),
        "offset": (sw.GradientBoostingRegressor(**small), AMOUNT, {"offset": OFFSET}),
        "classifier": (sw.GradientBoostingClassifier(**small), LABEL, {}),
        "ranker": (sw.GradientBoostingRanker(**small), GRADE, {"qid": ROWS // 10}),
        "samme": (ada(**small), LABEL, {}),
        "logitboost": (logit(**small), LABEL, {}),
        "r2": (sw.AdaBoostRegressor(**small), AMOUNT, {}),
        "external_binary": (ada(Majority(), **small), GRADE > 0, {}),
        "external_samme": (ada(Majority(), **small), LABEL, {}),
        "external_one_class_drawn": (ada(Majority(), **small), ROWS == 0, one_row_apart),
        "external_real": (ada(Majority(), algorithm="real", **small), LABEL, {}),
        "external_gentle": (ada(Steps(), algorithm="gentle", **small), GRADE > 0, {}),
        "external_logitboost": (logit(Steps(), **small), LABEL, {}),
        "external_r2": (sw.AdaBoostRegressor(Steps(), **small), AMOUNT, {}),
    }


def predictions(name, model):
    options = {"offset": OFFSET[CHECKED]} if name == "offset" else {}
    return getattr(model, "predict_proba", model.predict)(X[CHECKED], **options)


def write_missing():
    folder = HERE / f"format_{FORMAT_VERSION}" / "pickles"
    folder.mkdir(exist_ok=True)
    for name, (template, y, arguments) in cases().items():
        if not (path := folder / f"{name}.pickle").exists():
            model = clone(template).fit(X, y, **arguments)
            path.write_bytes(pickle.dumps(model))
            expected = predictions(name, model).tolist()
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    if not (path := folder / "weak_trees.pickle").exists():
        trees = [clone(model).fit(TABLE, y)[1] for model, y, _ in map(cases().get, ["samme", "r2"])]
        path.write_bytes(pickle.dumps(trees))
        expected = [tree.predict(TABLE[CHECKED]).tolist() for tree in trees]
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
