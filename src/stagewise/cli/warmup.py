"""`stagewise warmup`: small fits and predictions that between them reach every kernel."""

import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from queue import SimpleQueue
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.dummy import DummyRegressor
from sklearn.utils.validation import has_fit_parameter

from stagewise import AdaBoostRegressor
from stagewise.cli.algorithms import ESTIMATORS, LOSSES, AlgorithmName, EstimatorSpec, Task
from stagewise.cli.printing import echo
from stagewise.data.batches import Batches
from stagewise.estimators.tasks import is_survival
from stagewise.model.survival import DISTRIBUTIONS
from stagewise.runtime.cache import require_host_code
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import thread_pool

N_ROWS = 1000  # enough for more bins and more leaves than a byte can number
SAMPLED_ROWS = 300_000  # so many that the bins come from a sample
QUERIES = np.arange(N_ROWS) % 50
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
CONSTRAINTS: list[dict[str, Any]] = [
    {"monotonic_cst": [1, 0, -1], "interaction_cst": [[0, 1]], "l1_regularization": 0.1},
    {"interaction_cst": "pairwise"},
]
QUICK = {"n_estimators": 2, "learning_rate": 0.1, "random_state": 0}
QUICK_AUTOMATIC = {
    "derived_features": ["components", "category_statistics", "pairs", "arithmetic"],
    "learning_rate": 1.0,
    "n_iter_no_change": 1,
    "random_state": 0,
}

Targets = dict[Task, list[np.ndarray]]


def compile_kernels() -> None:
    started = time.perf_counter()
    require_host_code()
    reach_every_kernel()
    echo(f"The kernels are compiled ({time.perf_counter() - started:.1f} s).")


def reach_every_kernel() -> None:
    random = np.random.default_rng(0)
    numbers = random.normal(size=(N_ROWS, 3))
    signal = numbers.sum(axis=1) + random.normal(size=N_ROWS)
    grades = np.digitize(signal, [-1, 1])
    targets = {
        Task.REGRESSION: [np.exp(signal / 4)],  # positive, for the log links
        Task.CLASSIFICATION: [signal > 0, grades],
        Task.RANKING: [grades],
        Task.SURVIVAL: [np.column_stack([numbers[:, 0] > -1, np.exp(signal)])],
    }
    for spec, X in _cases(_tables(numbers, random)):
        for task, y in _suitable(spec, targets):
            _exercise(spec.estimator(task).set_params(**QUICK), X, y)
    _warm_large_tables(random)
    _warm_automatic_fits(numbers, signal, targets)
    _warm_offsets_and_outputs(numbers, targets)
    _warm_batches(numbers, signal)
    _warm_workers(numbers, signal)
    # A wheel that is built on one core must hold what several need.
    thread_pool(2).map(abs, [0, 0])


def _gradient(task: Task, **parameters: Any) -> Any:
    return EstimatorSpec(AlgorithmName.GRADIENT, parameters).estimator(task)


def _suitable(spec: EstimatorSpec, targets: Targets) -> Iterator[tuple[Task, np.ndarray]]:
    parameters, loss = spec.parameters, spec.parameters.get("loss")
    two_classes_only = loss == "exponential" or "monotonic_cst" in parameters
    for task in [LOSSES[spec.algorithm][loss]] if loss else ESTIMATORS[spec.algorithm]:
        for y in targets[task][: 1 if two_classes_only else None]:
            yield task, y


def _warm_large_tables(random: np.random.Generator) -> None:
    huge = QUICK | {
        "n_estimators": 1,
        "max_leaf_nodes": HUGE_TREE,
        "max_bins": 4096,
        "min_samples_leaf": 1,
    }
    X = random.normal(size=(HUGE_TREE, 3))
    _exercise(_gradient(Task.REGRESSION, **huge), X, X.sum(axis=1))
    flags = np.arange(SAMPLED_ROWS) % 2
    columns = np.column_stack([flags, random.normal(size=SAMPLED_ROWS)])
    for dtype in np.float64, np.float32:
        _gradient(Task.REGRESSION, **QUICK).fit(columns.astype(dtype), flags)


def _warm_automatic_fits(numbers: np.ndarray, signal: np.ndarray, targets: Targets) -> None:
    """They have kernels of their own: vector leaves, derived features and text."""
    X = pa.table({"a": numbers[:, 0], "b": numbers[:, 1], "c": (20 * signal).round().astype(str)})
    for task, y in _suitable(EstimatorSpec(AlgorithmName.GRADIENT, {}), targets):
        _exercise(_gradient(task, **QUICK_AUTOMATIC), X, y)
    snapshots = np.repeat(numbers[:300], 3, axis=0) + numbers[:900] / 100
    for y in signal[:300].repeat(3), signal[:300].repeat(3) > 0:  # the search for near-copies
        task = Task.CLASSIFICATION if y.dtype == bool else Task.REGRESSION
        _gradient(task, **QUICK_AUTOMATIC).fit(snapshots, y)
    for splitter in "groups", "time":
        model = _gradient(Task.REGRESSION, **QUICK_AUTOMATIC)
        model.fit(X, signal, **{splitter: QUERIES})
    _exercise(_gradient(Task.REGRESSION, text_features=["c"], **QUICK), X, signal)


