"""Ratios, products, statistics within groups and category crosses."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles.explaining import adopting, run_onnx

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, load
from stagewise.export.onnx.derived import derived_features
from stagewise.export.onnx.graph import Graph
from stagewise.export.onnx.inputs import declare_columns
from stagewise.features.screening import quantile_bins, screen
from stagewise.model.combinations import Combinations
from stagewise.model.derived import Derived
from stagewise.model.file import ModelFileError

N_ROWS = 3_000
RNG = np.random.default_rng(0)
TOWN, PLAN, SHOP = RNG.integers(0, [[12], [8], [8]], (3, N_ROWS))
DEBT, INCOME = RNG.lognormal(size=(2, N_ROWS))
EXCESS, NOISE = RNG.normal(size=(2, N_ROWS))
FRAME = pd.DataFrame(
    {
        "debt": DEBT,
        "income": INCOME,
        "price": EXCESS + 3 * np.sin(TOWN),
        "noise": np.where(RNG.random(N_ROWS) < 0.1, np.nan, RNG.normal(size=N_ROWS)),
        "town": [f"t{number}" for number in TOWN],
        "plan": [f"p{number}" for number in PLAN],
        "shop": [f"s{number}" for number in SHOP],
    }
)
RATIO = np.sin(3 * np.log(DEBT / INCOME))
DEVIATION = np.sin(3 * EXCESS)
CROSS = RNG.normal(size=(8, 8))[PLAN, SHOP]
Y = RATIO + DEVIATION + CROSS + NOISE / 10
KINDS = ["arithmetic", "group_statistics", "crosses"]


def fit(X=FRAME, y=Y, kinds=KINDS, arguments=None, **parameters):
    settings = {"n_estimators": 30, "learning_rate": 0.2, "random_state": 0} | parameters
    return GradientBoostingRegressor(derived_features=kinds, **settings).fit(
        X, y, **arguments or {}
    )


def features(estimator):
    """Each derived feature's name, and the names of its columns."""
    entries = json.loads(estimator.to_json())["derived"]
    return {entry["name"]: set(entry["sources"]) for entry in entries}


@pytest.fixture(scope="module")
def model():
    return fit()


def test_what_the_target_was_made_of_is_found(model):
    names = features(model).keys()
    assert names & {"debt / income", "income / debt"}
    assert "deviation(price by town)" in names
    assert names & {"statistic(plan, shop)[0]", "statistic(shop, plan)[0]"}


@pytest.mark.parametrize(
    ("signal", "kind"), [(RATIO, "arithmetic"), (DEVIATION, "group_statistics")]
)
def test_the_search_keeps_what_helps_and_its_choice_repeats_the_model(signal, kind):
    X, y, new = FRAME[:2000], (signal + NOISE / 10)[:2000], FRAME[2000:]
    model = GradientBoostingRegressor(random_state=0).fit(X, y)
    plain = GradientBoostingRegressor(derived_features=None, random_state=0).fit(X, y)
    assert kind in model.chosen_parameters_["derived_features"]
    errors = [np.std(each.predict(new) - signal[2000:]) for each in (model, plain)]
    assert errors[0] < 0.7 * errors[1]
    again = GradientBoostingRegressor(**model.chosen_parameters_, random_state=0).fit(X, y)
    assert_array_equal(again.predict(new), model.predict(new))


def test_the_search_keeps_nothing_for_noise():
    model = GradientBoostingClassifier(random_state=0).fit(FRAME, NOISE > 0)
    assert not set(KINDS) & set(model.chosen_parameters_["derived_features"])


def test_the_boosters_of_a_small_table_share_the_arithmetic_out():
    trees = pd.DataFrame(fit(y=RATIO, kinds=["arithmetic"], n_models=5).trees_to_frame())
    boosters = (trees["tree"] % 5).groupby(trees["feature"]).nunique()
    assert set(boosters[FRAME.columns]) == {5} and boosters.drop(FRAME.columns).max() == 2


