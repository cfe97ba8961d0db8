"""Copies and near-copies of rows must neither spoil the default fit nor flatter its validation."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracles.backends import backend_of
from sklearn.metrics import log_loss

from stagewise import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.backends import neighbours
from stagewise.backends.row_ranks import rank_codes, rank_rows, row_hashes
from stagewise.data.training import read_training_set
from stagewise.model.table import DenseTable
from stagewise.runtime.threads import thread_pool
from stagewise.training.duplicates import find_copies

AMOUNTS = ["income", "debt", "age"]


def borrowers(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=AMOUNTS).round(2)
    X["years"], X["children"] = random.integers(0, 30, n_rows), random.integers(0, 4, n_rows)
    X["home"] = random.choice(["rent", "own", "other"], n_rows)
    risk = X.debt - X.income + (X.home == "rent") - 1.6
    return X, (risk + random.logistic(size=n_rows)).to_numpy()


X, RISK = borrowers(1500, 0)
NEW_X, NEW_RISK = borrowers(6000, 1)


def repeated(times, noisy=(), **more):
    random = np.random.default_rng(2)
    rows = random.permutation(np.arange(len(X)).repeat(times))
    table = X.iloc[rows].reset_index(drop=True)
    table[list(noisy)] += random.normal(0, 0.05, (len(rows), len(noisy)))
    return table.assign(**{name: make(rows) for name, make in more.items()}), rows


def new_rows(table):
    """With values of their own in the columns that were added."""
    added = {name: table[name].iloc[0] for name in table.columns.difference(X.columns)}
    return NEW_X.assign(**added | ({"id": "new"} if "id" in added else {}))


def loss_of(model, table=X):
    return log_loss(NEW_RISK > 0, model.predict_proba(new_rows(table)))


def claimed_loss(model):
    return model.history_["validation_loss"][model.n_estimators_ - 1]


@pytest.fixture(scope="module")
def clean_loss():
    return loss_of(GradientBoostingClassifier(random_state=0).fit(X, RISK > 0))


TABLES = {
    "twice": repeated(2),
    "unevenly": repeated(1 + np.arange(len(X)) % 5),
    "twice, numbered": repeated(2, line=lambda rows: np.arange(len(rows))),
    "snapshots": repeated(4, AMOUNTS),
    "snapshots with an id": repeated(4, AMOUNTS, id=lambda rows: rows.astype(str)),
    "noise everywhere": repeated(3, [*AMOUNTS, "years", "children"]),
    "a column that is new each time": repeated(
        4, AMOUNTS, balance=lambda rows: np.random.default_rng(3).random(len(rows))
    ),
}


@pytest.mark.filterwarnings("ignore:.*'id'")
@pytest.mark.parametrize("case", TABLES)
def test_repeated_rows_give_the_model_and_the_validation_of_the_clean_table(case, clean_loss):
    table, rows = TABLES[case]
    model = GradientBoostingClassifier(random_state=0).fit(table, RISK[rows] > 0)
    assert loss_of(model, table) < 1.05 * clean_loss
    assert claimed_loss(model) == pytest.approx(clean_loss, rel=0.1)


@pytest.mark.parametrize("case", ["twice", "snapshots"])
def test_a_regressor_validates_on_rows_that_are_new_to_it(case):
    table, rows = TABLES[case]
    model = GradientBoostingRegressor(random_state=0).fit(table, RISK[rows])
    true_loss = np.mean((model.predict(NEW_X) - NEW_RISK) ** 2) / 2
    assert claimed_loss(model) == pytest.approx(true_loss, rel=0.1)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(n_estimators=500, learning_rate=0.1, early_stopping=True),
        AdaBoostClassifier(n_estimators=500, max_depth=6, early_stopping=True),
    ],
)
def test_early_stopping_holds_copies_out_together(model):
    table, rows = TABLES["snapshots"]
    model.set_params(random_state=0).fit(table, RISK[rows] > 0)
    assert claimed_loss(model) > 0.15
    assert model.n_estimators_ < 100


def test_an_oversampled_class_counts_once_unless_the_user_says_otherwise(clean_loss):
    table, rows = repeated(np.where(RISK > 0, 2 + np.arange(len(X)) % 2, 1))
    with pytest.warns(UserWarning, match="undo_oversampling=False"):
        model = GradientBoostingClassifier(random_state=0).fit(table, RISK[rows] > 0)
    assert loss_of(model) < 1.05 * clean_loss
    again = GradientBoostingClassifier(random_state=0, **model.chosen_parameters_)
    assert loss_of(again.fit(table, RISK[rows] > 0)) == loss_of(model)
    kept = GradientBoostingClassifier(random_state=0, undo_oversampling=False)
    share = kept.fit(table, RISK[rows] > 0).predict_proba(NEW_X)[:, 1].mean()
    assert share > np.mean(RISK > 0) + 0.1


def copies_in(table, y):
    rows = read_training_set(table, y, classify=True)
    return find_copies(rows, backend_of(rows))


def test_rows_that_only_resemble_each_other_are_left_apart():
    random = np.random.default_rng(0)
    points, cells = random.random((5000, 2)), random.integers(0, 12, (5000, 2))
    products = random.integers(0, 500, 5000)
    catalogue = {"product": products.astype(str), "a": points[:, 0], "b": points[:, 1]}
    for table, y in [
        (X, RISK > 0),
        (points, (20 * points).astype(int).sum(axis=1) % 2),  # a fine chessboard
        (cells, cells.prod(axis=1) % 3),  # every cell of a grid recurs by chance
        (catalogue, products % 10),  # one id decides, and all else differs
    ]:
        assert copies_in(table, y).groups is None


def test_wide_neighbourhoods_are_not_put_to_a_trial(monkeypatch):
    """On a few huge groups, the trial finds harm by chance."""
    monkeypatch.setattr("stagewise.training.duplicates._do_harm", lambda *_: True)
    random = np.random.default_rng(0)
    jobs = np.arange(6000) % 100
    table = random.normal(size=(100, 6))[jobs] + random.normal(0, 0.25, (6000, 6))
    assert copies_in(table, random.integers(0, 2, 100)[jobs]).groups is None


def test_sparse_and_dense_rows_have_the_same_copies():
    table, rows = TABLES["twice"]
    cells = np.maximum(table.drop(columns="home").to_numpy(), 0)
    dense, sparse = (
        copies_in(form(cells), RISK[rows] > 0) for form in (np.array, scipy.sparse.csr_array)
    )
    assert dense.groups.max() < 0.7 * len(rows)
    np.testing.assert_array_equal(dense.groups, sparse.groups)


def test_only_equal_rows_hash_alike():
    cells = np.array(
        [[0.0, 1], [-0.0, 1], [1, 0], [np.nan, 1], [-np.nan, 1], [2, 2], [-2, -2], [0, 0]]
    )
    hashes = row_hashes(
        read_training_set(cells, np.arange(8), classify=False).table, 2, thread_pool(2)
    )
    assert pd.factorize(hashes)[0].tolist() == [0, 0, 1, 2, 2, 3, 4, 5]


def test_rank_codes_place_each_cell_among_the_known_values():
    cells = np.random.default_rng(0).integers(0, 40, (3, 700)).astype(np.float32)
    cells[:, ::9] = np.nan
    known = [np.array([-np.inf, 3, 17]), np.arange(1.0, 38, 2), np.array([20.0])]
    codes = rank_codes(DenseTable(cells, 700), known, thread_pool(2))
    for own, column, values in zip(codes, np.nan_to_num(cells, nan=-1), known, strict=True):
        values = values.clip(-1)
        expected = [2 * np.sum(values < cell) + (cell in values) for cell in column]
        np.testing.assert_array_equal(own, expected)


def slow_masses(table, drops_best_category):
    numbers, categories = [], []
    for _, column in table.items():
        values = column.to_numpy()
        if values.dtype == object:
            is_same = values[:, None] == values
            categories.append(np.where(is_same, is_same.mean(axis=0), 1))
        else:
            below, up_to = (values[:, None] > values).mean(1), (values[:, None] >= values).mean(1)
            numbers.append(np.maximum.outer(up_to, up_to) - np.minimum.outer(below, below))
    masses = (
        np.prod(numbers + categories, axis=0) / np.min(categories, axis=0) ** drops_best_category
    )
    np.fill_diagonal(masses, np.inf)
    return masses


def ranked(table):
    rows = read_training_set(table, np.zeros(len(table)), classify=False)
    return rank_rows(rows.table, rows.schema.category_counts, thread_pool(None))


def test_the_nearest_rows_are_those_of_the_formula():
    table, anchors = X[:700].assign(job=(X.years[:700] % 7).astype(str)), np.arange(0, 700, 9)
    found, masses = ranked(table).nearest_to(anchors, 10)
    expected = slow_masses(table, True)[anchors]
    np.testing.assert_allclose(masses, np.sort(expected)[:, :10], 1e-3)
    np.testing.assert_allclose(masses, np.take_along_axis(expected, found, 1), 1e-3)


def test_the_approximate_search_finds_nearly_every_nearest_row_once():
    table = X[:1000]
    rows = ranked(table)
    found, _ = neighbours.likely_nearest(
        (rows.codes, rows.spans, rows.is_category), 3, thread_pool(None)
    )
    assert np.mean(found[:, 0] == slow_masses(table, False).argmin(axis=1)) > 0.95
    assert (np.diff(np.sort(found)) > 0).all()


def test_clusters_join_the_closest_rows_first_and_stay_small():
    links, masses = (
        np.array([[1], [2], [3], [2], [-1]], np.int32),
        np.array([[3], [2], [1], [1], [9.0]]),
    )
    labels = neighbours.clusters(links, masses, largest=3)
    assert pd.factorize(labels)[0].tolist() == [0, 1, 1, 1, 2]
