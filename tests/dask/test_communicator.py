"""Two communicators in this process, joined over loopback."""

import asyncio
import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect
from numpy.testing import assert_array_equal

from stagewise.dask.communicator import FitInterrupted, WorkerCommunicator

pytestmark = pytest.mark.timeout(60)

ADDRESS = "tcp://127.0.0.1:1"  # only its protocol and host are used
WORKER = SimpleNamespace(address=ADDRESS, listen_address=ADDRESS, security=Security())


def run_pair(work, before_joining=lambda address: None):
    addresses, barrier = [None, None], Barrier(2)

    def run(rank):
        with WorkerCommunicator(WORKER, "token", lambda: False) as comm:
            addresses[rank] = comm.address
            barrier.wait()
            if rank:
                before_joining(addresses[0])
            comm.join(lambda: addresses)
            return work(comm)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


@pytest.mark.parametrize(
    "array",
    [np.arange(5), np.arange(6_000_000).reshape(-1, 3).T, np.broadcast_to(np.int8(1), 70_001)],
    ids=["small", "more than a socket holds", "read-only"],
)
def test_both_send_at_once_and_get_arrays_of_their_own(array):
    def work(comm):
        return [comm.exchange({1 - comm.rank: m}, [1 - comm.rank])[0] for m in (array, {0: array})]

    for bare, wrapped in run_pair(work):
        for received in bare, wrapped[0]:
            assert received.flags.writeable and received.flags.aligned
            assert_array_equal(received, array, strict=True)


def test_reused_buffers_do_not_spoil_sums_or_earlier_messages():
    def work(comm):
        other = 1 - comm.rank
        (earlier,) = comm.exchange({other: np.full(50_000, 7)}, [other])
        for width in (30_000, 10, 90_000, 20_000):
            values = np.arange(4 * width).reshape(2, 2, width)
            own = values * (comm.rank + 1)
            comm.reduce_scatter([own[:, 0], own[:, 1]])
            assert_array_equal(own[:, comm.rank], 3 * values[:, comm.rank])
        assert (earlier == 7).all()

    run_pair(work)


def test_a_message_has_left_before_its_sender_goes_on():
    def work(comm):
        if comm.rank:
            return comm.exchange({}, [0])[0].min()
        message = np.ones(4_000_000)
        comm.exchange({1: message}, [])
        message[:] = 0

    assert run_pair(work)[1] == 1


def test_a_worker_of_another_fit_is_turned_away():
    async def call(address):
        comm = await connect(address)
        await comm.write({"another token": 1})
        with pytest.raises(CommClosedError):
            await comm.read()

    sums = run_pair(lambda comm: comm.sum(2), lambda address: asyncio.run(call(address)))
    assert sums == [4, 4]


def test_a_broken_connection_leaves_no_rows_in_memory():
    def work(comm):
        rows = np.zeros(10_000_000)
        if comm.rank:
            return time.sleep(0.2)  # then it closes with a message unread
        with pytest.raises(FitInterrupted, match="connection between workers failed"):
            comm.exchange({1: rows}, [1])
        return weakref.ref(rows)

    rows = run_pair(work)[0]
    gc.collect()
    assert rows() is None
