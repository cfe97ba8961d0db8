"""A communicator whose ranks are Dask workers, joined by Dask's own connections."""

import asyncio
import pickle
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from distributed import Worker
from distributed.comm import Comm, connect, get_address_host, listen, parse_address
from distributed.comm.addressing import unparse_host_port

from stagewise.dask.messages import MessageStream, pickled
from stagewise.runtime.communicator import Communicator, Value

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_SPINNING = 0.002


class FitInterrupted(Exception):
    """This worker must stop because of the client or another worker."""


class WorkerCommunicator(Communicator):
    """Runs an event loop of its own in the calling thread, and only while that thread waits."""

    def __init__(self, worker: Worker, token: str, is_cancelled: Callable[[], bool]) -> None:
        self.n_exchanges = self.n_bytes_sent = 0
        self._worker, self._token, self._is_cancelled = worker, token, is_cancelled
        self._runner = asyncio.Runner()
        self._peers: dict[int, Comm] = {}
        self._streams: dict[int, MessageStream] = {}  # of the connections that are sockets
        self._reuses_buffers = False

    def __enter__(self) -> Self:
        self._loop = self._runner.get_loop()
        self._listener = listen(
            _any_port(self._worker.listen_address),
            self._accept,
            deserialize=False,
            default_host=get_address_host(self._worker.address),
            **self._worker.security.get_listen_args("worker"),
        )
        self._loop.run_until_complete(self._listener.start())
        self.address: str = self._listener.contact_address
        self._loop.call_soon(self._poll_cancelled)
        return self

    def __exit__(self, *error: object) -> None:
        """Closing the connections interrupts the workers that wait on them, which close theirs."""
        self._listener.stop()
        self._listener.abort_handshaking_comms()
        for peer in self._peers.values():
            peer.abort()
        self._runner.close()
        for messages in self._streams.values():
            # Dask keeps a broken stream while its Comm lives. The error's traceback would keep the
            # Comm, and all the rows of the fit, for ever.
            messages.stream.error = None

    def join(self, get_addresses: Callable[[], Sequence[str] | None]) -> None:
        """Connect to every worker, once `get_addresses()` stops returning None."""
        self._wait(self._join(get_addresses))

    def check(self) -> None:
        if self._is_cancelled():
            raise FitInterrupted("The fit was cancelled.")

    def all_reduce(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        self.check()  # a single worker never waits, so it would miss a cancellation
        return super().all_reduce(value, combine)

    def reduce_scatter(self, blocks: Sequence[np.ndarray]) -> None:
        self._reuses_buffers = True  # the blocks that arrive are only added up
        try:
            super().reduce_scatter(blocks)
        finally:
            self._reuses_buffers = False

    def exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        self.n_exchanges += 1
        return self._wait(self._exchange(outgoing, sources))

    def _wait(self, work: Coroutine[Any, Any, Value]) -> Value:
        self._task = self._loop.create_task(work)
        self._loop.call_soon(self._spin, self._task, self._loop.time() + _SECONDS_SPINNING)
        try:
            return self._loop.run_until_complete(self._task)
        except asyncio.CancelledError:
            raise FitInterrupted("The fit was cancelled.") from None
        except OSError as error:
            raise FitInterrupted(f"A connection between workers failed: {error}") from None

    def _spin(self, task: asyncio.Task[Any], until: float) -> None:
        """Spin briefly, since most replies arrive sooner than a sleeping thread would wake."""
        if not task.done() and self._loop.time() < until:
            self._loop.call_soon(self._spin, task, until)

    def _poll_cancelled(self) -> None:
        if self._is_cancelled():
            self._task.cancel()
        self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._poll_cancelled)

    async def _join(self, get_addresses: Callable[[], Sequence[str] | None]) -> None:
        while (addresses := get_addresses()) is None:
            await asyncio.sleep(0.002)
        self.rank, self.size = addresses.index(self.address), len(addresses)
        await asyncio.gather(*map(self._connect, range(self.rank), addresses))
        while len(self._peers) < self.size - 1:
            await asyncio.sleep(0.002)
        self._listener.stop()

    async def _connect(self, rank: int, address: str) -> None:
        security = self._worker.security.get_connection_args("worker")
        peer = await connect(address, deserialize=False, **security)
        self._register(rank, peer)
        await peer.write({self._token: self.rank})
        await self._flush(rank)

    async def _accept(self, peer: Comm) -> None:
        hello = None
        try:
            with suppress(OSError):
                hello = await peer.read()
        finally:
            if isinstance(hello, dict) and self._token in hello:
                self._register(hello[self._token], peer)
            else:
                peer.abort()

    def _register(self, rank: int, peer: Comm) -> None:
        self._peers[rank], peer.allow_offload = peer, False
        if stream := getattr(peer, "stream", None):
            self._streams[rank] = MessageStream(stream)

    async def _exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        # A write only queues its message, and the loop sends it on while the reads wait.
        for rank, message in outgoing.items():
            if rank in self._streams:
                self.n_bytes_sent += self._streams[rank].send(message, self._reuses_buffers)
            else:
                self.n_bytes_sent += await self._peers[rank].write(pickled(message))
        received = [await self._receive(rank) for rank in sources]
        for rank in outgoing:
            await self._flush(rank)
        return received

    async def _receive(self, rank: int) -> Any:
        if rank in self._streams:
            return await self._streams[rank].receive(self._reuses_buffers)
        return pickle.loads(await self._peers[rank].read())

    async def _flush(self, rank: int) -> None:
        if rank in self._streams:
            await self._streams[rank].flush()


def _any_port(address: str) -> str:
    scheme = parse_address(address)[0]
    host = "" if scheme == "inproc" else unparse_host_port(get_address_host(address), 0)
    return f"{scheme}://{host}"
