"""Fits on a cluster of two worker processes."""

import logging
import os
import resource
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_worker
from numpy.testing import assert_array_equal
from oracles.clusters import CUTS, cut, eventually, local_client, messy_sample, plant, state_of
from oracles.samples import as_classes, regression_sample, weights_around_one
from oracles.text import reviews
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.tree import DecisionTreeClassifier

import stagewise
from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from stagewise.dask import worker as worker_side
from stagewise.dask.progress import ProgressRecorder

pytestmark = pytest.mark.timeout(300)  # the workers may have to compile

FRAME, Y = messy_sample()
MATRIX, AMOUNTS = regression_sample(len(Y), n_values=1000)
LABELS = np.where(np.arange(len(Y)) >= 580, "rare", np.array(["no", "yes"])[as_classes(Y)])
WEIGHTS = np.where(np.arange(len(Y)) < CUTS[1], 0, weights_around_one(len(Y)))
OTHER_CUTS = 0, 7, 300, 600


def quick(**parameters):
    return GradientBoostingRegressor(
        **{"n_estimators": 5, "learning_rate": 0.1, "random_state": 0} | parameters
    )


def assert_same_fit(model, lazy, *arguments, **options):
    """`lazy` has the arguments of `fit` that are passed in another form."""
    given = dict(zip(("X", "y", "sample_weight"), arguments, strict=False)) | options
    distributed = clone(model).fit(**given | lazy)
    assert state_of(distributed) == state_of(clone(model).fit(**given))
    return distributed


@pytest.fixture
def worker_counts(caplog):
    caplog.set_level(logging.INFO, "stagewise.dask")
    return lambda: [r.args["workers"] for r in caplog.records if r.name == "stagewise.dask"]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (
            GradientBoostingRegressor(
                n_estimators=8, learning_rate=0.1, subsample=0.7, max_features=0.7
            ),
            Y,
        ),
        (
            GradientBoostingRegressor(
                "huber", n_estimators=8, learning_rate=0.1, early_stopping=True
            ),
            Y,
        ),
        (
            GradientBoostingRegressor(
                "quantile", quantile=[0.2, 0.8], n_estimators=5, learning_rate=0.1
            ),
            Y,
        ),
        (
            GradientBoostingClassifier(n_estimators=5, learning_rate=0.1, class_weight="balanced"),
            LABELS,
        ),
        (GradientBoostingRegressor(n_models=2, learning_rate=0.5, n_iter_no_change=3), Y),
        (AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=8), LABELS),
        (AdaBoostClassifier(algorithm="real", n_estimators=8), Y > 4),
        (AdaBoostRegressor(n_estimators=5), Y),
        (LogitBoostClassifier(n_estimators=5), LABELS),
    ],
    ids=lambda value: repr(value)[:60] if hasattr(value, "fit") else "",
)
def test_the_model_is_that_of_one_machine(client, worker_counts, model, y):
    whole = FRAME.assign(y=y, weight=WEIGHTS)
    lazy = cut(whole)
    parts = {"X": lazy[list(FRAME)], "y": lazy["y"], "sample_weight": lazy["weight"]}
    assert_same_fit(model.set_params(random_state=1), parts, FRAME, whole["y"], WEIGHTS)
    assert worker_counts() == [2]


@pytest.mark.parametrize(
    "lazy",
    [
        lambda: (cut(MATRIX).rechunk({1: 3}), cut(AMOUNTS)),
        lambda: (cut(MATRIX), cut(pd.Series(AMOUNTS), OTHER_CUTS)),
        lambda: (cut(pd.DataFrame(MATRIX), OTHER_CUTS), cut(AMOUNTS)),
        lambda: (cut(pd.DataFrame(MATRIX)), cut(AMOUNTS, (0, 1, 2, 3, 4, 5, 600))),
        lambda: (cut(pd.DataFrame(MATRIX)).to_dask_array(), AMOUNTS.tolist()),
        lambda: (cut(MATRIX, (0, 600)), pd.Series(AMOUNTS)),
        lambda: dask.persist(cut(MATRIX), cut(AMOUNTS)),
        lambda: (cut(pd.DataFrame(MATRIX)).persist(), cut(pd.Series(AMOUNTS)).persist()),
    ],
)
def test_rows_are_matched_by_position_in_any_mix_of_collections(client, lazy):
    X, y = lazy()
    same_rows = pd.DataFrame(MATRIX) if hasattr(X, "columns") else MATRIX
    assert_same_fit(quick(), {"X": X, "y": y}, same_rows, AMOUNTS)


