from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from oracles.text import ngrams, reviews

from stagewise.backends import text_encoding
from stagewise.backends.ridge import LANES, Penalty, solve_ridge
from stagewise.backends.text_encoding import TextEncoder
from stagewise.data.training import read_training_set
from stagewise.inference.ngrams import hash_ngrams, tf_idf
from stagewise.model.text import Vocabulary
from stagewise.runtime.threads import thread_pool

CELLS = [
    "",
    " ",
    "a",
    "Senior  ENGINEER, II",
    "senior engineers",
    "ﬁne café!",
    "東京都 in 京都",
    "ดีมาก",
]


def buckets_of(cells):
    buckets, starts = hash_ngrams(cells)
    return np.split(buckets, starts[1:-1])


def test_cells_share_as_many_buckets_as_ngrams():
    found, expected = buckets_of(CELLS), list(map(ngrams, CELLS))
    assert list(map(len, found)) == list(map(len, expected))
    shared = [[len(np.intersect1d(one, other)) for one in found] for other in found]
    assert shared == [[len(one & other) for one in expected] for other in expected]


def test_a_cell_of_symbols_fits_its_buffer():
    cell = "".join(map(chr, range(0x4E00, 0x4E00 + 500)))
    assert len(hash_ngrams([cell]).buckets) == pytest.approx(len(ngrams(cell)), abs=8)


def test_unknown_ngrams_count_in_a_vectors_length():
    known = np.sort(buckets_of(["senior engineer"])[0])
    idf = np.linspace(1, 3, len(known), dtype=np.float32)
    matrix = tf_idf(hash_ngrams(CELLS), Vocabulary(known, idf)).toarray()
    for row, buckets in zip(matrix, buckets_of(CELLS), strict=True):
        values = idf * np.isin(known, buckets)
        squares = (values**2).sum() + 3**2 * len(np.setdiff1d(buckets, known))
        np.testing.assert_allclose(row, values / np.sqrt(squares), rtol=1e-6)


def test_ridge_solves_the_normal_equations():
    rng = np.random.default_rng(0)
    X = (rng.random((50, 20)) * (rng.random((50, 20)) < 0.3)).astype(np.float32)
    weights = rng.integers(0, 3, (3, 50, LANES))
    penalties = [Penalty(size, relief) for size in (1, 3, 10, 30) for relief in (1, 4)]
    sums = weights * (rng.normal(size=weights.shape) + 5 * X[:, :1])
    sums[0, :, 0] = 0
    found = solve_ridge(scipy.sparse.csr_array(X), sums, weights, penalties, 50, thread_pool(2))
    for task, lane in np.ndindex(3, LANES):
        own, weight, (size, most) = sums[task, :, lane], weights[task, :, lane], penalties[lane]
        gram, variance = X.T * weight @ X, np.mean(own[weight > 0] ** 2 / weight[weight > 0])
        z_squared = (X.T @ own) ** 2 / (gram.diagonal() * variance + 1e-30)
        expected = np.linalg.solve(gram + np.diag(size / (z_squared - 2).clip(1, most)), X.T @ own)
        np.testing.assert_allclose(found[task, :, lane], expected, atol=1e-2)


@pytest.mark.parametrize("most_rows", [1000, 200])
@pytest.mark.parametrize("units", ["rows", "groups", "times"])
def test_a_score_sees_no_target_of_its_own_group_or_of_held_out_rows(units, most_rows, monkeypatch):
    monkeypatch.setattr(text_encoding, "_MOST_ROWS", most_rows)
    monkeypatch.setattr(TextEncoder, "_penalty", Penalty(1, 100))
    X, y = reviews(400)
    groups = np.arange(400) // (1 if units == "rows" else 10)
    training = read_training_set(X, y, classify=False, text_features=["review"])
    if units != "rows":
        training = replace(training, groups=groups, groups_are_times=units == "times")

    def scores(targets):
        statistics = np.column_stack([targets, np.ones(400)])[None].astype(np.float32)
        encoder = TextEncoder(training, 1, [statistics], thread_pool(1))
        return encoder.encode([np.arange(400) < 300], seed=5)[0][0]

    before = scores(y)
    assert np.corrcoef(before[300:], y[300:])[0, 1] > 0.7
    np.testing.assert_array_equal(scores(np.where(np.arange(400) < 300, y, -y)), before)
    n_changed = 0
    for group in range(6):
        after = scores(np.where(groups == group, -y, y))
        np.testing.assert_array_equal(after[groups == group], before[groups == group])
        n_changed += (after != before).any()
    assert n_changed
