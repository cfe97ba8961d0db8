"""What must not change a model, tried on tables that Hypothesis makes up."""

import pickle

import numpy as np
import pandas as pd
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import scores_of

import stagewise

quickly = settings(max_examples=12)
TREES = st.fixed_dictionaries(
    {
        "n_estimators": st.integers(1, 6),
        "max_depth": st.integers(1, 4),
        "min_samples_leaf": st.integers(5, 12),
        "max_bins": st.sampled_from([8, 255, 1_000]),
    }
)


@st.composite
def samples(draw, n_rows=(60, 300)):
    """A table with ties, zeros and gaps, a target, and weights that keep gains from tying."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shape = draw(st.integers(*n_rows)), draw(st.integers(2, 6))
    X = rng.normal(size=shape).round(draw(st.integers(0, 3)))
    X[rng.random(shape) < draw(st.sampled_from([0, 0.5, 0.97]))] = 0
    y = X[:, 0] - X[:, 1] ** 2 / 2 + rng.normal(size=len(X))
    X[rng.random(shape) < draw(st.sampled_from([0, 0.01, 0.2]))] = np.nan
    return X, y, rng.uniform(0.5, 2, len(X))


@quickly
@given(samples(), TREES)
def test_row_order(draws_no_rows, sample, trees):
    X, y, weights = sample
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = draws_no_rows.fit(X[order], y[order], weights[order], **trees)
    assert_allclose(scores_of(shuffled, X), draws_no_rows.scores(*sample, **trees), atol=1e-6)


@quickly
@given(samples(), TREES)
def test_column_order(draws_no_rows, sample, trees):
    """On the training rows: two columns that part those alike may part other rows differently."""
    frame = pd.DataFrame(sample[0]).add_prefix("x")
    reversed_ = draws_no_rows.fit(frame.iloc[:, ::-1], *sample[1:], **trees)
    assert_allclose(scores_of(reversed_, frame), draws_no_rows.scores(*sample, **trees), atol=1e-6)


@quickly
@given(samples(), TREES, st.sampled_from([np.exp, np.cbrt, lambda x: 1e12 + 1e3 * x]))
def test_a_rising_function_of_the_features(fixed, sample, trees, rescale):
    X, *rest = sample
    assert_array_equal(fixed.scores(rescale(X), *rest, **trees), fixed.scores(X, *rest, **trees))


@settings(max_examples=4)
@given(samples((9_000, 20_000)), TREES, st.integers(2, 5))
def test_thread_count(fixed, sample, trees, n_jobs):
    if hasattr(fixed.estimator, "subsample"):
        trees = trees | {"subsample": 0.7, "max_features": 0.7}
    alone, shared = (fixed.fit(*sample, n_jobs=n, **trees) for n in (1, n_jobs))
    assert_array_equal(scores_of(shared, sample[0]), scores_of(alone, sample[0]))
    np.testing.assert_equal(shared.history_, alone.history_)


@quickly
@given(samples(), TREES, st.sampled_from([scipy.sparse.csr_array, scipy.sparse.csc_matrix]))
def test_sparse_against_dense(fixed, sample, trees, compress):
    X, *rest = sample
    expected, model = fixed.scores(*sample, **trees), fixed.fit(compress(X), *rest, **trees)
    for table in (X, compress(X)):
        assert_allclose(scores_of(model, table), expected, atol=1e-12)


@quickly
@given(samples(), TREES)
def test_save_and_load(fixed, tmp_path_factory, sample, trees):
    frame, path = (
        pd.DataFrame(sample[0]).add_prefix("x"),
        tmp_path_factory.mktemp("saved") / "model",
    )
    frame["x1"] = frame["x1"].round().astype(str)
    model = fixed.fit(frame, *sample[1:], **trees)
    model.save(path)
    for copy in (stagewise.load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(scores_of(copy, frame), scores_of(model, frame))
