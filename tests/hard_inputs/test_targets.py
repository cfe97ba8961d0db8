"""Hard targets, labels and weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from sklearn.base import is_classifier

X, Y = regression_sample(600)
WEIGHTS = weights_around_one(len(Y))


def with_row_7(values, value):
    return np.where(np.isin(np.arange(len(values)), [7, 9]), value, values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": with_row_7(np.sign(Y), np.nan)}, r"\by\b.*row 7\b"),
        ({"y": with_row_7(np.sign(Y), -np.inf)}, r"\by\b.*row 7\b"),
        ({"sample_weight": with_row_7(WEIGHTS, -1)}, r"sample_weight.*row 7\b"),
        ({"sample_weight": with_row_7(WEIGHTS, np.nan)}, r"sample_weight.*row 7\b"),
        ({"sample_weight": with_row_7(WEIGHTS, np.inf)}, r"sample_weight.*row 7\b"),
        ({"sample_weight": 0 * WEIGHTS}, "sample_weight.*zero"),
        ({"sample_weight": WEIGHTS[1:]}, "sample_weight.*599"),
        ({"y": np.sign(Y)[1:]}, r"\by\b.*599"),
        ({"X": X[:0], "y": Y[:0]}, r"\bX\b"),
        ({"X_val": X, "y_val": with_row_7(np.sign(Y), np.nan)}, r"y_val.*row 7\b"),
    ],
)
def test_bad_arguments_are_named(subject, changes, message):
    with pytest.raises(ValueError, match=message):
        subject.new().fit(**{"X": X, "y": np.sign(Y)} | changes)


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_predictions_scale_and_shift_with_the_target(regressor, scale, shift):
    moved, plain = (regressor.scores(X, Y * scale + shift) - shift) / scale, regressor.scores(X, Y)
    assert np.abs(moved - plain).mean() < 0.02


def assert_mostly_learned(result, without_the_hardship, of_a_constant):
    assert (result - of_a_constant) / (without_the_hardship - of_a_constant) > 0.5


def test_one_enormous_target_does_not_round_the_others_away(fixed_regressor):
    y, table = np.append(1e6, Y[1:]), np.column_stack([X, np.arange(len(Y)) == 0])
    # Squared error starts from the mean, and needs about 100 rounds to come down from there.
    fits = [fixed_regressor.scores(table, t, n_estimators=150, min_samples_leaf=1) for t in (y, Y)]
    assert_mostly_learned(*(np.median(np.abs(scores - Y)) for scores in [*fits, np.median(Y)]))


@pytest.mark.parametrize("row", range(3))
def test_one_enormous_target_does_not_end_the_fit(default_regressor, row):
    """Squared error must give way near that row, but most rows are far from it."""
    X, y = regression_sample(5_000)
    scores = default_regressor.scores(X, np.where(np.arange(len(y)) == row, 1e6, y))
    assert np.median(np.abs(scores - y)) < 0.1 * 1e6 / len(y)


@pytest.mark.parametrize("row", range(0, 600, 100))
def test_one_enormous_weight_leaves_the_other_rows_learnable(subject, row):
    # The exponential loss starts 4 away from the other rows, and a round moves it 0.1 at most.
    rounds = {"n_estimators": 100} if subject.estimator.n_estimators == 30 else {}
    model = subject.fit(X, Y, np.where(np.arange(len(Y)) == row, 1e6, 1), **rounds)
    plain = subject.accuracy(subject.fit(X, Y, **rounds), X, Y)
    assert_mostly_learned(subject.accuracy(model, X, Y), plain, np.mean(Y > 0))


@pytest.mark.parametrize("factor", [1e-300, 1e-6, 3.0, 1e300])
def test_only_the_ratios_of_weights_matter(subject, factor):
    assert_allclose(
        subject.scores(X, Y, WEIGHTS * factor), subject.scores(X, Y, WEIGHTS), atol=1e-5
    )
    assert_array_equal(subject.scores(X, Y, np.full(len(Y), factor)), subject.scores(X, Y))


def test_rows_of_zero_weight_are_as_good_as_absent(subject):
    frame = pd.DataFrame(X).add_prefix("x").assign(c=as_classes(X[:, 0], 5).astype(str))
    y, is_kept = 1.0 * subject.target(Y), np.arange(len(Y)) % 4 > 0
    frame.loc[~is_kept, ["x0", "c"]], y[~is_kept] = (0.05, "other"), 1e9
    weighted = subject.new().fit(frame, y, WEIGHTS * is_kept)
    without = subject.new().fit(frame[is_kept], y[is_kept], WEIGHTS[is_kept])
    assert_array_equal(scores_of(weighted, frame), scores_of(without, frame))
    assert_array_equal(getattr(weighted, "classes_", []), getattr(without, "classes_", []))


@pytest.mark.parametrize("value", [0.0, 7.0, np.nan])
def test_constant_columns_give_the_best_constant(subject, value):
    table, y = np.full((400, 3), value), np.tile([2.0, 2.0, 2.0, -2.0], 100)
    model = subject.fit(table, y)
    assert np.ptp(scores_of(model, np.vstack([table[:1], X[:, :3]]))) == 0
    assert_array_equal(model.feature_importances_, 0)
    if is_classifier(model):
        assert_allclose(model.predict_proba(table[:1]), [[0.25, 0.75]], atol=0.03)
    else:  # the mean, the median, or between them
        assert 0.8 <= model.predict(table[:1])[0] <= 2


@pytest.mark.parametrize("n_rows", [1, 2, 100])
def test_a_constant_target(regressor, n_rows):
    assert_array_equal(regressor.fit(X[:n_rows], np.full(n_rows, 0.1)).predict(X), 0.1)


@pytest.mark.parametrize("n_rows", [1, 2, 100])
def test_one_class_is_predicted_or_refused(classifier, n_rows):
    try:
        model = classifier.new().fit(X[:n_rows], ["only"] * n_rows)
    except ValueError as error:
        assert "1 class" in str(error) or "one class" in str(error)
    else:
        assert model.classes_.tolist() == ["only"] == list(set(model.predict(X)))
        assert_array_equal(model.predict_proba(X), np.ones((len(X), 1)))


def assert_sound_probabilities(model, table):
    probabilities = model.predict_proba(table)
    assert probabilities.shape == (len(table), len(model.classes_))
    assert np.isfinite(model.decision_function(table)).all() and (probabilities >= 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(table), model.classes_[probabilities.argmax(axis=1)])


@pytest.mark.parametrize("labels", [["yes", "no"], [True, False], [42, -3]])
def test_two_labels_of_any_type(classifier, labels):
    y = np.array(labels)[1 * (Y > 0)]
    model = classifier.new().fit(X, y)
    assert model.classes_.tolist() == sorted(labels) and model.predict(X).dtype.kind == y.dtype.kind
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("labels", [[42, 3, 7], ["b", "c", "a"]])
def test_a_class_with_one_row(multiclass, labels):
    y = np.array(labels)[np.where(np.arange(len(Y)) == 5, 2, Y > 0)]
    model = multiclass.new().fit(X, y)
    assert model.classes_.tolist() == sorted(labels) and model.score(X, y) > 0.75
    assert_sound_probabilities(model, X)


@pytest.mark.parametrize("n_rows", [2, 3, 50])
def test_one_of_two_classes_has_one_row(classifier, n_rows):
    assert_sound_probabilities(classifier.fit(X[:n_rows], np.arange(n_rows)), X)


def test_a_hundred_classes_of_sixteen_rows(multiclass):
    rng, y = np.random.default_rng(0), np.arange(3_200) % 100
    table = rng.normal(size=(100, 4))[y] + rng.normal(0, 0.2, (len(y), 4))
    model = multiclass.new().fit(table[:1_600], y[:1_600])
    assert_sound_probabilities(model, table)
    true_probabilities = model.predict_proba(table[1_600:])[np.arange(1_600), y[1_600:]]
    assert -np.log(true_probabilities).mean() < np.log(100)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": 200, "learning_rate": 3.0},
        {"n_estimators": 100, "max_depth": 30, "max_leaf_nodes": None, "min_samples_leaf": 1},
        {"n_estimators": 10_000, "max_depth": 1, "learning_rate": 1.0},
    ],
    ids=["large steps", "deep trees", "many rounds"],
)
def test_extreme_settings_do_not_overflow(fixed_classifier, settings):
    assert_sound_probabilities(fixed_classifier.fit(X[:150], Y[:150], **settings), X)
