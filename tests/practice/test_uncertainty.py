"""Several quantiles, and conformal intervals."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from stagewise import AdaBoostRegressor, GradientBoostingRegressor, load
from stagewise.model.file import read_model, write_model

LEVELS = [0.1, 0.5, 0.9]


def sample(n_rows, seed):
    """The noise grows tenfold along the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 8 + 4 * X[:, 0] + (0.15 + 1.35 * X[:, 1]) * rng.normal(size=n_rows)


TRAINING, CALIBRATION, (NEW_X, NEW_Y) = sample(1500, 0), sample(4000, 1), sample(5000, 2)


def covered(ends, y):
    return (ends[..., 0] <= y) & (y <= ends[..., 1])


def test_quantiles_hold_their_fractions(copies_of):
    model = GradientBoostingRegressor("quantile", quantile=LEVELS, random_state=0).fit(*TRAINING)
    predicted = model.predict(NEW_X)
    assert_allclose((NEW_Y[:, None] < predicted).mean(axis=0), LEVELS, atol=0.035)
    for same in copies_of(model):
        assert_array_equal(same.predict(NEW_X), predicted)


def test_quantiles_never_cross():
    levels, settings = (
        [0.45, 0.5, 0.55],
        {"loss": "quantile", "n_estimators": 20, "learning_rate": 0.1},
    )
    apart = [
        GradientBoostingRegressor(quantile=q, **settings).fit(*TRAINING).predict(NEW_X)
        for q in levels
    ]
    row = np.diff(apart, axis=0).min(axis=0).argmin()
    assert np.diff(apart, axis=0).min() < 0
    model = GradientBoostingRegressor(quantile=levels, **settings).fit(*TRAINING)
    assert_allclose(model.predict(NEW_X), np.sort(apart, axis=0).T)
    for predicted in model.predict(NEW_X[row : row + 1]), *model.staged_predict(NEW_X):
        assert np.diff(predicted).min() >= 0
    with pytest.raises(ValueError, match="rising list"):
        model.set_params(quantile=[0.9, 0.1]).fit(*TRAINING)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(n_estimators=40, learning_rate=0.1),
        GradientBoostingRegressor("gamma", n_estimators=40, learning_rate=0.1),
        GradientBoostingRegressor(
            "quantile", quantile=LEVELS, n_estimators=100, learning_rate=0.1, max_depth=2
        ),
        AdaBoostRegressor(n_estimators=10),
    ],
    ids=["squared", "gamma", "quantiles", "adaboost"],
)
def test_intervals_cover_and_follow_the_noise(model, copies_of):
    model.set_params(random_state=0).fit(*TRAINING).calibrate(*CALIBRATION)
    for coverage in 0.5, 0.9:
        ends = model.predict_interval(NEW_X, coverage)
        assert covered(ends, NEW_Y).mean() == pytest.approx(coverage, abs=0.03)
    widths, is_noisy, is_calm = np.diff(ends)[:, 0], NEW_X[:, 1] > 0.8, NEW_X[:, 1] < 0.2
    assert widths[is_noisy].mean() > 2 * widths[is_calm].mean()
    assert covered(ends, NEW_Y)[is_noisy].mean() > 0.84
    for same in copies_of(model):
        assert_array_equal(same.predict_interval(NEW_X), ends)


def test_intervals_for_several_targets_with_offsets_on_sparse_rows():
    def arguments(X, y):
        return scipy.sparse.csr_array(X), np.column_stack([y, 100 * y]) + 50 * X[:, 2:]

    model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.1, random_state=0)
    model.fit(*arguments(*TRAINING), offset=50 * TRAINING[0][:, 2])
    model.calibrate(*arguments(*CALIBRATION), offset=50 * CALIBRATION[0][:, 2])
    X, y = arguments(NEW_X, NEW_Y)
    ends = model.predict_interval(X, offset=50 * NEW_X[:, 2])
    assert_allclose(covered(ends, y).mean(axis=0), 0.9, atol=0.03)


def test_intervals_need_a_calibration_that_is_current_and_large_enough():
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1, warm_start=True).fit(
        *TRAINING
    )
    X, y = sample(19, 3)
    assert covered(model.calibrate(X, y).predict_interval(X, 0.9), y).sum() >= 17
    with pytest.raises(ValueError, match=r"at most 0\.9000"):
        model.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="Call 'calibrate' first"):
        model.set_params(n_estimators=3).fit(*TRAINING).predict_interval(X)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("calibration.misses", lambda misses: misses[::-1]),
        ("calibration.misses", lambda misses: misses * np.nan),
        ("calibration.misses", lambda misses: np.hstack([misses, misses])),
        ("calibration.baseline", lambda baseline: np.append(baseline, 0)),
        ("calibration.tree_starts", lambda starts: starts + 1),
        ("has_offset", lambda _: 1),
        ("link", lambda _: "sorted"),
    ],
)
def test_a_damaged_file_is_refused(name, spoil, tmp_path):
    path = tmp_path / "spoiled.model"
    GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(*TRAINING).calibrate(
        *sample(200, 1)
    ).save(path)
    header, arrays = read_model(path)
    part = arrays if name in arrays else header
    part[name] = spoil(part[name])
    write_model(path, header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_perfect_model_has_intervals_of_no_width():
    X, y = TRAINING[0], np.full(len(TRAINING[1]), 3.0)
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(X, y).calibrate(X, y)
    assert_array_equal(model.predict_interval(NEW_X), 3.0)
