"""Packing loses no bit of any forest, and makes those that we grow small."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stagewise
from stagewise.model.file import dumps, loads
from stagewise.model.forest import LEAF, NODE
from stagewise.model.node_columns import to_columns
from stagewise.model.precision import round_in_place


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 4))
    X[:, 3] = random.integers(20, size=len(X))
    return X, X[:, 0] * X[:, 1] + X[:, 3] % 3 + random.normal(size=len(X))


def ensemble(n_estimators=20):
    return stagewise.GradientBoostingRegressor(
        n_estimators=n_estimators,
        learning_rate=0.1,
        n_models=3,
        max_leaf_nodes=100,
        min_samples_leaf=5,
        categorical_features=[3],
        random_state=0,
        n_jobs=1,
    )


@pytest.mark.parametrize("n_nodes", [0, 1, 2, 7, 500])
@pytest.mark.parametrize("leaf_share", [0, 0.3, 0.5, 0.7, 1])
def test_any_bits_at_all_come_back(n_nodes, leaf_share):
    random = np.random.default_rng(n_nodes)
    nodes = np.frombuffer(bytearray(random.bytes(n_nodes * NODE.itemsize)), NODE)
    nodes["feature"][random.random(n_nodes) < leaf_share] = LEAF
    zero_on_splits = np.where(nodes["feature"][:, None] == LEAF, random.random((n_nodes, 3)), 0)
    for values in zero_on_splits, -zero_on_splits:
        arrays = {"other.nodes": nodes, "other.values": values}
        assert_same_bits(loads(dumps({}, arrays))[1], arrays)


def test_arrays_that_compress_to_nothing_come_back():
    arrays = {"zeros": np.zeros(100_000), "ones": np.ones((1000, 100), np.int8)}
    assert_same_bits(loads(dumps({}, arrays))[1], arrays)


def test_links_and_the_weights_of_splits_take_no_room(table):
    weights = np.random.default_rng(0).random(3000)
    nodes = ensemble(3).fit(*table, sample_weight=weights).model_.forest.nodes
    assert nodes["set_start"].any()
    columns = to_columns(nodes)
    assert not any(columns[f"split.{name}"].any() for name in ("left", "weight", "set_start"))


def test_a_fold_ensemble_is_small_and_whole(table, tmp_path):
    model = ensemble().fit(*table)
    model.save(tmp_path / "m")
    n_leaves = np.count_nonzero(model.model_.forest.nodes["feature"] == LEAF)
    assert max((tmp_path / "m").stat().st_size, len(pickle.dumps(model))) < 12 * n_leaves
    loaded = stagewise.load(tmp_path / "m")
    assert_same_bits(loaded.model_.to_state()[1], model.model_.to_state()[1])
    continued = loaded.set_params(n_estimators=23, warm_start=True).fit(*table)
    assert_array_equal(continued.predict(table[0]), ensemble(23).fit(*table).predict(table[0]))


@pytest.mark.parametrize("scale", [2.0**-900, 1, -(2.0**900)])
def test_rounding_goes_to_the_nearest_number_of_so_many_bits(scale):
    numbers = scale * np.array([0, 7, 8.9, 9.1, 12, 14.9, 15.1])
    round_in_place(numbers, 3)
    assert_array_equal(numbers / scale, [0, 7, 8, 10, 12, 14, 16])
