"""Weak learners that the user brings."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

import stagewise
from stagewise import AdaBoostClassifier, AdaBoostRegressor, LogitBoostClassifier

pytestmark = pytest.mark.filterwarnings("ignore:AdaBoost.R2 ended")

X, TARGET = regression_sample(n_values=10_000)
TWO, THREE = as_classes(TARGET), np.array(["low", "mid", "top"])[as_classes(TARGET, 3)]


class OwnClassifier(DecisionTreeClassifier):
    """A subclass may do anything, so it never runs on the built-in grower."""


class OwnRegressor(DecisionTreeRegressor):
    pass


class RandomStump:
    """No weights, no `set_params`, no base class, and `fit` returns nothing."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def get_params(self, deep=True):
        return {"random_state": self.random_state}

    def fit(self, X, y):
        self.column = np.abs(np.corrcoef(X.T, y)[-1, :-1]).argmax()
        self.cut = np.random.default_rng(self.random_state).uniform(-1.5, 1.5)
        is_high = X[:, self.column] > self.cut
        self.answers = np.array([np.median(y[~is_high]), np.median(y[is_high])]).round()

    def predict(self, X):
        return self.answers[(X[:, self.column] > self.cut).astype(int)]


STUMPS = [
    (AdaBoostClassifier, OwnClassifier, TWO),
    (AdaBoostClassifier, OwnClassifier, THREE),
    (partial(AdaBoostClassifier, algorithm="gentle"), OwnClassifier, TWO),
    (partial(AdaBoostClassifier, algorithm="gentle"), OwnRegressor, THREE),
    (LogitBoostClassifier, OwnRegressor, TWO),
    (LogitBoostClassifier, OwnRegressor, THREE),
]


@pytest.mark.parametrize(("kind", "tree", "y"), STUMPS)
def test_an_external_stump_gives_the_model_that_ours_does(kind, tree, y):
    make = partial(kind, n_estimators=8, early_stopping=True, random_state=0)
    weights = weights_around_one(len(X)) * (np.arange(len(X)) > 10)
    external, ours = make(tree(max_depth=1)).fit(X, y, weights), make().fit(X, y, weights)
    assert isinstance(np.ravel(external.estimators_)[0], tree)
    assert_allclose(external.history_["train_loss"], ours.history_["train_loss"], rtol=1e-5)
    # A held-out row may fall between their thresholds, so they need not stop at the same round.
    stages = list(zip(external.staged_predict_proba(X), ours.staged_predict_proba(X), strict=False))
    assert np.isclose(*stages[-1], atol=1e-5).mean() > 0.95


@pytest.mark.parametrize(
    ("kind", "tree", "y"),
    [
        *STUMPS,
        (partial(AdaBoostClassifier, algorithm="real"), OwnClassifier, THREE),
        (AdaBoostRegressor, OwnRegressor, TARGET),
    ],
)
def test_continuing_from_a_pickle_equals_one_fit(kind, tree, y):
    make = partial(kind, tree(max_depth=2, max_features=2), warm_start=True, random_state=0)
    model = pickle.loads(pickle.dumps(make(n_estimators=3).fit(X, y)))
    whole = make(n_estimators=6).fit(X, y)
    assert_array_equal(
        scores_of(model.set_params(n_estimators=6).fit(X, y), X), scores_of(whole, X)
    )
    assert_array_equal(list(model.staged_predict(X))[-1], whole.predict(X))
    assert_array_equal(model.predict(X[:1]), whole.predict(X)[:1])
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_real_adaboost_adds_half_the_log_odds_of_an_external_learner():
    model = AdaBoostClassifier(GaussianNB(), algorithm="real", n_estimators=1).fit(X, TWO)
    p = GaussianNB().fit(X, TWO).predict_proba(X) + 0.5 / len(X)
    assert_allclose(model.decision_function(X), np.log(p[:, 1] / p[:, 0]) / 2, atol=1e-9)


def test_a_weighted_learner_is_boosted_as_scikit_learn_boosts_it():
    ours, theirs = (
        kind(GaussianNB(), n_estimators=4).fit(X, THREE)
        for kind in (AdaBoostClassifier, sklearn.ensemble.AdaBoostClassifier)
    )
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours[2].predict(X), theirs[2].predict(X))