def test_screening_passes_over_noise_copies_and_known_features():
    first, second, *others = map(quantile_bins, RNG.normal(size=(40, N_ROWS)))
    residuals = (first / 2 + second / 4 + NOISE)[:, None].astype(np.float32)
    assert screen([*others, second, second, first], [first], residuals, 10, 4.0) == [len(others)]


def every_operation(model):
    """The model with each operation once, and rows that hold every pair of awkward numbers."""
    operands = np.array([*([how, 0, 1] for how in range(4)), [4, 0, 4], [5, 0, 4]])
    combinations = Combinations(
        operands, np.ones((6, 2)), standards=np.ones((6, 3, 4)), slopes=np.zeros((6, 2))
    )
    means = [np.zeros(0)] * 4 + [np.array([0.5, 1.1, -2.3])] * 2
    derived = Derived(combinations=combinations.with_means(means))
    cells = [0.0, -0.0, 0.1, -7.3, 1e-320, 1e-30, 1e30, -1e308, np.inf, -np.inf, np.nan]
    first, second = (each.ravel() for each in np.meshgrid(cells, cells))
    towns = np.resize([*model.model_.schema.column(4).categories[:3], "unseen"], len(first))
    return adopting(model, derived=derived), FRAME[: len(first)].assign(
        debt=first, income=second, town=towns
    )


def test_values_are_those_of_numpy_or_else_missing():
    model, rows = every_operation(fit(kinds=None))
    a, b, means = rows["debt"], rows["income"], np.resize([1.1, -2.3, 0.5, 0.5], len(rows))
    with np.errstate(over="ignore"):
        expected = np.column_stack([a + b, a - b, a * b, a / b, means, a - means]).astype("f4")
    assert_array_equal(model.encode(rows)[:, 7:], np.where(np.isinf(expected), np.nan, expected))


def test_onnx_agrees_to_the_bit():
    estimator, rows = every_operation(fit(kinds=None))
    model, graph = estimator.model_, Graph()
    parts = derived_features(declare_columns(graph, model), model.derived, model.schema)
    graph.output("features", graph.hstack(*parts), np.float64, 6)
    found = run_onnx(graph.finish(), {name: rows[name].to_numpy() for name in rows})["features"]
    assert_array_equal(found, estimator.encode(rows)[:, 7:])


def test_group_means_are_weighted():
    weights = np.where(EXCESS > 0, 3.0, 1.0)
    model = fit(y=DEVIATION, kinds=["group_statistics"], arguments={"sample_weight": weights})
    found = model.encode(FRAME)[:, 7 + list(features(model)).index("deviation(price by town)")]
    means = np.bincount(TOWN, weights * FRAME["price"]) / np.bincount(TOWN, weights)
    assert_allclose(found, FRAME["price"] - means[TOWN], atol=0.03)  # the extremes are clipped


def test_what_an_offset_explains_is_not_proposed():
    with_offset = fit(y=3 * RATIO + DEVIATION, arguments={"offset": 3 * RATIO})
    assert (
        features(with_offset)
        == features(fit(y=DEVIATION))
        != features(fit(y=3 * RATIO + DEVIATION))
    )


def test_constraints_decide_which_columns_are_combined():
    assert not any("debt" in own for own in features(fit(monotonic_cst={"debt": 1})).values())
    assert not features(fit(interaction_cst="pairwise"))
    groups = [{"debt", "income", "plan"}, {"price", "town", "shop", "noise"}]
    sources = features(fit(interaction_cst=groups)).values()
    assert {"debt", "income"} in sources and {"price", "town"} in sources
    assert all(own <= groups[0] or own <= groups[1] for own in sources)


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_huge_and_tiny_columns_keep_their_ratio(size):
    X = FRAME.assign(debt=DEBT * size, income=INCOME * size, price=FRAME["price"] * size)
    X.loc[:9, "debt"], X.loc[5:14, "income"], X.loc[20:29, "price"] = np.inf, 0.0, -np.inf
    model = fit(X, RATIO)
    assert model.score(X, RATIO) > 0.95
    assert_allclose(
        model.predict_contributions(X[:50]).sum(axis=1), model.predict(X[:50]), atol=1e-6
    )


