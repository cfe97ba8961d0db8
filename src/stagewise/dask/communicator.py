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
from distributed.protocol import Serialized
from tornado.iostream import IOStream

from stagewise.runtime.communicator import Communicator, Value

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_SPINNING = 0.002
_LARGE_ARRAY = 2**16  # bytes; a smaller one is quicker to pickle than to send as a frame of its own


class FitInterrupted(Exception):
    """This worker must stop because of the client or another worker."""


class WorkerCommunicator(Communicator):
    """Runs an event loop of its own in the calling thread, and only while that thread waits."""

    def __init__(self, worker: Worker, token: str, is_cancelled: Callable[[], bool]) -> None:
        self.n_exchanges = self.n_bytes_sent = 0
        self._worker, self._token, self._is_cancelled = worker, token, is_cancelled
        self._runner = asyncio.Runner()
        self._peers: dict[int, Comm] = {}
        self._streams: dict[int, IOStream] = {}  # of the connections that are sockets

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
        for stream in self._streams.values():
            # Dask keeps a broken stream while its Comm lives. The error's traceback would keep the
            # Comm, and all the rows of the fit, for ever.
            stream.error = None

    def join(self, get_addresses: Callable[[], Sequence[str] | None]) -> None:
        """Connect to every worker, once `get_addresses()` stops returning None."""
        self._wait(self._join(get_addresses))

    def check(self) -> None:
        if self._is_cancelled():
            raise FitInterrupted("The fit was cancelled.")

    def all_reduce(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        self.check()  # a single worker never waits, so it would miss a cancellation
        return super().all_reduce(value, combine)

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
            self._streams[rank] = stream

    async def _exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        # A write only queues its message, and the loop sends it on while the reads wait.
        for rank, message in outgoing.items():
            peer = self._peers[rank]
            is_shared = peer.peer_address.startswith("inproc")
            self.n_bytes_sent += await peer.write(_packed(message, zero_copy=not is_shared))
        received = [_unpacked(await self._peers[rank].read()) for rank in sources]
        for rank in outgoing:
            await self._flush(rank)
        return received

    async def _flush(self, rank: int) -> None:
        """Otherwise the rest of a message would stay queued until this worker next waits."""
        if rank in self._streams and self._streams[rank].writing():
            await self._streams[rank].write(b"")


def _any_port(address: str) -> str:
    scheme = parse_address(address)[0]
    host = "" if scheme == "inproc" else unparse_host_port(get_address_host(address), 0)
    return f"{scheme}://{host}"


def _packed(message: Any, zero_copy: bool) -> Any:
    """A large array, such as a batch of histograms, is sent without a copy."""
    is_numbers = type(message) is np.ndarray and message.dtype.kind in "biuf"
    if is_numbers and zero_copy and message.nbytes >= _LARGE_ARRAY:
        # The first frame shares a buffer with the header, and the second gets an aligned one.
        frames = [bytearray(1), message.ravel().view(np.uint8).data]
        return [Serialized({"dtype": message.dtype.str, "shape": message.shape}, frames)]
    content = pickle.dumps(message, protocol=4)  # with 5, a read-only array's copy is read-only
    return content if len(content) < _LARGE_ARRAY else [Serialized({}, [content])]


def _unpacked(packed: Any) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    header, content = packed[0].header, packed[0].frames[-1]
    if "dtype" not in header:
        return pickle.loads(content)
    array = np.frombuffer(content, header["dtype"]).reshape(header["shape"])
    return np.require(array, requirements=["ALIGNED", "WRITEABLE"])
