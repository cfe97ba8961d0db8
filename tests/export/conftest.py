import numpy as np
import pytest
from inference.forests import random_rows, slow_leaves, slow_stages
from oracles.explaining import LEAF_KINDS, messy_frame, weighed_forest

from stagewise import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    LogitBoostClassifier,
)
from stagewise.model.fitted import Model
from stagewise.model.schema import Column, Schema

_CLASSIFIERS = {
    "gradient": lambda: GradientBoostingClassifier(n_estimators=4, learning_rate=0.1, max_depth=3),
    "logit": lambda: LogitBoostClassifier(n_estimators=4),
    "discrete": lambda: AdaBoostClassifier(n_estimators=6, max_depth=3),
    "real": lambda: AdaBoostClassifier(n_estimators=4, max_depth=2, algorithm="real"),
    "gentle": lambda: AdaBoostClassifier(n_estimators=4, max_depth=2, algorithm="gentle"),
}


@pytest.fixture(
    scope="session", params=[(name, n) for name in _CLASSIFIERS for n in (2, 3)], ids=str
)
def classifier(request):
    """One fitted on `messy_frame`."""
    name, n_classes = request.param
    frame, target = messy_frame()
    labels = np.array(["low", "mid", "高"])[(target / 2).astype(int).clip(0, n_classes - 1)]
    return _CLASSIFIERS[name]().fit(frame, labels)


@pytest.fixture(params=LEAF_KINDS)
def random_model(request):
    """A model of random trees, a matrix of awkward rows as its trees see them, and their scores."""

    def make(counts, **options):
        rng = np.random.default_rng(0)
        forest = weighed_forest(rng, counts, **options, **LEAF_KINDS[request.param])
        described = {
            at: Column(f"x{at}", "category", tuple(range(count)))
            for at, count in enumerate(counts)
            if count
        }
        X = random_rows(rng, forest, counts, 300)
        for at, column in described.items():
            X[~np.isin(X[:, at], column.categories), at] = np.nan
        scores = slow_stages(forest, slow_leaves(forest, X))[-1]
        return Model(Schema(len(counts), None, described), None, 0, forest), X, scores

    return make
