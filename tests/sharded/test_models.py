"""However the rows are partitioned, the model is the one that a single machine fits."""

import numpy as np
import pandas as pd
import pytest
from oracles import losses
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from stagewise.backends.cpu.splitting import exchange


def make_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    towns = (rng.random(n_rows) ** 2 * 40).astype(int)
    signal = np.sin(2 * table.a) + table.b * table.c + np.cos(towns) + rng.normal(0, 0.4, n_rows)
    table["town"], table["floors"] = [f"t{town}" for town in towns], rng.integers(0, 5, n_rows)
    table["rare"] = (rng.random(n_rows) < 0.02) * rng.normal(size=n_rows)
    table.loc[rng.random(n_rows) < 0.1, ["b", "town"]] = None
    return table, signal.to_numpy()


X, Y = make_table(1500)
RNG = np.random.default_rng(1)
WEIGHTS = RNG.lognormal(0, 2, len(Y)) * (RNG.random(len(Y)) > 0.1)
OFFSETS = RNG.normal(0, 0.3, len(Y))
COUNTS = RNG.poisson(np.exp(Y / 2)).astype(float)
CLASSES = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 1])]

FEW = {"n_estimators": 8, "learning_rate": 0.1, "max_leaf_nodes": 12}
BY_GRADIENT = FEW | {"subsample": 0.4, "sampling": "gradient"}
WEAK = {"n_estimators": 8, "max_depth": 3}
Regressor, Classifier = GradientBoostingRegressor, GradientBoostingClassifier
CASES = {
    "squared_error": (Regressor(**FEW), Y),
    "absolute_error": (Regressor("absolute_error", **FEW), Y),
    "tied_medians": (Regressor("absolute_error", **FEW), COUNTS),
    "huber": (Regressor("huber", **FEW), Y),
    "quantiles": (Regressor("quantile", quantile=[0.1, 0.8], **FEW), Y),
    "l1_quantile": (Regressor("quantile", l1_regularization=2, **FEW), Y),
    "poisson": (Regressor("poisson", **FEW), COUNTS),
    "tweedie": (Regressor("tweedie", leaf_fit="exact", **FEW), COUNTS),
    "gamma": (Regressor("gamma", **FEW), np.exp(Y)),
    "custom": (Regressor(losses.PseudoHuber(), **FEW), Y),
    "two_targets": (Regressor(**FEW), np.column_stack([Y, COUNTS])),
    "sampled": (Regressor(subsample=0.6, max_features=0.5, rows_per_threshold=50, **FEW), Y),
    "by_gradient": (Classifier(**BY_GRADIENT), Y > 0),
    "medians_by_gradient": (Regressor("absolute_error", **BY_GRADIENT), Y),
    "vectors_by_gradient": (Classifier(vector_leaves=True, **BY_GRADIENT), CLASSES),
    "constrained": (Regressor(monotonic_cst={"a": 1}, interaction_cst="pairwise", **FEW), Y),
    "fold_ensemble": (Regressor(n_models=3, **FEW), Y),
    "unlimited": (
        Regressor(n_estimators=3, learning_rate=0.1, max_leaf_nodes=None, min_samples_leaf=1),
        Y,
    ),
    "binary": (Classifier(**FEW), Y > 0),
    "exponential": (Classifier("exponential", leaf_fit="exact", **FEW), Y > 0),
    "balanced": (Classifier(class_weight="balanced", **FEW), CLASSES),
    "exact_classes": (Classifier(leaf_fit="exact", **FEW), CLASSES),
    "vector_leaves": (Classifier(vector_leaves=True, subsample=0.8, **FEW), CLASSES),
    "discrete": (AdaBoostClassifier(n_estimators=8, criterion="error"), Y > 0),
    "samme": (AdaBoostClassifier(**WEAK), CLASSES),
    "limited": (
        AdaBoostClassifier(min_samples_leaf=9, min_weight_fraction_leaf=0.05, **WEAK),
        CLASSES,
    ),
    "tied_gains": (AdaBoostClassifier(n_estimators=4, max_leaf_nodes=150), Y > 0),
    "real": (AdaBoostClassifier(algorithm="real", **WEAK), CLASSES),
    "gentle": (AdaBoostClassifier(algorithm="gentle", **WEAK), Y > 0),
    "logitboost": (LogitBoostClassifier(**WEAK), CLASSES),
    "r2": (AdaBoostRegressor(learning_rate=0.3, **WEAK), Y),
}
each_case = pytest.mark.parametrize("case", CASES)


