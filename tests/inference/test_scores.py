import dataclasses
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from inference.forests import (
    assert_same_bits,
    random_forest,
    random_rows,
    slow_leaves,
    slow_stages,
)

from stagewise.inference.predictor import FEW_ROWS, Predictor
from stagewise.inference.trees import leaf_finder
from stagewise.model.link import Link
from stagewise.model.table import CELL_TYPES, DenseTable, SparseTable
from stagewise.runtime.threads import thread_pool

NUMBERS, MIXED = [0] * 5, [0, 3, 0, 64, 250, 0]
CASES = {
    "numbers": (NUMBERS, {}),
    "no trees": (NUMBERS, {"n_trees": 0, "n_outputs": 2}),
    "no trees, wide": (NUMBERS, {"n_trees": 0, "n_outputs": 3, "width": 3}),
    "single leaves": (NUMBERS, {"n_leaves": 1}),
    "many stumps": (NUMBERS, {"n_leaves": 2, "n_trees": 300}),
    "forty features": ([0] * 41, {"n_trees": 45}),
    "unused features": ([0] * 1100, {}),
    "hundreds of thresholds": ([0, 0], {"n_leaves": 256}),
    "leaves past a byte": (MIXED, {"n_leaves": 257, "n_trees": 4}),
    "two registers of leaves": (NUMBERS, {"n_leaves": 16, "n_trees": 3}),
    "one leaf more": (NUMBERS, {"n_leaves": 17, "n_trees": 3}),
    "eight registers of leaves": (NUMBERS, {"n_leaves": 64, "n_trees": 3}),
    "a leaf too many for them": (NUMBERS, {"n_leaves": 65, "n_trees": 3}),
    "one long branch": (NUMBERS, {"n_leaves": 60, "chain": True}),
    "categories": (MIXED, {}),
    "thousands of codes": ([5000, 0, 70_000], {"n_leaves": 8}),
    "tree per class": (MIXED, {"n_outputs": 3, "trees_per_round": 3}),
    "votes": (MIXED, {"n_outputs": 26, "votes": True}),
    "wide leaves": (MIXED, {"n_outputs": 26, "width": 26, "n_trees": 35}),
    "wide votes": (NUMBERS, {"n_outputs": 9, "width": 2, "votes": True}),
}


def make(case, n_rows=600):
    rng = np.random.default_rng(0)
    counts, settings = CASES[case]
    forest = random_forest(rng, counts, **settings)
    return forest, np.array(counts), random_rows(rng, forest, counts, n_rows)


def dense(X):
    return DenseTable(X.T, len(X))


def slow_scores(forest, X):
    return slow_stages(forest, slow_leaves(forest, X))[-1]


@pytest.fixture(scope="module", params=CASES)
def example(request):
    forest, counts, X = make(request.param)
    return forest, counts, X, slow_leaves(forest, X)


@pytest.mark.parametrize("kernel", ["bitmask", "traversal", "csr", "csc"])
def test_every_kernel_matches_a_slow_traversal(example, kernel, monkeypatch):
    forest, counts, X, leaves = example
    monkeypatch.setattr(leaf_finder.LeafFinder, "traversal_is_quicker", kernel == "traversal")
    table = dense(X)
    if kernel in ("csr", "csc"):
        table = SparseTable(scipy.sparse.csr_array(X).asformat(kernel))
    predictor, pool, stages = Predictor(forest, counts), thread_pool(2), slow_stages(forest, leaves)
    assert_same_bits(predictor.leaves(table, pool), leaves)
    assert_same_bits(predictor.scores(table, pool), stages[-1])
    rounds = stages[forest.trees_per_round :: forest.trees_per_round]
    for staged, expected in zip(list(predictor.staged_scores(table, pool)), rounds, strict=True):
        assert_same_bits(staged, expected)


def test_a_few_rows_match_a_slow_traversal(example):
    forest, counts, X, leaves = example
    predictor, expected = Predictor(forest, counts), slow_stages(forest, leaves)[-1]
    assert_same_bits(predictor.scores(dense(X[:FEW_ROWS]), thread_pool(1)), expected[:FEW_ROWS])
    flat = expected[:, 0] if expected.shape[1] == 1 else expected
    assert_same_bits(predictor.row_responses(X), flat)


