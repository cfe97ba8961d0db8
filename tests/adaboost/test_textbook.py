"""Each algorithm against its statement, its identities and its published behaviour."""

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import as_classes, regression_sample, weights_around_one
from scipy.special import expit, softmax
from sklearn.datasets import make_hastie_10_2
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from stagewise import AdaBoostClassifier, AdaBoostRegressor, LogitBoostClassifier

X, TARGET = regression_sample(400, n_values=10_000)
SIGNS = 2 * as_classes(TARGET) - 1
WEIGHTS = weights_around_one(len(X))


@pytest.fixture(scope="module", params=["gini", "error"])
def discrete(request):
    return AdaBoostClassifier(n_estimators=60, criterion=request.param).fit(X, SIGNS)


@pytest.fixture(scope="module")
def spheres():
    X, y = make_hastie_10_2(12_000, random_state=1)
    return (X[:2000], y[:2000]), (X[2000:], y[2000:])


def test_weights_follow_from_the_textbook_update(discrete):
    w = np.full(len(X), 1 / len(X))
    rounds = zip(discrete.estimators_, discrete.staged_sample_weights(X, SIGNS), strict=True)
    for number, (learner, shown) in enumerate(rounds):
        assert_allclose(shown, w, rtol=1e-9)
        wrong = learner.predict(X) != SIGNS
        error = w @ wrong
        assert discrete.estimator_errors_[number] == pytest.approx(error, rel=1e-9)
        assert discrete.estimator_weights_[number] == pytest.approx(np.log(1 / error - 1))
        w = w * np.exp(discrete.estimator_weights_[number] * wrong)
        w /= w.sum()


def test_the_last_learner_is_a_coin_toss_under_the_new_weights(discrete):
    later_weights = list(discrete.staged_sample_weights(X, SIGNS))[1:]
    scores = discrete.staged_decision_function(X)
    for learner, w, f in zip(discrete.estimators_, later_weights, scores, strict=False):
        assert_allclose(w, softmax(-SIGNS * f), rtol=1e-9)
        assert w @ (learner.predict(X) != SIGNS) == pytest.approx(0.5, abs=1e-10)


def test_the_exponential_loss_is_a_falling_product_that_bounds_the_error(discrete):
    errors = discrete.estimator_errors_
    losses = np.array([np.exp(-SIGNS * f).mean() for f in discrete.staged_decision_function(X)])
    assert_allclose(losses, np.cumprod(2 * np.sqrt(errors * (1 - errors))), rtol=1e-9)
    assert_allclose(discrete.history_["train_loss"], losses, rtol=1e-9)
    assert (np.diff(losses) < 0).all()
    assert (1 - np.array(list(discrete.staged_score(X, SIGNS))) <= losses).all()


def test_scores_probabilities_and_margins_of_two_classes(discrete):
    betas = discrete.estimator_weights_ / 2
    f = betas @ [learner.predict(X) for learner in discrete.estimators_]
    assert_allclose(discrete.decision_function(X), f, atol=1e-12)
    assert_allclose(discrete.predict_proba(X)[:, 1], expit(2 * f))
    assert_allclose(discrete.margins(X, SIGNS), SIGNS * f / np.abs(betas).sum(), atol=1e-12)


def test_scores_probabilities_and_margins_of_samme():
    y = as_classes(TARGET, 4)
    model = AdaBoostClassifier(n_estimators=20, learning_rate=0.7).fit(X, y)
    errors, alphas = model.estimator_errors_, model.estimator_weights_
    assert_allclose(alphas, 0.7 * (np.log(1 / errors - 1) + np.log(3)))
    votes = sum(a * np.eye(4)[h.predict(X)] for a, h in zip(alphas, model, strict=True))
    assert_allclose(model.decision_function(X), votes)
    assert_allclose(model.predict_proba(X), softmax(votes, axis=1))
    leads = np.array([row[k] - np.delete(row, k).max() for row, k in zip(votes, y, strict=True)])
    assert_allclose(model.margins(X, y), leads / alphas.sum(), atol=1e-12)
    own = votes[np.arange(len(y)), y] - votes.mean(axis=1)
    assert model.history_["train_loss"][-1] == pytest.approx(np.exp(-own).mean())