def case_of(name, **parameters):
    estimator, y = CASES[name]
    return clone(estimator).set_params(**parameters), y


@each_case
def test_plain_rows(check_sharded, case):
    estimator, y = case_of(case)
    check_sharded(estimator, X, y, n_workers=2, seed=len(case))


@pytest.mark.parametrize(("n_workers", "least_bytes"), [(2, 0), (3, 20_000), (8, 0)])
@pytest.mark.parametrize("case", ["sampled", "binary", "limited"])
def test_workers_that_share_out_the_columns(
    check_sharded, monkeypatch, case, n_workers, least_bytes
):
    """A copied column ties with its original on another worker. Of eight, some get no column."""
    monkeypatch.setattr(exchange, "_LEAST_SCATTERED_BYTES", least_bytes)
    estimator, y = case_of(case, n_estimators=3)
    check_sharded(estimator, X.assign(copy=X.a), y, n_workers=n_workers)


@each_case
def test_weights_and_early_stopping(check_sharded, case):
    estimator, y = case_of(case, early_stopping=True)
    check_sharded(estimator, X, y, sample_weight=WEIGHTS, seed=len(case))


@each_case
def test_workers_with_only_validation_rows_or_no_rows_at_all(check_sharded, case):
    estimator, y = case_of(case, early_stopping=True)
    validation = {"X_val": X[1200:], "y_val": y[1200:], "sample_weight_val": WEIGHTS[1200:]}
    layout = np.array([0, 700, 1200]), np.array([2, 1])
    check_sharded(estimator, X[:1200], y[:1200], n_workers=4, layout=layout, **validation)


@pytest.mark.parametrize("case", ["squared_error", "huber", "poisson", "binary", "balanced"])
def test_offsets(check_sharded, case):
    estimator, y = case_of(case)
    offsets = OFFSETS[:, None] * [1, -1, 2] if y is CLASSES else OFFSETS
    check_sharded(estimator, X, y, offset=offsets, sample_weight=WEIGHTS)


@pytest.mark.parametrize("case", ["balanced", "samme", "logitboost"])
def test_each_worker_sees_one_class(check_sharded, case):
    order = np.argsort(Y)
    bounds = np.array([0, *np.searchsorted(Y[order], [-0.5, 1]), len(Y)])
    estimator, y = case_of(case, early_stopping=True)
    check_sharded(estimator, X.iloc[order], y[order], layout=(bounds, np.array([2, 0, 1])))


def test_a_class_and_a_worker_whose_rows_all_weigh_nothing(check_sharded):
    weights = (CLASSES != "middle") & (np.arange(len(Y)) >= 400)
    layout = np.array([0, 400, 900, len(Y)]), np.arange(3)
    model = check_sharded(case_of("balanced")[0], X, CLASSES, sample_weight=weights, layout=layout)
    assert model.classes_.tolist() == ["high", "low"]


@pytest.mark.parametrize("case", ["binary", "quantiles", "r2"])
def test_a_table_so_long_that_its_bins_come_from_a_sample(check_sharded, case):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(270_000, 4)).astype(np.float32)
    cells[:, 2], cells[:, 3] = cells[:, 2].round(), rng.random(len(cells)) < 1e-5
    y = cells[:, 0] * cells[:, 2] + cells[:, 1] + rng.normal(size=len(cells))
    check_sharded(case_of(case, n_estimators=2)[0], cells, y > 0 if case == "binary" else y)