def test_no_rows(example):
    forest, counts, X, _ = example
    predictor, pool, n_outputs = Predictor(forest, counts), thread_pool(2), len(forest.baseline)
    for table in dense(X[:0]), SparseTable(scipy.sparse.csr_array(X[:0])):
        assert predictor.responses(table, pool).shape == (0, n_outputs)
        assert predictor.leaves(table, pool).shape == (0, forest.n_trees)
        shapes = [scores.shape for scores in predictor.staged_scores(table, pool)]
        assert shapes == [(0, n_outputs)] * forest.n_rounds


@pytest.mark.parametrize("n_rows", [1, FEW_ROWS + 1, 511, 512, 513, 7000])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_any_length_and_pool(n_rows, n_jobs, monkeypatch):
    monkeypatch.setattr(leaf_finder, "_BATCH_BYTES_PER_THREAD", 0)
    forest, counts, X = make("tree per class", n_rows)
    predictor, expected = Predictor(forest, counts), slow_scores(forest, X)
    for table in dense(X), SparseTable(scipy.sparse.csr_array(X)):
        assert_same_bits(predictor.scores(table, thread_pool(n_jobs)), expected)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 3, 600])
@pytest.mark.parametrize("case", ["categories", "forty features", "hundreds of thresholds"])
def test_any_layout(dtype, n_rows, case):
    forest, counts, X = make(case, n_rows)
    X = X.astype(dtype)
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + X.tobytes(), dtype, offset=1).reshape(X.shape)
    strided = X[::-1].repeat(2, axis=1)[::-1, ::2]
    predictor, expected = Predictor(forest, counts), slow_scores(forest, X)
    backwards = X[::-1, ::-1].copy()[::-1, ::-1]
    swapped = X.astype(X.dtype.newbyteorder())
    assert_same_bits(predictor.row_responses(swapped), expected[:, 0])
    for layout in X, np.asfortranarray(X), frozen, unaligned, strided, backwards:
        assert_same_bits(predictor.scores(dense(layout), thread_pool(2)), expected)
        assert_same_bits(predictor.row_responses(layout), expected[:, 0])


@pytest.mark.parametrize("n_rows", [5, 600])
@pytest.mark.parametrize("traverses", [False, True])
@pytest.mark.parametrize("dtypes", [CELL_TYPES, ["f4", "i1", "i2", "u1", "u2"] * 2])
def test_columns_of_every_type(n_rows, traverses, dtypes, monkeypatch):
    monkeypatch.setattr(leaf_finder.LeafFinder, "traversal_is_quicker", traverses)
    rng, counts = np.random.default_rng(1), np.array([0, 3] * 5)
    forest = random_forest(rng, counts)
    columns = [rng.integers(-1, 3, n_rows).astype(dtype) for dtype in dtypes]
    scores = Predictor(forest, counts).scores(DenseTable(columns, n_rows), thread_pool(2))
    assert_same_bits(scores, slow_scores(forest, np.column_stack(columns)))


@pytest.mark.parametrize("n_thresholds", [15, 16, 32, 33, 47, 48, 49, 256, 257])
def test_thresholds_that_just_fill_a_group_or_spill_over(n_thresholds):
    rng, counts = np.random.default_rng(5), np.zeros(1, np.int64)
    forest = random_forest(rng, counts, n_trees=1, n_leaves=n_thresholds + 1, chain=True)
    is_split = forest.nodes["feature"] == 0
    forest.nodes["threshold"][is_split] = np.arange(n_thresholds)
    X = np.append(np.arange(-1, n_thresholds + 1, 0.5), [np.nan, np.inf] * FEW_ROWS)[:, None]
    predictor, expected = Predictor(forest, counts), slow_leaves(forest, X)
    assert len(np.unique(expected)) == n_thresholds + 1
    for table in dense(X), dense(X.astype(np.float32)), SparseTable(scipy.sparse.csr_array(X)):
        assert_same_bits(predictor.leaves(table, thread_pool(1)), expected)