def test_the_error_criterion_finds_the_stump_of_least_weighted_error():
    model = AdaBoostClassifier(n_estimators=15, criterion="error").fit(X, SIGNS)
    sides = np.concatenate([column <= column[:, None] for column in X.T])
    disagrees = sides != (SIGNS > 0)
    for error, w in zip(
        model.estimator_errors_, model.staged_sample_weights(X, SIGNS), strict=True
    ):
        assert error == pytest.approx(min((disagrees @ w).min(), (~disagrees @ w).min()), abs=1e-6)


def test_margins_keep_growing_after_the_training_error_is_zero():
    y = np.sign(X[:, 0] + X[:, 1])
    model = AdaBoostClassifier(n_estimators=600).fit(X, y)
    first = list(model.staged_score(X, y)).index(1.0)
    assert first < 300
    assert model.history_["train_loss"][-1] < model.history_["train_loss"][first] / 2
    early = AdaBoostClassifier(n_estimators=first + 1).fit(X, y)
    assert model.margins(X, y).min() > 2 * early.margins(X, y).min() > 0


@pytest.mark.parametrize(("n_classes", "depth", "rate"), [(2, 1, 1), (2, 2, 0.5), (4, 1, 1)])
def test_errors_equal_those_of_scikit_learn(n_classes, depth, rate):
    y, tree = as_classes(TARGET, n_classes), DecisionTreeClassifier(max_depth=depth)
    ours, theirs = (
        kind(tree, n_estimators=40, learning_rate=rate, random_state=0).fit(X, y, WEIGHTS)
        for kind in (AdaBoostClassifier, sklearn.ensemble.AdaBoostClassifier)
    )
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-9)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-8)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("model", "lowest", "highest"),
    [
        (AdaBoostClassifier(n_estimators=1), 0.44, 0.48),
        (AdaBoostClassifier(n_estimators=400), 0.11, 0.12),
        (AdaBoostClassifier(n_estimators=400, algorithm="real"), 0.05, 0.06),
        (AdaBoostClassifier(n_estimators=400, algorithm="gentle"), 0.05, 0.06),
        (LogitBoostClassifier(n_estimators=400), 0.05, 0.065),
    ],
)
def test_nested_spheres(spheres, model, lowest, highest):
    training, test = spheres
    assert lowest <= 1 - model.fit(*training).score(*test) <= highest


def test_test_error_keeps_falling_after_the_training_error_is_zero(spheres):
    training, test = spheres
    model = AdaBoostClassifier(n_estimators=600, max_leaf_nodes=8).fit(*training)
    first = list(model.staged_score(*training)).index(1.0)
    accuracies = list(model.staged_score(*test))
    assert accuracies[-1] > accuracies[first] + 0.005


def test_flipped_labels_gather_the_weight():
    y = np.sign(X[:, 0] + X[:, 1])
    y[:20] *= -1
    *_, weights = AdaBoostClassifier(n_estimators=100).fit(X, y).staged_sample_weights(X, y)
    assert weights[:20].mean() > 5 * weights[20:].mean()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("algorithm", ["real", "gentle"])