@pytest.mark.parametrize("learner", [KNeighborsClassifier(15), RandomStump()])
def test_a_learner_that_takes_no_weights_gets_resamples(learner):
    model, again = (AdaBoostClassifier(learner, random_state=0).fit(X, TWO) for _ in range(2))
    accuracies = list(model.staged_score(X, TWO))
    assert accuracies[-1] > accuracies[0] + 0.03
    assert_array_equal(model.decision_function(X), again.decision_function(X))


def test_a_duck_typed_regressor():
    model = AdaBoostRegressor(RandomStump(), n_estimators=5, random_state=0).fit(X, TARGET)
    assert len({learner.random_state for learner in model}) == 5
    assert np.isin(model.predict(X), [learner.answers for learner in model]).all()


def test_a_resample_of_one_class_does_not_end_in_an_error():
    y = np.arange(len(X)) == 0
    model = AdaBoostClassifier(make_pipeline(LogisticRegression()), n_estimators=1)
    for seed in range(8):
        assert model.set_params(random_state=seed).fit(X, y).score(X, y) > 0.99


def test_categories_reach_a_learner_as_codes():
    frame = pd.DataFrame({"town": ["a", "b", "c", None] * 50, "n": 1.0})
    y = np.tile([0.0, 5.0, 1.0, 9.0], 50)
    learner = make_pipeline(OneHotEncoder(sparse_output=False), LinearRegression())
    model = AdaBoostRegressor(learner, n_estimators=3, random_state=0).fit(frame, y)
    assert_allclose(model.predict(pd.DataFrame({"n": 1.0, "town": ["b", "new"]})), [5, 9])


@pytest.mark.parametrize(
    "size", [{}, {"max_depth": 3}, {"max_leaf_nodes": 5, "min_samples_leaf": 9}]
)
def test_a_plain_tree_runs_on_our_grower_and_can_be_saved(size, tmp_path):
    asked = DecisionTreeClassifier(random_state=1, **size)
    AdaBoostClassifier(asked, n_estimators=3, warm_start=True).fit(X, TWO).save(tmp_path / "model")
    model = stagewise.load(tmp_path / "model").set_params(n_estimators=6).fit(X, TWO)
    ours = AdaBoostClassifier(n_estimators=6, **{"max_depth": None} | size).fit(X, TWO)
    assert_array_equal(model.decision_function(X), ours.decision_function(X))


@pytest.mark.parametrize(
    "tree",
    [
        DecisionTreeClassifier(max_depth=2, criterion="entropy"),
        DecisionTreeClassifier(max_depth=2, class_weight={0: 1, 1: 3}),
        DecisionTreeClassifier(max_depth=2, min_samples_leaf=0.1),
        DecisionTreeClassifier(max_depth=2, monotonic_cst=np.array([1, 0, 0, 0])),
        ExtraTreeClassifier(max_depth=2),
        DecisionTreeRegressor(max_depth=2, min_samples_leaf=5),
    ],
)
def test_any_other_tree_stays_itself(tree):
    kind = AdaBoostRegressor if isinstance(tree, DecisionTreeRegressor) else AdaBoostClassifier
    assert type(kind(tree, n_estimators=2).fit(X, TWO)[0]) is type(tree)


def test_saving_says_to_use_pickle_and_writes_nothing(tmp_path):
    model = AdaBoostClassifier(GaussianNB(), n_estimators=2).fit(X, TWO)
    with pytest.raises(TypeError, match=r"GaussianNB learners\. Use pickle"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": GaussianNB}, "fit, predict and get_params"),
        ({"estimator": LinearRegression()}, "not one of the classes"),
        ({"estimator": SVC(), "algorithm": "real"}, "SVC has no predict_proba"),
        ({"estimator": GaussianNB(), "max_depth": 2}, "max_depth is for the built-in trees"),
        ({"estimator": GaussianNB(), "criterion": "error"}, "criterion is for the built-in trees"),
        ({"estimator": GaussianNB(), "checkpoint": "model"}, "checkpoint is a model file"),
    ],
)
def test_what_cannot_work_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(**parameters).fit(X, TWO)


def test_warm_start_does_not_mix_kinds_of_learner():
    model = AdaBoostClassifier(n_estimators=2, warm_start=True).fit(X, TWO)
    with pytest.raises(ValueError, match="cannot mix"):
        model.set_params(estimator=GaussianNB(), n_estimators=4).fit(X, TWO)
