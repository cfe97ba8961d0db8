"""Bin edges, and the codes in every layout that they are stored in."""

import numpy as np
import pytest
import scipy.sparse
from backends.growing import binned
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stagewise.backends.cpu.binning import bin_tables, find_bins
from stagewise.model.table import DenseTable, SparseTable
from stagewise.runtime.threads import thread_pool

dense_and_sparse = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


def edges_of(bins, feature=0):
    return bins.edges[bins.first_edge[feature] :][: bins.n_bins[feature]]


def expected_codes(bins, feature, column):
    codes = np.searchsorted(edges_of(bins, feature), column)
    return np.where(np.isnan(column), bins.n_bins[feature], codes)


def stored_codes(table, feature):
    place = table.features[feature]
    if place["column"] < 0:
        codes = np.full(table.n_rows, place["default_bin"])
        if place["sparse"] >= 0:
            entries = slice(*table.sparse_starts[place["sparse"] :][:2])
            codes[table.sparse_rows[entries]] = table.sparse_codes[entries]
        return codes
    column = table.columns[place["column"]]
    codes = table.codes[column["start"] :: column["stride"]][: table.n_rows] - place["first_code"]
    is_own = (codes >= 0) & (codes <= table.bins.n_bins[feature])
    return np.where(is_own, codes, place["default_bin"])


@dense_and_sparse
@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0]), min_size=1), st.integers(2, 20))
def test_edges_rise_and_part_all_values_that_fit(sparse, values, max_bins):
    column = np.array(values)
    table = binned(column[:, None], max_bins, sparse=sparse)
    distinct = np.unique(column[column == column])
    edges = edges_of(table.bins)
    assert len(edges) <= max_bins and edges[-1] == np.inf and (edges[:-1] < edges[1:]).all()
    used = np.unique(np.searchsorted(edges, distinct))
    assert len(distinct) == 0 or len(used) == len(edges)
    assert len(distinct) > max_bins or len(used) == len(distinct)
    assert_array_equal(stored_codes(table, 0), expected_codes(table.bins, 0, column))


def test_edges_are_midway_and_finite():
    bins = binned(np.array([[-np.inf], [1.0], [2.0], [8.0], [np.inf], [np.nan]])).bins
    assert_array_equal(edges_of(bins)[1:3], [1.5, 5])
    assert np.isfinite(edges_of(bins)[:4]).all()


@dense_and_sparse
@pytest.mark.parametrize(("n_rows", "slack"), [(10_000, 0.02), (400_000, 0.2)])
def test_bins_hold_equal_counts_beside_a_common_value(sparse, n_rows, slack):
    rng = np.random.default_rng(0)
    column = np.sort(np.where(rng.random(n_rows) < 0.4, 0, rng.standard_cauchy(n_rows)))
    table = binned(column[:, None], 50, sparse=sparse)
    counts = np.bincount(stored_codes(table, 0))
    assert len(counts) == 50 and counts.max() == pytest.approx(np.sum(column == 0), rel=slack / 500)
    # The bin before the common value closes early.
    others = np.sort(counts)[1:-1]
    assert others.max() < (1 + 2 * slack) * np.median(others) < (1 + 5 * slack) * others.min()


@dense_and_sparse
def test_rare_values_that_a_sample_misses_get_bins(sparse):
    column = np.zeros((600_000, 1))
    column[np.random.default_rng(0).choice(len(column), 20, replace=False), 0] = np.arange(1, 21)
    assert_array_equal(edges_of(binned(column, sparse=sparse).bins)[:-1], np.arange(20) + 0.5)


@dense_and_sparse
@pytest.mark.parametrize(("n_plain", "max_bins"), [(3, 255), (40, 16), (70, 255), (35, 1_000)])
def test_codes_of_two_tables_in_a_new_order(sparse, n_plain, max_bins):
    rng, pool = np.random.default_rng(0), thread_pool(2)
    rare = np.where(rng.random((5_000, 10)) < 0.01, rng.normal(size=(5_000, 10)), 0)
    one_hot = rng.integers(0, 25, (5_000, 1)) == np.arange(25)
    X = np.column_stack([rare, rng.normal(size=(5_000, n_plain)), one_hot * -2.0, np.zeros(5_000)])
    X[(X != 0) & (rng.random(X.shape) < 0.05)] = np.nan
    tables = [
        SparseTable(scipy.sparse.csr_array(part)) if sparse else DenseTable(part.T, len(part))
        for part in (X[:4_000], X[4_000:])
    ]
    bins = find_bins(tables[0], np.zeros(X.shape[1], int), max_bins, pool)
    order = rng.permutation(5_000)
    table = bin_tables(tables, bins, pool, order)
    assert len(table.sparse_features) and (table.features["first_code"] > 0).any()
    for feature, column in enumerate(X[order].T):
        assert_array_equal(stored_codes(table, feature), expected_codes(bins, feature, column))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_every_cell_type_gets_the_same_codes(dtype):
    X, pool = np.random.default_rng(0).integers(0, 128, (1_003, 3)), thread_pool(1)
    cells = DenseTable(X.astype(dtype).T, len(X))
    table = bin_tables([cells], find_bins(cells, np.zeros(3, int), 255, pool), pool)
    for feature, column in enumerate(X.T):
        assert_array_equal(stored_codes(table, feature), np.unique(column, return_inverse=True)[1])


def test_categories_past_the_last_bin_count_as_missing():
    table = binned(np.array([[0.0], [3], [np.nan], [4], [9], [1]]), 4, categories=[0])
    assert_array_equal(stored_codes(table, 0), [0, 3, 4, 4, 4, 1])
