import copy
from functools import partial

import numpy as np
import pytest
from oracles.sharding import run_workers
from sklearn.base import clone

from stagewise.data.batches import Batches
from stagewise.runtime.shard import Shard


def partition_rows(n_rows, n_workers, seed):
    """Partitions of very different sizes, some empty, given to workers at random."""
    rng = np.random.default_rng(seed)
    cuts = rng.integers(0, n_rows, 6)
    bounds = np.sort([0, 0, 1, *cuts, cuts[0], cuts[1] + 1, n_rows])
    return bounds, rng.permutation(len(bounds) - 1) % n_workers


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
    """Each worker's fitted copy of the estimator. `layout` is the bounds and their owners."""

    def fit(estimator, X, y, *, n_workers=3, seed=0, layout=None, **arguments):
        arguments |= {"X": X, "y": y}

        def work(comm):
            own = own_arguments(
                arguments, "", *layout or partition_rows(len(y), n_workers, seed), comm
            )
            if "X_val" in arguments:
                val_layout = partition_rows(len(arguments["y_val"]), n_workers - 1, seed + 1)
                own |= own_arguments(arguments, "_val", *val_layout, comm)
            model = copy.deepcopy(estimator).fit(**own)
            model.n_exchanges = comm.n_exchanges
            return model

        return run_workers(n_workers, work)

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
    """Hold every worker's model against the one that a whole table gives, bit for bit."""

    def check(estimator, X, y, *, n_workers=3, seed=0, layout=None, **arguments):
        expected = clone(estimator.set_params(random_state=3)).fit(X, y, **arguments)
        assert expected.n_estimators_ > 0
        options = {"n_workers": n_workers, "seed": seed, "layout": layout}
        for found in fit_together(estimator, X, y, **options, **arguments):
            assert_same_model(found, expected)
        return expected

    return check
