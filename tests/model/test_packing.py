"""Packing loses no bit of any forest, and makes those that we grow small."""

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


@pytest.mark.parametrize("scale", [2.0**-900, 1, -(2.0**900)])
def test_rounding_goes_to_the_nearest_number_of_so_many_bits(scale):
    numbers = scale * np.array([0, 7, 8.9, 9.1, 12, 14.9, 15.1])
    round_in_place(numbers, 3)
    assert_array_equal(numbers / scale, [0, 7, 8, 10, 12, 14, 16])
