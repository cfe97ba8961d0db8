"""What workers compute together, against what one process makes of all the values."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles import losses
from oracles.sharding import run_workers
from scipy.stats import chisquare

from stagewise.backends.cpu.quantiles import group_quantiles, order_statistics
from stagewise.backends.cpu.resampling import Resampler
from stagewise.backends.sampling import random_order, shuffle_by_class
from stagewise.data.checksums import checksum
from stagewise.runtime.communicator import LOCAL
from stagewise.runtime.routes import Route
from stagewise.runtime.shard import Shard
from stagewise.runtime.sums import add_up, add_up_by, add_up_runs
from stagewise.runtime.threads import thread_pool

POOL = thread_pool(2)
each_size = pytest.mark.parametrize("size", range(1, 8))


@each_size
def test_every_worker_gets_the_same_merge_in_few_steps(size):
    def work(comm):
        merged = comm.all_reduce([comm.rank], list.__add__)
        return merged, comm.n_exchanges, comm.all_gather(-comm.rank)

    merged, n_exchanges, gathered = zip(*run_workers(size, work), strict=True)
    assert set(map(tuple, merged)) == {tuple(merged[0])} and sorted(merged[0]) == list(range(size))
    assert max(n_exchanges) <= math.log2(size) + 2
    assert gathered == ([-rank for rank in range(size)],) * size


@each_size
def test_a_reduce_scatter_sums_each_workers_own_block(size):
    def work(comm):
        blocks = [np.arange(rank) * (comm.rank + 1) for rank in range(size)]
        comm.reduce_scatter(blocks)
        assert_array_equal(blocks[comm.rank], np.arange(comm.rank) * sum(range(size + 1)))
        assert comm.n_exchanges == (size > 1)

    run_workers(size, work)


@each_size
def test_a_route_brings_rows_home_and_answers_back(size):
    def work(comm):
        values = np.random.default_rng(comm.rank).integers(0, 99, 20 * comm.rank)
        route = Route(values % size, comm)
        arrived = route.send(values)
        assert (arrived % size == comm.rank).all()
        assert_array_equal(route.answer(arrived * 2), values * 2)
        return len(arrived)

    assert sum(run_workers(size, work)) == 20 * sum(range(size))


@pytest.mark.parametrize("n", [0, 1, 7, 8, 9, 5003])
def test_sums_are_correctly_rounded_in_any_order(n):
    rng = np.random.default_rng(n)
    terms, cells = rng.normal(size=n) * rng.lognormal(0, 5, n), rng.integers(0, 4, n)
    terms -= terms.sum() / max(n, 1)  # so that nearly all cancels
    by_cell = [math.fsum(terms[cells == cell]) for cell in range(4)]

    def work(comm):
        own = slice(comm.rank, None, comm.size)
        grouped = terms[own][np.argsort(cells[own])]
        starts = np.append(0, np.bincount(cells[own], minlength=4).cumsum())
        assert add_up(terms[own], comm) == math.fsum(terms)
        assert add_up_by(cells[own], terms[own], 4, comm).tolist() == by_cell
        assert add_up_runs(grouped, starts, comm).tolist() == by_cell

    for size in 1, 2, 3:
        run_workers(size, work)


@pytest.mark.parametrize("terms", [[1, np.inf], [1e308] * 20, [np.inf, -np.inf], [-np.inf, 2.0]])
def test_sums_that_leave_float64_end_as_plain_ones_do(terms):
    assert_array_equal(add_up(np.array(terms), LOCAL), sum(terms))


VALUES = st.integers(-5, 5) | st.floats(-1e300, 1e300, allow_subnormal=False)
ROWS = st.tuples(VALUES, st.integers(1, 4), st.integers(0, 2))


@given(st.lists(st.lists(ROWS), min_size=1), st.sampled_from([0.01, 0.25, 0.5, 0.9]))
def test_quantiles_of_scattered_groups(groups, level):
    groups = [np.array(group, float).reshape(-1, 3) for group in groups]

    def quantiles(parts, comm):
        values, weights, _ = np.concatenate(parts).T.copy()
        return group_quantiles(values, weights, np.cumsum([0, *map(len, parts)]), level, POOL, comm)

    for found in run_workers(3, lambda c: quantiles([g[g[:, 2] == c.rank] for g in groups], c)):
        assert found.tobytes() == quantiles(groups, LOCAL).tobytes()


def test_a_weighted_quantile_of_many_values_minimises_the_pinball_loss():
    rng = np.random.default_rng(0)
    values, weights = rng.standard_cauchy(600), rng.random(600)

    def work(comm):
        own = slice(comm.rank, None, 2)
        rows = values[own].copy(), weights[own].copy(), np.array([0, 300])
        return group_quantiles(*rows, 0.3, POOL, comm)[0]

    assert run_workers(2, work) == [losses.weighted_quantile(values, weights, 0.3)] * 2


@pytest.mark.parametrize("size", [1, 3])
def test_ranked_values(size):
    values, ranks = np.random.default_rng(0).normal(size=9999).round(3), [0, 17, 5000, 9998]
    for found in run_workers(
        size, lambda comm: order_statistics(values[comm.rank :: size], ranks, comm)
    ):
        assert found == np.sort(values)[ranks].tolist()


SIZES, OWNERS = np.array([3, 0, 4093, 5000, 1, 903]), np.array([0, 1, 2, 0, 1, 0])


def by_row(find):
    """Join what three workers find for their own rows."""

    def work(comm):
        shard = Shard(SIZES, np.flatnonzero(comm.rank == OWNERS), comm)
        return shard.numbers(), find(shard.numbers(), shard)

    numbers, found = map(np.concatenate, zip(*run_workers(3, work), strict=True))
    return found[numbers.argsort()]


def test_draws_with_replacement_do_not_depend_on_the_partitions():
    weights = np.random.default_rng(0).lognormal(0, 2, SIZES.sum())
    found = by_row(
        lambda rows, shard: Resampler(shard, POOL).draw(weights[rows] / weights.max(), 7)
    )
    assert_array_equal(
        found, Resampler(Shard.whole(len(weights)), POOL).draw(weights / weights.max(), 7)
    )


def test_a_shuffle_by_class_gives_each_row_a_place_among_its_class():
    labels = np.random.default_rng(0).choice(4, SIZES.sum(), p=[0.7, 0, 0.299, 0.001]).astype("i4")
    places, starts = shuffle_by_class(labels, 4, 5, Shard.whole(len(labels)))
    assert_array_equal(np.sort(places), np.arange(len(labels)))
    assert_array_equal(starts.searchsorted(places, "right") - 1, labels)
    assert_array_equal(by_row(lambda rows, s: shuffle_by_class(labels[rows], 4, 5, s)[0]), places)


@pytest.mark.parametrize("n", [3, 20, 70])
def test_shuffles_favour_no_place_and_part_neighbours(n):
    labels, shard = np.zeros(n, np.int32), Shard.whole(n)
    places = np.array([shuffle_by_class(labels, 1, key, shard)[0] for key in range(4000)])
    assert chisquare(np.bincount(places[:, 0])).pvalue > 0.001
    assert chisquare(np.bincount((places[:, 1] - places[:, 0]) % n)[1:]).pvalue > 0.001


def test_a_random_order_is_kept_by_any_part_of_the_numbers():
    numbers = np.arange(1000)
    whole, part = random_order(numbers, 3), numbers[::3][random_order(numbers[::3].copy(), 3)]
    assert_array_equal(whole[whole % 3 == 0], part)
    assert abs(np.corrcoef(whole, numbers)[0, 1]) < 0.1


def test_a_checksum_goes_by_the_values_and_their_order_alone():
    values, whole = np.random.default_rng(0).normal(size=(SIZES.sum(), 2)), Shard.whole(SIZES.sum())
    found = by_row(lambda rows, shard: np.full(len(rows), checksum(values[rows], shard, 0)))
    assert set(found) == {checksum(values, whole, 0)}
    others = (
        checksum(values[::-1], whole, 0),
        checksum(-values, whole, 0),
        checksum(values, whole, 1),
    )
    assert len({found[0], *others}) == 4
