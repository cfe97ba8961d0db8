import copy
from functools import partial

import numpy as np
import pytest
from oracles.sharding import run_crew
from sklearn.base import clone

from stagewise.data.batches import Batches
from stagewise.runtime.shard import Shard


def deal_rows(n_rows, n_members, seed):
    """Partitions of very different sizes, some empty, dealt at random."""
    rng = np.random.default_rng(seed)
    cuts = rng.integers(0, n_rows, 6)
    bounds = np.sort([0, 0, 1, *cuts, cuts[0], cuts[1] + 1, n_rows])
    return bounds, rng.permutation(len(bounds) - 1) % n_members


def own_arguments(arguments, suffix, bounds, owners, comm):
    own = np.flatnonzero(owners == comm.rank)
    rows = np.flatnonzero(np.repeat(owners == comm.rank, np.diff(bounds)))
    X = arguments["X" + suffix]
    take = getattr(X, "iloc", X).__getitem__
    loaders = [partial(take, slice(bounds[at], bounds[at + 1])) for at in own]
    found = {
        name + suffix: np.asarray(arguments[name + suffix])[rows]
        for name in ("y", "sample_weight", "offset", "groups", "time", "qid")
        if name + suffix in arguments
    }
    return found | {"X" + suffix: Batches(loaders, Shard(np.diff(bounds), own, comm))}


@pytest.fixture
def fit_together():
    """Each member's fitted copy of the estimator. `layout` is the bounds and their owners."""

    def fit(estimator, X, y, *, n_members=3, seed=0, layout=None, **arguments):
        arguments |= {"X": X, "y": y}

        def work(comm):
            own = own_arguments(arguments, "", *layout or deal_rows(len(y), n_members, seed), comm)
            if "X_val" in arguments:
                dealt = deal_rows(len(arguments["y_val"]), n_members - 1, seed + 1)
                own |= own_arguments(arguments, "_val", *dealt, comm)
            model = copy.deepcopy(estimator).fit(**own)
            model.n_trades = comm.n_trades
            return model

        return run_crew(n_members, work)

    return fit


@pytest.fixture
def assert_same_model():
    def check(found, expected):
        (header, arrays), (their_header, theirs) = (m.model_.to_state() for m in (found, expected))
        assert header == their_header and arrays.keys() == theirs.keys()
        assert [name for name in theirs if arrays[name].tobytes() != theirs[name].tobytes()] == []

    return check


@pytest.fixture
def check_sharded(fit_together, assert_same_model):
    """Hold every member's model against the one that a whole table gives, bit for bit."""

    def check(estimator, X, y, *, n_members=3, seed=0, layout=None, **arguments):
        expected = clone(estimator.set_params(random_state=3)).fit(X, y, **arguments)
        assert expected.n_estimators_ > 0
        comm = {"n_members": n_members, "seed": seed, "layout": layout}
        for found in fit_together(estimator, X, y, **comm, **arguments):
            assert_same_model(found, expected)
        return expected

    return check