def test_real_and_gentle_against_a_plain_version(algorithm, n_classes):
    y = as_classes(TARGET, n_classes)
    signs = np.where(y[:, None] == np.arange(n_classes), 1, -1)[:, n_classes == 2 :]
    F, smoothing = np.zeros(signs.shape), 0.5 * (n_classes - 1) / len(X)
    for _ in range(10):
        for k, side in enumerate(signs.T):
            w = softmax(np.log(WEIGHTS) - side * F[:, k])
            leaves = DecisionTreeClassifier(max_depth=1).fit(X, side, w).apply(X)
            plus, minus = (np.bincount(leaves, w * (side == s))[leaves] for s in (1, -1))
            real = np.log((plus + smoothing) / (minus + smoothing)) / 2
            F[:, k] += 0.8 * (real if algorithm == "real" else (plus - minus) / (plus + minus))
    model = AdaBoostClassifier(algorithm=algorithm, n_estimators=10, learning_rate=0.8)
    model.fit(X, y, WEIGHTS)
    assert_allclose(model.decision_function(X).reshape(F.shape), F, atol=1e-5)
    p = expit(2 * np.hstack([-F, F]) if n_classes == 2 else 2 * F)
    assert_allclose(model.predict_proba(X), p / p.sum(axis=1, keepdims=True), atol=1e-5)
    assert_array_equal(model.margins(X, y) > 0, model.predict(X) == y)
    assert np.abs(model.margins(X, y)).max() < 1


@pytest.mark.parametrize("n_classes", [2, 6])
def test_logitboost_against_a_plain_version(n_classes):
    y = as_classes(TARGET, n_classes)
    truths = np.eye(n_classes)[y][:, n_classes == 2 :]
    model = LogitBoostClassifier(n_estimators=8, max_response=4).fit(X, y, WEIGHTS)
    F = np.zeros(truths.shape)
    for shown in model.staged_sample_weights(X, y, WEIGHTS):
        p = expit(F) if n_classes == 2 else softmax(F, axis=1)
        w, z = WEIGHTS[:, None] * p * (1 - p), np.clip((truths - p) / (p * (1 - p)), -4, 4)
        assert_allclose(shown.reshape(w.shape), w / w.sum(axis=0), rtol=1e-7)
        stump = DecisionTreeRegressor(max_depth=1)
        f = np.array([stump.fit(X, z[:, k], w[:, k]).predict(X) for k in range(F.shape[1])]).T
        F += f if n_classes == 2 else (1 - 1 / n_classes) * (f - f.mean(axis=1, keepdims=True))
    assert_allclose(model.decision_function(X).reshape(F.shape), F, atol=1e-8)


R2_LOSSES = {"linear": lambda d: d, "square": np.square, "exponential": lambda d: 1 - np.exp(-d)}


@pytest.mark.parametrize("loss", R2_LOSSES)
def test_r2_against_a_plain_version(loss):
    model = AdaBoostRegressor(loss=loss, n_estimators=15, learning_rate=0.7, random_state=0)
    model.fit(X, TARGET, WEIGHTS)
    w = WEIGHTS / WEIGHTS.sum()
    shown = model.staged_sample_weights(X, TARGET, WEIGHTS)
    for number, counts in enumerate(model.staged_resampling_counts(X, TARGET, WEIGHTS)):
        assert_allclose(next(shown), w, rtol=1e-9)
        assert counts.sum() == len(X)
        drawn, h = np.repeat(np.arange(len(X)), counts), model[number].predict(X)
        reference = DecisionTreeRegressor(max_depth=3).fit(X[drawn], TARGET[drawn])
        assert_allclose(h[drawn], reference.predict(X[drawn]), atol=1e-10)
        e = R2_LOSSES[loss](np.abs(TARGET - h) / np.abs(TARGET - h).max())
        beta = (w @ e) / (1 - w @ e)
        assert model.estimator_errors_[number] == pytest.approx(w @ e)
        assert model.estimator_weights_[number] == pytest.approx(0.7 * np.log(1 / beta))
        w = w * beta ** (0.7 * (1 - e))
        w /= w.sum()
    predictions, estimator_weights = (
        np.array([h.predict(X) for h in model]),
        model.estimator_weights_,
    )
    medians = np.quantile(
        predictions, 0.5, axis=0, weights=estimator_weights, method="inverted_cdf"
    )
    assert_array_equal(model.predict(X), medians)
    assert_array_equal(list(model.staged_predict(X))[-1], medians)