@pytest.mark.parametrize("case", ["squared_error", "tied_gains"])
def test_a_table_that_one_machine_would_store_as_bundled_and_sparse_features(check_sharded, case):
    rng = np.random.default_rng(0)
    rare = rng.normal(size=(4000, 40)) * (rng.random((4000, 40)) < 0.02)
    cells = np.column_stack([rare, np.eye(30)[rng.integers(0, 30, 4000)], rng.normal(size=4000)])
    y = cells[:, ::5].sum(axis=1) + rng.normal(0, 0.2, 4000)
    estimator = case_of(case, max_bins=300, early_stopping=True)[0]
    check_sharded(estimator, cells, y > 0 if case == "tied_gains" else y)


def test_features_share_a_column_only_if_they_exclude_each_other_on_every_worker(check_sharded):
    rng = np.random.default_rng(0)
    flags = np.eye(40)[rng.integers(0, 40, 4000)]
    flags[-300:, 0], flags[:200, 1], flags[:, 2] = rng.random(300) < 0.9, np.nan, 0
    y = flags[:, ::3] @ rng.normal(size=14) + np.isnan(flags[:, 1]) + rng.normal(0, 0.1, 4000)
    layout = np.array([0, 2000, 3700, 4000]), np.array([0, 1, 3])
    check_sharded(
        Regressor(n_estimators=4, learning_rate=0.1), flags, y, n_workers=4, layout=layout
    )


def rich_table(n_rows):
    """With dates, and with categories so many that they get statistics."""
    (table, y), rng = make_table(n_rows), np.random.default_rng(2)
    shops, items = rng.integers(0, 90, (2, n_rows))
    table["shop"], table["item"] = shops.astype(str), pd.Categorical(items)
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D")
    return table, y + 2 * np.sin(shops) + np.cos(items) + (table.day.dt.day_of_week > 4).to_numpy()


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_every_kind_of_derived_feature(check_sharded, kind):
    table, y = rich_table(1500)
    features = ["calendar", "category_statistics", "components", "pairs"]
    estimator = kind(derived_features=features, n_models=2, **FEW)
    y = y if kind is Regressor else np.digitize(y, [-1, 1])
    layout = np.array([0, 300, 1000, 1500]), np.array([2, 0, 2])
    derived = check_sharded(
        estimator, table, y, sample_weight=WEIGHTS, layout=layout
    ).model_.derived
    assert len(derived.calendar) and len(derived.directions) > 8 and len(derived.grouped) > 0


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_generated_features(check_sharded, kind):
    rng = np.random.default_rng(0)
    (a, b), (town, plan) = rng.normal(size=(2, 1500)), rng.integers(0, 12, (2, 1500))
    table = pd.DataFrame({"a": a + 3 * np.sin(town), "b": b, "c": rng.normal(size=1500)})
    table["town"], table["plan"] = town.astype(str), plan.astype(str)
    y = a + b * table["c"].to_numpy() + 2 * rng.normal(size=(12, 12))[town, plan]
    y = y if kind is Regressor else np.digitize(y, [-1, 1])
    estimator = kind(derived_features=["arithmetic", "group_statistics", "crosses"], **FEW)
    layout = np.array([0, 300, 1000, 1500]), np.array([2, 0, 2])
    found = check_sharded(estimator, table, y, sample_weight=WEIGHTS, layout=layout).model_.derived
    assert len(found.combinations.means) and len(found.grouped)
    assert not found.combinations.mean_counts.all()


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
def test_the_defaults(check_sharded, loss):
    table, y = rich_table(400)
    if loss == "log_loss":
        estimator, y = Classifier(), y > 0
    else:
        estimator, y = Regressor(loss), np.exp(y / 4).round()
        y[7] = 1e7  # to be pulled in
    check_sharded(estimator.set_params(learning_rate=0.5), table, y, n_workers=2)