@pytest.mark.parametrize("size", [2.0**-900, 2.0**900])
def test_the_columns_scale_changes_nothing_here_or_in_onnx(model, size):
    X = FRAME.assign(**FRAME.select_dtypes(float) * size)
    scaled = fit(X)
    assert_array_equal(scaled.predict(X), model.predict(FRAME))
    found, *_ = run_onnx(scaled.to_onnx(), {name: X[name].to_numpy() for name in X}).values()
    assert_allclose(found.ravel(), scaled.predict(X), atol=1e-9)


def test_a_duration_is_found_between_two_times():
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 500, N_ROWS), "D")
    days = RNG.integers(0, 200, N_ROWS)
    X = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(days, "D"), "debt": DEBT})
    assert list(features(fit(X, days // 20 % 2))) in (["start - end"], ["end - start"])


def test_credit_goes_to_the_users_columns(model):
    contributions = model.predict_contributions(FRAME[:300])
    assert_allclose(contributions.sum(axis=1), model.predict(FRAME[:300]), atol=1e-6)
    for sizes in model.feature_importances_, np.abs(contributions[:, :-1]).mean(axis=0):
        assert sizes[3] < 0.2 * np.delete(sizes, 3).min()


def test_saved_models_single_rows_and_threads_agree(model, tmp_path):
    model.save(tmp_path / "model")
    batch = model.predict(FRAME)
    assert_array_equal(load(tmp_path / "model").predict(FRAME), batch)
    assert_array_equal([model.predict(FRAME[row : row + 1])[0] for row in range(5)], batch[:5])
    assert_array_equal(fit(n_jobs=1).predict(FRAME), batch)


def test_sparse_tables_get_the_same_features():
    X = FRAME[["debt", "income", "price"]].to_numpy() * (RNG.random((N_ROWS, 3)) < 0.8)
    sparse = fit(scipy.sparse.csr_array(X), RATIO, [*KINDS, "pairs"], n_models=2)
    assert len(sparse.model_.derived.combinations)
    expected = fit(X, RATIO, [*KINDS, "pairs"], n_models=2).predict(X)
    assert_array_equal(sparse.predict(scipy.sparse.csr_array(X)), expected)


def test_a_warm_start_continues_the_same_model(model):
    resumed = fit(n_estimators=10, warm_start=True).set_params(n_estimators=30).fit(FRAME, Y)
    assert_array_equal(resumed.predict(FRAME), model.predict(FRAME))


def test_new_categories_leave_the_old_means_in_place():
    model = fit(max_bins=12, warm_start=True)
    before, old = model.encode(FRAME)[:, 7:], model.model_.schema.column(4).categories
    model.set_params(n_estimators=31).fit(FRAME.assign(town=FRAME["town"].mask(TOWN < 4, "new")), Y)
    assert model.model_.schema.column(4).categories[:12] != old
    assert_array_equal(model.encode(FRAME)[:, 7:], before)


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: {"operands": np.add(c.operands, [2, 0, 0])},
        lambda c: {"operands": np.add(c.operands, [0, 7, 0])},
        lambda c: {"operands": c.operands[:, [0, 2, 1]]},
        lambda c: {"operands": c.operands[:, :2]},
        lambda c: {"mean_counts": c.mean_counts[::-1]},
        lambda c: {"units": c.units[1:]},
        lambda c: {"means": c.means[1:]},
        lambda c: {"means": c.means * np.nan},
        lambda c: {"means": c.means.astype(np.float32)},
        lambda c: {"standards": c.standards * 0},
        lambda c: {"slopes": c.slopes[1:]},
        lambda c: {"slopes": c.slopes * np.nan},
    ],
)
def test_damaged_combinations_are_refused(model, damage):
    derived = model.model_.derived
    damaged = replace(derived.combinations, **damage(derived.combinations))
    with pytest.raises(ModelFileError):
        Derived.from_arrays(replace(derived, combinations=damaged).to_arrays(), model.model_.schema)
