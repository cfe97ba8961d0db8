"""`stagewise warmup`: small fits and predictions that between them reach every kernel."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from stagewise.cli.algorithms import ESTIMATORS, LOSSES, Algorithm, Recipe, Task
from stagewise.cli.printing import say

N_ROWS = 600  # enough distinct values to need bins wider than a byte

# Settings of gradient boosting that have kernels of their own.
SETTINGS: list[dict[str, Any]] = [
    {"n_estimators": "auto"},
    {"early_stopping": True},
    {"subsample": 0.5, "max_features": 0.5},
    {"max_bins": N_ROWS},
    {"max_leaf_nodes": 300, "max_depth": 20, "min_samples_leaf": 1},
]


def compile_kernels() -> None:
    started = time.perf_counter()
    numbers = np.random.default_rng(0).normal(size=(N_ROWS, 3))
    signal = numbers.sum(axis=1)
    targets = {
        Task.REGRESSION: [signal],
        Task.CLASSIFICATION: [signal > 0, np.digitize(signal, [-1, 1])],
    }
    tables = _tables(numbers)
    for recipe in _recipes():
        required = recipe.required_task(None)
        for task in required[:1] if required else Task:
            for y in targets[task]:
                for X in tables:
                    _exercise(recipe.estimator(task), X, y)
    say(f"The kernels are compiled ({time.perf_counter() - started:.1f} s).")


def _recipes() -> Iterator[Recipe]:
    common = {"n_estimators": 2, "random_state": 0}
    for algorithm in ESTIMATORS:
        for loss in LOSSES.get(algorithm, [None]):
            yield Recipe(algorithm, {**common, "loss": loss})
    for settings in SETTINGS:
        yield Recipe(Algorithm.GRADIENT, {**common, **settings})


def _tables(numbers: np.ndarray) -> list[Any]:
    first, second, third = numbers.T
    mixed = {
        "gaps": np.where(first > 1, np.nan, first),
        "whole": np.rint(second).astype(np.int64),
        "category": np.rint(third).astype(str),
    }
    sparse = scipy.sparse.csr_array(numbers.clip(0))
    return [numbers, numbers.astype(np.float32), pa.table(mixed), sparse]


def _exercise(model: Any, X: Any, y: np.ndarray) -> None:
    model.fit(X, y, sample_weight=np.linspace(1, 2, len(y)))
    model.fit(X, y)
    list(model.staged_predict(X))
    for rows in (X, X[:1]):
        model.predict(rows)
        if hasattr(model, "predict_proba"):
            model.predict_proba(rows)
