"""`stagewise warmup`: small fits and predictions that between them reach every kernel."""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.dummy import DummyRegressor

from stagewise.cli.algorithms import ESTIMATORS, LOSSES, Algorithm, Recipe, Task
from stagewise.cli.printing import say

N_ROWS = 1000  # enough for more bins and more leaves than a byte can number
SAMPLED_ROWS = 300_000  # so many that the bins come from a sample
HUGE_TREE = 20_000  # leaves; trees this large are predicted in another way

# Kernels are specialised for the width of a bin's number and of a leaf's.
TREE_SIZES: list[dict[str, Any]] = [
    {},
    {"max_bins": N_ROWS, "max_leaf_nodes": 200, "max_depth": 30, "min_samples_leaf": 1},
    {"max_leaf_nodes": N_ROWS, "max_depth": 30, "min_samples_leaf": 1},
]
GRADIENT_SETTINGS: list[dict[str, Any]] = [
    {"method": "gradient", "leaf_fit": "newton"},
    {"method": "newton", "leaf_fit": "exact", "subsample": 0.5, "max_features": 0.5},
]


def compile_kernels() -> None:
    started = time.perf_counter()
    random = np.random.default_rng(0)
    numbers = random.normal(size=(N_ROWS, 3))
    signal = numbers.sum(axis=1) + random.normal(size=N_ROWS)
    targets = {
        Task.REGRESSION: [signal],
        Task.CLASSIFICATION: [signal > 0, np.digitize(signal, [-1, 1])],
    }
    for recipe, X in _cases(_tables(numbers, random)):
        two_classes_only = recipe.parameters.get("loss") == "exponential"
        required = recipe.required_task(None)
        for task in required[:1] if required else Task:
            for y in targets[task][: 1 if two_classes_only else None]:
                _exercise(recipe.estimator(task).set_params(n_estimators=2, random_state=0), X, y)
    huge = {"n_estimators": 1, "max_leaf_nodes": HUGE_TREE, "max_bins": 4096, "min_samples_leaf": 1}
    X = random.normal(size=(HUGE_TREE, 3))
    _exercise(Recipe(Algorithm.GRADIENT, huge).estimator(Task.REGRESSION), X, X.sum(axis=1))
    flags = np.arange(SAMPLED_ROWS)[:, None] % 2
    Recipe(Algorithm.GRADIENT, {"n_estimators": 1}).estimator(Task.REGRESSION).fit(
        flags, flags[:, 0]
    )
    # An automatic fit has kernels of its own: vector leaves, and derived features.
    X = pa.table({"a": numbers[:, 0], "b": numbers[:, 1], "c": (20 * signal).round().astype(str)})
    for task, (*_, y) in targets.items():
        derived = {"derived_features": ["components", "category_statistics"]}
        _exercise(Recipe(Algorithm.GRADIENT, derived).estimator(task), X, y)
    say(f"The kernels are compiled ({time.perf_counter() - started:.1f} s).")


def _tables(numbers: np.ndarray, random: np.random.Generator) -> list[Any]:
    first, second, third = numbers.T
    mixed = {
        "gaps": np.where(first > 1, np.nan, first),
        "whole": np.rint(second).astype(np.int64),
        "category": np.rint(third).astype(str),
    }
    rare = random.normal(size=(N_ROWS, 20)) * (random.random((N_ROWS, 20)) < 0.02)
    sparse = scipy.sparse.csr_array(np.hstack([numbers, rare]))
    return [numbers, numbers.astype(np.float32), pa.table(mixed), sparse]


def _cases(tables: list[Any]) -> Iterator[tuple[Recipe, Any]]:
    for algorithm, size, X in product(ESTIMATORS, TREE_SIZES, tables):
        yield Recipe(algorithm, size), X
    for algorithm in ESTIMATORS:
        yield Recipe(algorithm, {"early_stopping": True}), tables[0]
    yield Recipe(Algorithm.R2, {"estimator": DummyRegressor()}), tables[0]
    for algorithm, losses in LOSSES.items():
        variants = [{}, *GRADIENT_SETTINGS] if algorithm is Algorithm.GRADIENT else [{}]
        for loss, settings in product(losses, variants):
            yield Recipe(algorithm, {"loss": loss, **settings}), tables[0]


def _exercise(model: Any, X: Any, y: np.ndarray) -> None:
    model.fit(X, y, sample_weight=np.linspace(1, 2, len(y)))
    model.fit(X, y)
    list(model.staged_predict(X))
    for rows in (X, X[:1]):
        model.predict(rows)
        if hasattr(model, "predict_proba"):
            model.predict_proba(rows)
