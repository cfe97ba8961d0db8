"""Constraints and penalties, through the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stagewise import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from stagewise.features.derivation import DERIVED_KINDS

RNG, N = np.random.default_rng(0), 600
X = pd.DataFrame(RNG.random((N, 4)), columns=list("abcd")).assign(
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 700, N), "D"),
    town=RNG.integers(0, 70, N).astype(str),
    firm=RNG.integers(0, 70, N).astype(str),
)
Y = np.exp(
    X.a + 0.4 * np.sin(12 * X.a) - X.b * X.c + X.c * X.d + X.a * X.d + X.day.dt.day_of_week / 6
    + X.town.astype(int) % 2 * (1 + X.firm.astype(int) % 2) / 2 + RNG.normal(0, 0.2, N)
)  # fmt: skip
DIRECTIONS = {"a": 1, "b": -1, "day": 1}
EVERY_KIND = list(DERIVED_KINDS)


def sweep(predict, column):
    """Scores by row and by rising value of the column."""
    grid = X[column].sort_values().to_numpy()[::4]
    rows = X.iloc[np.arange(25).repeat(len(grid))].assign(**{column: np.tile(grid, 25)})
    return predict(rows).reshape(25, len(grid), -1)


def assert_monotone(predict):
    for column, direction in DIRECTIONS.items():
        assert (direction * np.diff(sweep(predict, column), axis=1)).min() >= -1e-12
    assert np.ptp(sweep(predict, "a"), axis=1).max() > 0.01


@pytest.mark.parametrize("leaf_fit", ["newton", "exact"])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
def test_every_loss_is_monotone(loss, leaf_fit):
    model = GradientBoostingRegressor(
        loss, quantile=[0.2, 0.9], leaf_fit=leaf_fit, n_estimators=15, learning_rate=0.1,
        min_samples_leaf=3, derived_features=EVERY_KIND, monotonic_cst=DIRECTIONS,
    )  # fmt: skip
    assert_monotone(model.fit(X, Y).predict)
    assert (
        np.diff(sweep(model.set_params(monotonic_cst=None).fit(X, Y).predict, "a"), axis=1).min()
        < 0
    )


def test_the_defaults_are_monotone(copies_of):
    options = {"monotonic_cst": DIRECTIONS, "random_state": 0}
    model = GradientBoostingRegressor(**options).fit(X, Y)
    assert_monotone(model.predict)
    assert all(same.monotonic_cst == DIRECTIONS for same in copies_of(model))
    assert_monotone(GradientBoostingClassifier(**options).fit(X, Y.median() < Y).decision_function)
    grades, qid = pd.qcut(Y, 4, labels=False), np.arange(N) % 30
    assert_monotone(GradientBoostingRanker(**options).fit(X, grades, qid=qid).predict)


def test_names_positions_and_lists_agree():
    first, *others = (
        GradientBoostingRegressor(n_estimators=5, learning_rate=0.1, monotonic_cst=form)
        .fit(X, Y)
        .predict(X)
        for form in (
            DIRECTIONS,
            pd.Series(DIRECTIONS)[::-1],
            {0: 1, 1: -1, 4: 1},
            np.array([1, -1, 0, 0, 1, 0, 0]),
        )
    )
    assert_array_equal(others, [first] * 3)


def interaction(model, *groups):
    """The size of the mixed difference across these groups of columns."""
    total = 0
    for swapped in np.ndindex(*[2] * len(groups)):
        columns = [
            name for group, flag in zip(groups, swapped, strict=True) if flag for name in group
        ]
        rows = X.assign(**{name: X[name].to_numpy()[::-1] for name in columns})
        total += (-1) ** sum(swapped) * model.predict(rows)
    return np.abs(total).max()


@pytest.mark.parametrize("n_estimators", [30, "auto"])
@pytest.mark.parametrize(
    ("allowed", "apart", "together"),
    [
        (
            [["a", "d", "town"], {1}],
            [["a", "d", "town"], ["b", "c", "day", "firm"]],
            [["a"], ["d"]],
        ),
        ("no_interactions", [["a", "c", "town"], ["b", "d", "day", "firm"]], [["a"]]),
        ("pairwise", [["a", "town"], ["b", "d", "firm"], ["c", "day"]], [["a"], ["town"]]),
    ],
)
def test_columns_that_may_not_interact_do_not(allowed, apart, together, n_estimators):
    model = GradientBoostingRegressor(
        n_estimators=n_estimators,
        interaction_cst=allowed,
        derived_features=EVERY_KIND,
        random_state=0,
    ).fit(X, Y)
    assert interaction(model, *apart) < 1e-9
    assert interaction(model, *together) > 0.01


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"e": 1}}, "has 'e', which is neither"),
        ({"monotonic_cst": {"a": 2}}, "is 2 for 'a'"),
        ({"monotonic_cst": {"town": 1}}, "'town', but its categories have no order"),
        ({"monotonic_cst": [1, 0]}, "2 entries, but X has 7"),
        ({"monotonic_cst": {"a": 1}}, "needs two classes"),
        ({"interaction_cst": [[0, 7]]}, "position from 0 to 6"),
        ({"interaction_cst": ["a", "b"]}, "list of lists"),
    ],
)
def test_a_bad_constraint_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(**parameters).fit(X, np.arange(N) % 3)


LOSSES = {
    "squared_error": lambda y, score: (y - score) ** 2 / 2,
    "absolute_error": lambda y, score: np.abs(y - score),
    "poisson": lambda y, score: np.exp(score) - y * score,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_each_step_minimises_the_l1_penalised_loss(loss):
    one_tree = {"n_estimators": 1, "learning_rate": 1, "max_leaf_nodes": 6, "leaf_fit": "exact"}
    model = GradientBoostingRegressor(loss, l1_regularization=15, **one_tree).fit(X[["a", "c"]], Y)
    scores = np.log(model.predict(X)) if loss == "poisson" else model.predict(X)
    start = {"squared_error": Y.mean(), "absolute_error": Y.median(), "poisson": np.log(Y.mean())}[
        loss
    ]
    assert len(set(scores)) > 2
    for score in set(scores):
        trials, y = score + np.linspace(-1, 1, 201), Y.to_numpy()[scores == score, None]
        totals = LOSSES[loss](y, trials).sum(axis=0) + 15 * np.abs(trials - start)
        assert totals[100] <= totals.min() + 1e-6


def test_no_split_gains_less_than_the_minimum():
    def gains(least):
        model = GradientBoostingRegressor(
            n_estimators=5, learning_rate=0.1, min_split_gain=least
        ).fit(X, Y)
        nodes = model.model_.forest.nodes
        return nodes["gain"][nodes["feature"] >= 0]

    assert gains(0).min() < 100 <= gains(100).min()
    assert_allclose(gains(0)[0], gains(100)[0])