@pytest.mark.parametrize("argument", ["groups", "time"])
def test_every_worker_has_all_the_held_out_predictions(fit_together, assert_same_model, argument):
    estimator = Regressor(n_estimators=2, learning_rate=0.3, n_models=3, random_state=0)
    numbers = np.arange(len(Y))
    arguments = {"sample_weight": numbers % 5, argument: numbers // 4}
    workers = fit_together(estimator, X, Y, **arguments)
    expected = estimator.fit(X, Y, **arguments)
    for found in workers:
        assert_same_model(found, expected)
        np.testing.assert_array_equal(found.oof_predictions_, expected.oof_predictions_)


def test_the_defaults_when_they_validate_once_and_then_refit(check_sharded):
    model = check_sharded(Regressor(n_models=1, learning_rate=0.5), X, Y, n_workers=2)
    assert "refit_rounds" in model.model_.chosen


def check_resuming(fit_together, assert_same_model, case, **arguments):
    estimator, y = case_of(case, random_state=0, warm_start=True)
    expected = clone(estimator).fit(X, y, **arguments)
    begun = fit_together(estimator.set_params(n_estimators=2), X, y, **arguments)[0]
    begun.set_params(n_estimators=expected.n_estimators)
    assert_same_model(fit_together(begun, X, y, n_workers=2, seed=5, **arguments)[0], expected)


@each_case
def test_a_fit_can_be_resumed_by_other_workers(fit_together, assert_same_model, case):
    check_resuming(fit_together, assert_same_model, case, sample_weight=WEIGHTS)


@pytest.mark.parametrize("case", ["poisson", "quantiles", "fold_ensemble"])
def test_so_can_a_fit_with_offsets(fit_together, assert_same_model, case):
    check_resuming(fit_together, assert_same_model, case, offset=OFFSETS)


@pytest.mark.parametrize("argument", ["groups", "time", "qid"])
def test_one_worker_in_batches_may_have_groups(check_sharded, argument):
    kind = GradientBoostingRanker if argument == "qid" else Regressor
    estimator = kind(early_stopping=True, derived_features=["category_statistics"], **FEW)
    table, y = rich_table(1500)
    groups = {argument: np.arange(len(y)) // 20}
    check_sharded(estimator, table, np.digitize(y, [-1, 1]), n_workers=1, **groups)


def test_a_tree_takes_one_exchange_for_each_level_and_three_more(fit_together):
    def n_exchanges(n_rounds):
        estimator = Regressor(
            n_estimators=n_rounds, learning_rate=0.1, max_leaf_nodes=None, max_depth=4
        )
        return fit_together(estimator, X, Y, n_workers=2)[0].n_exchanges

    assert n_exchanges(3) - n_exchanges(2) == 4 + 3


def test_a_depth_from_a_numpy_grid_may_be_great(check_sharded):
    check_sharded(Regressor(n_estimators=2, learning_rate=0.1, max_depth=np.int64(70)), X, Y)


def test_a_bad_target_is_named_by_its_row_in_the_whole_table(fit_together):
    y = np.where(np.arange(len(Y)) == 1234, -1.0, COUNTS)
    with pytest.raises(ValueError, match="row 1234 of y is -1"):
        fit_together(case_of("poisson")[0], X, y, sample_weight=np.arange(len(y)) % 4)


def test_an_external_learner_is_refused(fit_together):
    with pytest.raises(ValueError, match="built-in trees"):
        fit_together(AdaBoostRegressor(LinearRegression()), X[["a"]], Y)


@pytest.mark.filterwarnings("ignore:Rows of the smaller classes")
@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_copies_in_other_partitions_are_kept_together(check_sharded, noise):
    random = np.random.default_rng(0)
    cells, y = random.normal(size=(500, 5)), random.random(500) < 0.3
    rows = random.permutation(np.arange(500).repeat(1 + (y if noise == 0 else 2)))
    table = pd.DataFrame(
        cells[rows] + random.normal(0, noise, (len(rows), 5)), columns=list("abcde")
    )
    table["shop"] = (rows % 90).astype(str)
    model = check_sharded(Classifier(), table, y[rows], n_workers=3)
    assert model.history_["validation_loss"].min() > 0.5