def _warm_batches(numbers: np.ndarray, y: np.ndarray) -> None:
    for floats in np.float32, np.float64:
        X = pa.table([*numbers.T.astype(floats), np.rint(numbers[:, 0]).astype(str)], list("abcd"))
        halves = [partial(X.slice, start, N_ROWS // 2) for start in (0, N_ROWS // 2)]
        batches = Batches(halves, Shard.whole(N_ROWS // 2, N_ROWS // 2))
        _gradient(Task.REGRESSION, **QUICK_AUTOMATIC).fit(batches, y)


class _OneOfTwo(Communicator):
    """A worker that is a thread."""

    size = 2

    def __init__(self, rank: int, inboxes: list[SimpleQueue[bytes]]) -> None:
        self.rank, self._inbox, self.outbox = rank, inboxes[rank], inboxes[1 - rank]

    def exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        for message in outgoing.values():
            self.outbox.put(pickle.dumps(message))
        return [pickle.loads(self._inbox.get()) for _ in sources]


def _warm_workers(X: np.ndarray, y: np.ndarray) -> None:
    """The workers of a Dask fit have kernels of their own."""
    half = N_ROWS // 2
    inboxes: list[SimpleQueue[bytes]] = [SimpleQueue(), SimpleQueue()]

    def work(rank: int) -> None:
        comm, rows = _OneOfTwo(rank, inboxes), slice(rank * half, (rank + 1) * half)
        own = Batches([lambda: X[rows]], Shard(np.array([half, half]), np.array([rank]), comm))
        try:
            for size, loss in product(TREE_SIZES[:2], ["squared_error", "absolute_error"]):
                _gradient(Task.REGRESSION, loss=loss, **size, **QUICK).fit(own, y[rows])
        finally:
            comm.outbox.put(b"")  # after an error, the other must fail too and not wait

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


def _warm_offsets_and_outputs(X: np.ndarray, targets: Targets) -> None:
    (y,), offset = targets[Task.REGRESSION], X[:, 0] / 4
    for loss in "squared_error", "poisson":
        model = _gradient(Task.REGRESSION, loss=loss, **QUICK).fit(X, y, offset=offset)
        model.calibrate(X, y, offset=offset).predict_interval(X, offset=offset)
    model = _gradient(Task.CLASSIFICATION, **QUICK).fit(X, y > 1, offset=offset)
    model.predict_proba(X, offset=offset)
    _gradient(Task.REGRESSION, **QUICK).fit(X, y).partial_dependence(X, 0)
    _exercise(_gradient(Task.REGRESSION, **QUICK), X, np.column_stack([y, y]))
    _exercise(_gradient(Task.CLASSIFICATION, **QUICK), X, X > 0)
    _exercise(_gradient(Task.REGRESSION, loss="quantile", quantile=[0.1, 0.9], **QUICK), X, y)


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


def _cases(tables: list[Any]) -> Iterator[tuple[EstimatorSpec, Any]]:
    for algorithm, size, X in product(ESTIMATORS, TREE_SIZES, tables):
        yield EstimatorSpec(algorithm, size), X
    for algorithm in ESTIMATORS:
        yield EstimatorSpec(algorithm, {"early_stopping": True}), tables[0]
    yield EstimatorSpec(AlgorithmName.R2, {"estimator": DummyRegressor()}), tables[0]
    for size, loss in product(TREE_SIZES, ["squared_error", "absolute_error"]):
        sampled = {"loss": loss, "sampling": "gradient", "subsample": 0.5}
        yield EstimatorSpec(AlgorithmName.GRADIENT, size | sampled), tables[0]
    for constraints in CONSTRAINTS:
        yield EstimatorSpec(AlgorithmName.GRADIENT, constraints), tables[0]
    for loss in "absolute_error", "huber", "poisson":
        yield EstimatorSpec(AlgorithmName.GRADIENT, {"loss": loss, **CONSTRAINTS[0]}), tables[0]
    for algorithm, losses in LOSSES.items():
        variants = [{}, *GRADIENT_SETTINGS] if algorithm is AlgorithmName.GRADIENT else [{}]
        for loss, settings in product(losses, variants):
            yield EstimatorSpec(algorithm, {"loss": loss, **settings}), tables[0]
    for distribution in DISTRIBUTIONS:
        settings = {"loss": "aft", "aft_distribution": distribution}
        yield EstimatorSpec(AlgorithmName.GRADIENT, settings), tables[0]


def _exercise(model: Any, X: Any, y: np.ndarray) -> None:
    queries = {"qid": QUERIES} if has_fit_parameter(model, "qid") else {}
    model.fit(X, y, sample_weight=np.linspace(1, 2, len(y)), **queries)
    model.fit(X, y, **queries)
    if queries or is_survival(model):
        model.score(X, y, **queries)
    if not isinstance(model, AdaBoostRegressor):
        model.predict_contributions(X[:2])
    if getattr(model, "estimator", None) is None:
        model.apply(X)
    list(model.staged_predict(X))
    for rows in (X, X[:1]):
        model.predict(rows)
        if hasattr(model, "predict_proba"):
            model.predict_proba(rows)