@pytest.mark.parametrize("make_lazy", [lambda values: cut(values, (0, 100, 600)), lambda v: v])
def test_validation_rows_offsets_and_several_targets(client, make_lazy):
    X_val, y_val = regression_sample(len(Y), seed=1)
    training = {"X": MATRIX, "y": np.c_[AMOUNTS, Y], "offset": Y / 9}
    validation = {"X_val": X_val, "y_val": np.c_[y_val, Y], "offset_val": Y / 9}
    lazy = {name: cut(values) for name, values in training.items()}
    lazy |= {name: make_lazy(values) for name, values in validation.items()}
    model = quick(n_estimators=30, early_stopping=True, n_iter_no_change=3)
    assert_same_fit(
        model, lazy, **training, **validation, sample_weight=2, sample_weight_val=WEIGHTS
    )


def test_categories_that_each_partition_found_for_itself(client):
    lazy = cut(FRAME.assign(y=LABELS)).astype({"word": "category", "y": "category"})
    assert not lazy["word"].cat.known
    model = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1, random_state=0)
    parts = {"X": lazy.drop(columns="y"), "y": lazy["y"]}
    assert_same_fit(model, parts, FRAME.astype({"word": "category"}), pd.Categorical(LABELS))


def test_a_shared_step_runs_once_so_rows_keep_their_targets(client, tmp_path):
    def shuffled(part):
        (tmp_path / uuid.uuid4().hex).touch()
        return part.sample(frac=1)

    whole = pd.DataFrame({"x": MATRIX[:, 0], "y": MATRIX[:, 0]})
    lazy = cut(whole).map_partitions(shuffled, meta=whole.iloc[:0]).shuffle("x")
    model = quick(n_estimators=40).fit(lazy[["x"]], lazy["y"])
    assert len(list(tmp_path.iterdir())) == len(CUTS) - 1
    assert model.score(whole[["x"]], whole["y"]) > 0.99


def test_parquet_files_are_fitted_predicted_and_scored(client, tmp_path):
    dd.from_pandas(FRAME.assign(y=Y, unused=1), 5).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    X, y = lazy[list(FRAME)], lazy["y"]
    model = assert_same_fit(quick(), {"X": X, "y": y}, FRAME, Y)
    assert_array_equal(model.predict(X).compute(), model.predict(FRAME))
    assert model.score(X, y) == pytest.approx(model.score(FRAME, Y))


def test_rows_that_lie_on_one_worker_are_rebalanced(client, worker_counts):
    parts = client.scatter(np.split(MATRIX, 4), workers=[*client.nthreads()][:1])
    X = da.concatenate([da.from_delayed(part, (150, 4), float) for part in parts])
    assert_same_fit(quick(), {"X": X}, MATRIX, AMOUNTS)
    assert worker_counts() == [2]


def test_a_worker_without_rows_stays_out(client, worker_counts):
    assert_same_fit(quick(), {"X": cut(MATRIX, (0, 0, 600, 600))}, MATRIX, AMOUNTS)
    assert worker_counts() == [1]


def test_a_generator_is_drawn_from_as_on_one_machine(client):
    states = []
    for X in MATRIX, cut(MATRIX):
        np.random.seed(3)
        generator = np.random.RandomState(4)
        fits = [quick(random_state=r).fit(X, AMOUNTS) for r in (None, None, generator, generator)]
        states.append([*map(state_of, fits), np.random.random(), generator.random()])
    assert states[0] == states[1]


def test_warm_start_and_checkpoints(client, tmp_path):
    model = quick(warm_start=True, checkpoint=tmp_path / "so far", checkpoint_seconds=0)
    model.fit(cut(MATRIX), AMOUNTS).metadata_["mine"] = 1
    model.set_params(n_estimators=9).fit(cut(MATRIX), AMOUNTS)
    expected = state_of(quick(n_estimators=9).fit(MATRIX, AMOUNTS))
    assert state_of(model) == state_of(stagewise.load(tmp_path / "so far")) == expected
    assert model.metadata_ == {"mine": 1}


def test_the_client_shows_the_rounds(client, capsys):
    quick(verbose=1).fit(cut(MATRIX), AMOUNTS)
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert "5/5" in last_line and "train_loss" in last_line


def test_warnings_reach_the_client_once(client):
    with pytest.warns(ConvergenceWarning, match="no better than random") as caught:
        AdaBoostClassifier().fit(cut(np.zeros((600, 1))), np.arange(600) % 2)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(DataConversionWarning, match="column-vector") as caught:
        AdaBoostClassifier(n_estimators=2).fit(cut(MATRIX), cut(LABELS[:, None]))
    assert len(caught) == 1