def test_r2_follows_a_wave_and_draws_where_the_fit_is_worst():
    x = np.linspace(-10, 10, 500)[:, None]
    y = (10 * (np.sin(x) + np.cos(4 * x)) + 0.3 * x).ravel()
    totals = []
    for loss in R2_LOSSES:
        model = AdaBoostRegressor(loss=loss, max_depth=5, n_estimators=100, random_state=0)
        assert model.fit(x, y).score(x, y) > 0.8 > model[0].score(x, y)
        counts = list(model.staged_resampling_counts(x, y))
        worst_last = sum(np.abs(y - learner.predict(x)) for learner in model[:5]).argsort()
        assert counts[5][worst_last[-100:]].sum() > 1.5 * counts[5][worst_last[:100]].sum()
        totals.append(sum(counts))
    assert np.corrcoef(totals)[np.triu_indices(3, 1)].max() < 0.99


@pytest.mark.filterwarnings("ignore:AdaBoost.R2 ended")
def test_r2_draws_again_when_a_round_is_rejected():
    once, model = (
        AdaBoostRegressor(n_estimators=200, max_depth=1, max_draws=n, random_state=0).fit(X, TARGET)
        for n in (1, 10)
    )
    assert model.n_estimators_ > once.n_estimators_
    assert 1 < model.history_["draws"].max() <= 10
    assert (model.estimator_errors_ < 0.5).all()


def test_r2_says_when_and_why_it_ended():
    constant, y = np.ones((100, 1)), np.arange(100) % 2
    with pytest.warns(
        UserWarning, match=r"after 1 of 50 rounds: all max_draws=2 resamples .* 0\.5 or more"
    ):
        model = AdaBoostRegressor(random_state=0).fit(constant, y)
    assert model.predict(constant[:1]) == pytest.approx(0.5, abs=0.2)


def test_a_perfect_learner_ends_the_fit_and_decides_the_vote():
    y = as_classes(TARGET)
    model = AdaBoostClassifier(max_depth=9, n_estimators=200, warm_start=True).fit(X, y)
    estimator_weights = model.estimator_weights_
    assert 1 < len(estimator_weights) < 200
    assert model.estimator_errors_[-1] == 0
    assert estimator_weights[:-1].sum() < estimator_weights[-1] < np.inf
    assert_array_equal(model.predict(-X), model[-1].predict(-X))
    assert model.set_params(n_estimators=300).fit(X, y).n_estimators_ == len(estimator_weights)


def test_a_perfect_regressor_ends_the_fit():
    y = np.where(X[:, 0].round() > 0, 0.1, 0.7)
    model = AdaBoostRegressor(random_state=0).fit(X.round(), y)
    assert model.n_estimators_ == 1
    assert_allclose(model.predict(X.round()), y, rtol=1e-12)


def test_a_learner_worse_than_chance_is_kept_inverted():
    y = (np.arange(len(X)) % 4 == 0).astype(int)
    model = AdaBoostClassifier(DummyClassifier(strategy="constant", constant=1)).fit(X, y)
    assert_allclose(model.estimator_weights_, [-np.log(3)])
    assert_allclose(model.predict_proba(X[:2]), [[0.75, 0.25]] * 2)
    assert_allclose(model.margins(X, y), 1 - 2 * y)


def test_a_first_tree_with_no_weight_leaves_even_odds():
    with pytest.warns(UserWarning, match="no better than random") as caught:
        model = AdaBoostClassifier().fit(np.ones((6, 1)), list("abcabc"))
    assert caught[0].filename == __file__
    assert model.n_estimators_ == len(model.estimators_) == len(model.estimator_errors_) == 0
    assert_allclose(model.predict_proba([[1.0]]), 1 / 3)