def test_consecutive_integers_past_float32_are_told_apart():
    rng, counts = np.random.default_rng(4), np.zeros(2, np.int64)
    forest = random_forest(rng, counts)
    forest.nodes["threshold"] += 20240101
    X = rng.integers(20240098, 20240105, (600, 2), np.int32)
    assert_same_bits(
        Predictor(forest, counts).scores(dense(X), thread_pool(1)), slow_scores(forest, X)
    )


def test_a_tree_of_more_leaves_than_two_bytes_can_number():
    rng, counts = np.random.default_rng(2), np.zeros(30, np.int64)
    forest = random_forest(rng, counts, n_trees=1, n_leaves=2**16 + 5000)
    X = rng.normal(size=(300, len(counts)))
    scores = Predictor(forest, counts).scores(dense(X), thread_pool(2))
    assert_same_bits(scores, slow_scores(forest, X))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_sparse_with_stored_zeros_and_unsorted_long_indices(dtype):
    forest, counts, _ = make("unused features")
    rng = np.random.default_rng(3)
    columns = np.concatenate([rng.permutation(len(counts))[:40] for _ in range(600)])
    values = rng.integers(0, 3, len(columns)).astype(dtype)
    matrix = scipy.sparse.csr_array((values, columns, np.arange(601) * 40), (600, len(counts)))
    scores = Predictor(forest, counts).scores(SparseTable(matrix), thread_pool(2))
    assert_same_bits(scores, slow_scores(forest, matrix.toarray()))
    np.testing.assert_array_equal(matrix.indices, columns)


def test_absent_cells_can_be_missing():
    forest, counts, X = make("categories")
    table = SparseTable(scipy.sparse.csr_array(X), np.nan)
    expected = slow_scores(forest, np.where(X == 0, np.nan, X))
    assert_same_bits(Predictor(forest, counts).scores(table, thread_pool(1)), expected)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_memory_does_not_follow_the_width_of_a_sparse_table(layout):
    forest, _, X = make("numbers")
    matrix, counts = scipy.sparse.csr_array(X), np.zeros(2**22, np.int64)
    matrix.resize((len(X), len(counts)))
    predictor, table = Predictor(forest, counts), SparseTable(matrix.asformat(layout))
    predictor.scores(table, thread_pool(1))
    tracemalloc.start()
    scores = predictor.scores(table, thread_pool(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(counts) / 4
    assert_same_bits(scores, slow_scores(forest, X))


def test_negative_zero_survives_leaves_that_add_nothing_to_it():
    forest, counts, X = make("wide votes")
    forest = dataclasses.replace(forest, baseline=np.full_like(forest.baseline, -0.0))
    assert_same_bits(
        Predictor(forest, counts).scores(dense(X), thread_pool(1)), slow_scores(forest, X)
    )


def test_changing_a_stage_leaves_the_next_alone():
    forest, counts, X = make("numbers")
    for scores in Predictor(forest, counts).staged_scores(dense(X), thread_pool(1)):
        last = scores.copy()
        scores[:] = 0
    assert_same_bits(last, slow_scores(forest, X))


def test_threads_share_a_fresh_predictor():
    forest, counts, X = make("categories", 3000)
    predictor, expected = Predictor(forest, counts), slow_scores(forest, X)
    lengths = [3000, 2, 1500, 40] * 10
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: predictor.scores(dense(X[:n]), thread_pool(2)), lengths)
    for n_rows, scores in zip(lengths, results, strict=True):
        assert_same_bits(scores, expected[:n_rows])


def test_a_used_predictor_can_be_pickled():
    forest, counts, X = make("numbers", 3)
    predictor = Predictor(forest, counts, Link.LOGISTIC, 2.0)
    expected = predictor.row_responses(X)
    assert_same_bits(pickle.loads(pickle.dumps(predictor)).row_responses(X), expected)


def test_tables_that_kernels_would_misread_are_refused():
    forest, counts, X = make("numbers")
    predictor, narrow = Predictor(forest, counts), X[:, :2]
    for table in dense(narrow), dense(narrow[:1]), SparseTable(scipy.sparse.csr_array(narrow)):
        with pytest.raises(ValueError, match="columns"):
            predictor.scores(table, thread_pool(1))
    with pytest.raises(ValueError):
        predictor.row_responses(X[0])