def with_value(values, row, value):
    return cut(np.where(np.arange(len(values)) == row, value, values))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": with_value(Y, 95, np.nan)}, "Partition 2 of y .* missing value, first in row 5"),
        ({"sample_weight": with_value(Y**2, 250, -1)}, "Partition 3 of sample_weight .* row 0"),
        ({"offset": with_value(Y, 1, np.inf)}, "Partition 0 of offset .* infinity"),
        ({"sample_weight": cut(0 * Y)}, "zero in every row"),
        ({"y": Y[1:]}, "X has 600 rows and y has 599"),
        ({"X": cut(MATRIX[:0], (0, 0, 0)), "y": Y[:0]}, "X has 0 sample"),
        ({"X_val": MATRIX[:, :2], "y_val": Y}, "X_val has 2 features"),
        ({"y": with_value(Y**2, 599, -1)}, "negative|-1"),
    ],
)
def test_bad_rows_give_their_own_error(client, changes, message):
    model = quick(loss="poisson")
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": cut(MATRIX), "y": cut(Y**2)} | changes)
    assert not model.__sklearn_is_fitted__()


@pytest.mark.parametrize("position", [0, 1])
def test_a_worker_that_fails_alone_releases_the_other(client, position):
    def fault():
        raise MemoryError(f"No room on {get_worker().address}")

    culprit = sorted(client.nthreads())[position]
    client.run(plant, ProgressRecorder, "before_round", 3, fault, workers=[culprit])
    with pytest.raises(MemoryError, match=culprit):
        quick().fit(cut(MATRIX), AMOUNTS)


@pytest.mark.parametrize("cuts", [CUTS, (0, 600)])
def test_ctrl_c_stops_the_workers(client, cuts):
    def is_in_the_rounds():
        counts = client.run(
            lambda: [active.recorder.n_rounds for active in worker_side._active_fits.values()]
        )
        return any(map(any, counts.values()))

    def interrupt():
        eventually(is_in_the_rounds, 240)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        quick(n_estimators=10**8).fit(cut(MATRIX, cuts), AMOUNTS)
    signal.signal(signal.SIGINT, handler)


def test_fits_at_the_same_time_and_from_inside_tasks(client):
    X, y, model = cut(MATRIX), AMOUNTS, quick(n_estimators=30)

    def in_thread(_):
        with client.as_current():
            return clone(model).fit(X, y)

    def in_task(_):
        return clone(model).fit(da.from_array(X.compute(scheduler="sync"), (150, 4)), y)

    futures = client.map(in_task, range(2))
    with ThreadPoolExecutor(2) as pool:
        fits = [*pool.map(in_thread, range(2)), *client.gather(futures)]
    assert set(map(state_of, fits)) == {state_of(model.fit(MATRIX, y))}


@pytest.mark.parametrize("options", [{"processes": False}, {"processes": False, "security": True}])
def test_three_workers_in_one_process_and_under_tls(worker_counts, options):
    X, y = regression_sample(600, 60, n_values=255)  # with histograms that are large messages
    with local_client(3, **options) as client, client.as_current():
        assert client.scheduler.address.startswith("tls" if "security" in options else "inproc")
        assert_same_fit(quick(), {"X": cut(X, range(0, 601, 100))}, X, y)
    assert worker_counts() == [3]


def test_more_partitions_than_a_worker_may_open_files(client):
    def allow(n_files):
        before, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (n_files, most))
        return before

    X, y = regression_sample(600)
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1, random_state=0)
    limits = client.run(allow, 100)
    try:
        found = state_of(model.fit(cut(X, range(0, 601, 2)), y))
    finally:
        client.run(allow, min(limits.values()))
    assert found == state_of(model.fit(X, y))


def test_groups_and_times_may_be_collections(client):
    keys = pd.DataFrame({"shop": [f"s{row % 37}" for row in range(len(Y))]})
    keys["day"] = pd.to_datetime(np.arange(len(Y)) % 101, unit="D", utc=True)
    lazy = dd.from_pandas(keys, npartitions=3)
    for names in {"groups": "shop"}, {"time": "day"}, {"groups": "shop", "time": "day"}:
        collections = {argument: lazy[name] for argument, name in names.items()}
        in_memory = {argument: keys[name] for argument, name in names.items()}
        model = quick(n_models=3, early_stopping=True)
        assert_same_fit(model, {"X": cut(MATRIX)} | collections, MATRIX, AMOUNTS, **in_memory)


def test_text_and_written_dates_are_read_as_on_one_machine(client):
    X, y = reviews(len(Y))
    X["day"] = [f"{1 + at % 28}/{1 + at % 12}/2020" for at in range(len(y))]
    lazy = dd.from_pandas(X.assign(y=y), npartitions=3)
    given = {"X": lazy[list(X)], "y": lazy["y"]}
    model = assert_same_fit(quick(learning_rate="auto"), given, X, y)
    assert model.chosen_parameters_["text_features"] == ("review",)
    assert_array_equal(model.predict(given["X"]).compute(), model.predict(X))
