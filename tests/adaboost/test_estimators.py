"""What must hold for every member of the family: awkward input, continuing, saving, stopping."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from sklearn.base import is_classifier

import stagewise
from stagewise import AdaBoostClassifier, AdaBoostRegressor, LogitBoostClassifier
from stagewise.model.file import ModelFileError

pytestmark = pytest.mark.filterwarnings("ignore:AdaBoost.R2 ended", "error::RuntimeWarning")

X, TARGET = regression_sample()
WEIGHTS = weights_around_one(len(X))
CLASSIFIERS = {
    "discrete": AdaBoostClassifier,
    "real": partial(AdaBoostClassifier, algorithm="real"),
    "gentle": partial(AdaBoostClassifier, algorithm="gentle"),
    "logitboost": LogitBoostClassifier,
}
each_classifier = pytest.mark.parametrize("kind", CLASSIFIERS.values(), ids=CLASSIFIERS)


class Case:
    def __init__(self, name, n_classes):
        self.kind, self.n_classes = CLASSIFIERS.get(name, AdaBoostRegressor), n_classes
        self.y = self.labels(TARGET)

    def __call__(self, **parameters):
        return self.kind(**{"n_estimators": 12, "random_state": 0} | parameters)

    def labels(self, target):
        return as_classes(target, self.n_classes) if self.n_classes else target


@pytest.fixture(params=[*((n, k) for n in CLASSIFIERS for k in (2, 3)), ("r2", 0)], ids=str)
def case(request):
    return Case(*request.param)


def assert_same(model, other, table=X):
    assert_array_equal(scores_of(model, table), scores_of(other, table))
    assert model.history_.keys() == other.history_.keys()
    for name, values in model.history_.items():
        assert_array_equal(values, other.history_[name])


def test_threads_do_not_change_the_model(case):
    X, target = regression_sample(20_000, n_values=1000)
    y, weights = case.labels(target), weights_around_one(len(X))
    assert_same(*(case(n_jobs=n, early_stopping=True).fit(X, y, weights) for n in (1, 3)))


@pytest.mark.parametrize("stops", [False, True])
def test_continuing_from_a_file_equals_one_fit(case, stops, tmp_path):
    make = partial(case, early_stopping=stops, max_depth=2, warm_start=True)
    make(n_estimators=5).fit(X, case.y, WEIGHTS).save(tmp_path / "model")
    continued = stagewise.load(tmp_path / "model").set_params(n_estimators=12)
    assert_same(continued.fit(X, case.y, WEIGHTS), make().fit(X, case.y, WEIGHTS))


def test_checkpoint_and_pickle(case, tmp_path):
    model = case(checkpoint=tmp_path / "model", checkpoint_seconds=0).fit(X, case.y)
    for copy in stagewise.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_same(copy, model)
        assert_array_equal(copy.feature_importances_, model.feature_importances_)


def test_only_the_ratios_of_weights_matter(case):
    expected = scores_of(case().fit(X, case.y, WEIGHTS), X)
    for factor in 1e-250, 7.0, 1e250:
        assert_allclose(scores_of(case().fit(X, case.y, factor * WEIGHTS), X), expected, atol=1e-5)


def test_rows_of_zero_weight_are_as_good_as_absent(case):
    is_kept = np.arange(len(X)) % 3 > 0
    y, weights = np.where(is_kept, case.y, 10**6), WEIGHTS * is_kept
    model = case().fit(X, y, weights)
    assert_same(model, case().fit(X[is_kept], y[is_kept], weights[is_kept]))
    for shown in model.staged_sample_weights(X, y, weights):
        assert not shown[~is_kept].any()
        assert_allclose(shown[is_kept].sum(axis=0), 1)


def test_one_enormous_weight_leaves_the_other_rows_learnable(case):
    weights = np.where(np.arange(len(X)) == 0, 1e6, 1)
    model = case(n_estimators=60, max_depth=3).fit(X, case.y, weights)
    assert model.score(X, case.y) > 0.7


def test_sparse_equals_dense(case):
    table = np.where(np.abs(X) < 1, 0, X)
    sparse = case().fit(scipy.sparse.csr_array(table), case.y)
    assert_same(sparse, case().fit(table, case.y), table)


def test_a_constant_column_changes_nothing(case):
    wider = np.column_stack([np.ones(len(X)), X])
    model = case().fit(wider, case.y)
    assert_array_equal(scores_of(model, wider), scores_of(case().fit(X, case.y), X))
    assert model.feature_importances_[0] == 0
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_categories_and_gaps_in_a_frame(case):
    rng = np.random.default_rng(0)
    codes, is_gap = rng.integers(0, 6, 600), rng.random(600) < 0.3
    frame = pd.DataFrame({"town": np.array(list("abcdef"))[codes], "n": rng.random(600)})
    frame.loc[is_gap, "n"] = np.nan
    y = np.minimum(codes % 2 + is_gap, (case.n_classes or 3) - 1)
    model = case(max_depth=2).fit(frame, y)
    assert model.score(frame[["n", "town"]], y) == pytest.approx(1)


def test_stages_end_at_the_model(case):
    model = case().fit(X, case.y)
    stages = list(model.staged_predict(X))
    assert len(stages) == model.n_estimators_ == len(model.estimators_) == 12
    assert_array_equal(stages[-1], model.predict(X))
    assert_array_equal(stages[4], case(n_estimators=5).fit(X, case.y).predict(X))
    assert_array_equal(model.predict(X[:1]), stages[-1][:1])


def test_early_stopping_keeps_the_best_round(case):
    X_val, target = regression_sample(seed=5)
    y_val = case.labels(target)
    model = case(n_estimators=500, max_depth=3, early_stopping=True, n_iter_no_change=7)
    model.fit(X, case.y, X_val=X_val, y_val=y_val, sample_weight_val=WEIGHTS)
    losses = model.history_["validation_loss"]
    assert model.n_estimators_ == losses.argmin() + 1 == len(losses) - 7
    if isinstance(model, LogitBoostClassifier):
        rows = [-np.log(p[np.arange(len(X)), y_val]) for p in model.staged_predict_proba(X_val)]
    elif is_classifier(model):
        rows = [predicted != y_val for predicted in model.staged_predict(X_val)]
    else:
        rows = [(predicted - y_val) ** 2 for predicted in model.staged_predict(X_val)]
    assert_allclose(losses[: len(rows)], np.average(rows, axis=1, weights=WEIGHTS))


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate": 3, "n_estimators": 300},
        {"learning_rate": 3, "n_estimators": 100, "max_depth": 6},
        {"max_depth": None, "n_estimators": 100},
    ],
)
def test_large_steps_stay_finite(case, parameters):
    assert_sound(case(**parameters).fit(X, case.y), case.y)


@pytest.mark.parametrize("name", [*CLASSIFIERS, "r2"])
def test_ten_thousand_rounds(name):
    case = Case(name, 0 if name == "r2" else 2)
    model = case(n_estimators=10_000, max_depth=4 if name == "r2" else 2).fit(X, case.y)
    assert model.n_estimators_ == 10_000 or name == "r2"
    assert_sound(model, case.y)


def assert_sound(model, y):
    assert np.isfinite(scores_of(model, X)).all()
    assert np.isfinite(model.feature_importances_).all()
    assert all(np.isfinite(values).all() for values in model.history_.values())
    if is_classifier(model):
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@each_classifier
@pytest.mark.parametrize("n_rows", [1, 9])
def test_one_class(kind, n_rows):
    model = kind().fit(X[:n_rows], ["only"] * n_rows)
    assert_array_equal(model.predict_proba(X), np.ones((len(X), 1)))
    assert set(model.predict(X)) == {"only"}


@pytest.mark.parametrize("n_rows", [1, 9])
def test_one_target(n_rows):
    assert_array_equal(AdaBoostRegressor().fit(X[:n_rows], [0.1] * n_rows).predict(X), 0.1)


@each_classifier
@pytest.mark.parametrize("fractions", [[0.7, 0.3], [0.99, 0.01], [0.6, 0.3, 0.1]])
def test_constant_columns_give_the_class_fractions(kind, fractions):
    y = np.repeat(np.arange(len(fractions)), (100 * np.array(fractions)).astype(int))
    assert_allclose(
        kind().fit(np.ones((100, 2)), y).predict_proba([[1, 1]])[0], fractions, atol=1e-4
    )


@each_classifier
def test_a_hundred_small_classes(kind):
    y = np.arange(1600) // 16
    table = y[:, None] + np.random.default_rng(0).normal(size=(1600, 2))
    model = kind(n_estimators=10, max_depth=3).fit(table, y)
    assert_allclose(model.predict_proba(table).sum(axis=1), 1)
    assert model.score(table, y) > 0.05


@each_classifier
def test_class_weight_multiplies_the_row_weights(kind):
    y = np.array(["no", "yes"])[as_classes(TARGET)]
    by_class = kind(class_weight={"no": 1, "yes": 4}).fit(X, y)
    assert_same(by_class, kind().fit(X, y, np.where(y == "yes", 4, 1)))


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1e200, 0), (1, 1e9)])
def test_r2_scales_and_shifts_with_its_target(scale, shift):
    plain, moved = (
        AdaBoostRegressor(n_estimators=10, random_state=0).fit(X, y).predict(X)
        for y in (TARGET, scale * TARGET + shift)
    )
    assert_allclose((moved - shift) / scale, plain, atol=1e-5)


def test_r2_learns_the_other_rows_beside_an_enormous_target():
    y = np.where(np.arange(len(X)) == 0, 1e6, TARGET)
    assert AdaBoostRegressor(random_state=0).fit(X, y).score(X[1:], y[1:]) > 0.5


def test_r2_never_draws_held_out_rows_and_its_counts_are_those_of_the_fit():
    model = AdaBoostRegressor(early_stopping=True, validation_fraction=0.3, random_state=0)
    counts = list(model.fit(X, TARGET).staged_resampling_counts(X, TARGET))
    for learner, drawn in zip(model, counts, strict=True):
        assert drawn @ learner.predict(X) == pytest.approx(drawn @ TARGET)
    assert np.count_nonzero(sum(counts)) <= counts[0].sum() == 210


def test_small_tables_get_exact_thresholds():
    x = np.arange(3000.0)[:, None]
    model = AdaBoostClassifier().fit(x, x[:, 0] > 1234)
    assert model[0].nodes_["threshold"][0] == 1234.5


def test_a_leaf_count_lifts_the_default_depth():
    y = as_classes(TARGET)
    assert AdaBoostClassifier().fit(X, y)[0].get_depth() == 1
    assert AdaBoostRegressor().fit(X, TARGET)[0].get_depth() == 3
    assert AdaBoostClassifier(max_leaf_nodes=8).fit(X, y)[0].get_n_leaves() == 8


def test_warm_start_refuses_another_algorithm():
    y = as_classes(TARGET, 3)
    model = AdaBoostClassifier(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="cannot change algorithm"):
        model.set_params(algorithm="real", n_estimators=60).fit(X, y)


@pytest.mark.parametrize("estimator_weights", [[], [1.0, -1.0], [1.0, np.nan]])
def test_a_file_whose_median_has_no_sound_weights_is_refused(estimator_weights, tmp_path):
    model = AdaBoostRegressor(n_estimators=2).fit(X, TARGET)
    history = {"estimator_weight": np.array(estimator_weights)} if estimator_weights else {}
    model.model_ = replace(model.model_, history=history)
    model.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="no weights for their median"):
        stagewise.load(tmp_path / "model")
