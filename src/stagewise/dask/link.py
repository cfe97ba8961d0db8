"""A crew whose members are Dask workers, joined by Dask's own connections."""

import asyncio
import pickle
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Worker
from distributed.comm import Comm, connect, get_address_host, listen, parse_address
from distributed.comm.addressing import unparse_host_port
from distributed.protocol import Serialized
from tornado.iostream import IOStream

from stagewise.runtime.communicator import Communicator, Value

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_AWAKE = 0.002
_LARGE_ARRAY = 2**16  # bytes; a smaller one is quicker to pickle than to send as a frame of its own


class Disbanded(Exception):
    """This member cannot go on, for a cause that lies elsewhere."""


class Traffic(NamedTuple):
    n_exchanges: int
    n_bytes_sent: int


class Link(Communicator):
    """Runs an event loop of its own in the calling thread, and only while that thread waits."""

    def __init__(self, worker: Worker, token: str, is_dismissed: Callable[[], bool]) -> None:
        self._n_trades = self._n_bytes = 0
        self._worker, self._token, self._is_dismissed = worker, token, is_dismissed
        self._runner = asyncio.Runner()
        self._comms: dict[int, Comm] = {}
        self._streams: dict[int, IOStream] = {}  # under those that are sockets

    def __enter__(self) -> Self:
        self._loop = self._runner.get_loop()
        self._listener = listen(
            _any_port(self._worker.listen_address),
            self._admit,
            deserialize=False,
            default_host=get_address_host(self._worker.address),
            **self._worker.security.get_listen_args("worker"),
        )
        self._loop.run_until_complete(self._listener.start())
        self.address: str = self._listener.contact_address
        self._loop.call_soon(self._watch)
        return self

    def __exit__(self, *error: object) -> None:
        """Hanging up releases whoever is waiting for this member, and they do the same."""
        self._listener.stop()
        self._listener.abort_handshaking_comms()
        for comm in self._comms.values():
            comm.abort()
        self._runner.close()
        for stream in self._streams.values():
            # Dask keeps a broken stream while its comm lives. The error's traceback would keep the
            # comm, and all the rows of the fit, for ever.
            stream.error = None

    def join(self, roster: Callable[[], Sequence[str] | None]) -> None:
        """Connect with every member, once `roster()` gives all their addresses."""
        self._wait(self._join(roster))

    @property
    def traffic(self) -> Traffic:
        return Traffic(self._n_trades, self._n_bytes)

    def check(self) -> None:
        if self._is_dismissed():
            raise Disbanded("The fit was called off.")

    def all_reduce(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        self.check()  # a crew of one never waits
        return super().all_reduce(value, combine)

    def exchange(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        self._n_trades += 1
        return self._wait(self._trade(outgoing, sources))

    def _wait(self, work: Coroutine[Any, Any, Value]) -> Value:
        self._task = self._loop.create_task(work)
        self._loop.call_soon(self._stay_awake, self._task, self._loop.time() + _SECONDS_AWAKE)
        try:
            return self._loop.run_until_complete(self._task)
        except asyncio.CancelledError:
            raise Disbanded("The fit was called off.") from None
        except OSError as error:
            raise Disbanded(f"A connection between workers failed: {error}") from None

    def _stay_awake(self, task: asyncio.Task[Any], until: float) -> None:
        """Most answers come sooner than a sleeping thread wakes."""
        if not task.done() and self._loop.time() < until:
            self._loop.call_soon(self._stay_awake, task, until)

    def _watch(self) -> None:
        if self._is_dismissed():
            self._task.cancel()
        self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._watch)

    async def _join(self, roster: Callable[[], Sequence[str] | None]) -> None:
        while (addresses := roster()) is None:
            await asyncio.sleep(0.002)
        self.rank, self.size = addresses.index(self.address), len(addresses)
        await asyncio.gather(*map(self._call, range(self.rank), addresses))
        while len(self._comms) < self.size - 1:
            await asyncio.sleep(0.002)
        self._listener.stop()

    async def _call(self, rank: int, address: str) -> None:
        security = self._worker.security.get_connection_args("worker")
        comm = await connect(address, deserialize=False, **security)
        self._keep(rank, comm)
        await comm.write({self._token: self.rank})
        await self._flush(rank)

    async def _admit(self, comm: Comm) -> None:
        greeting = None
        try:
            with suppress(OSError):
                greeting = await comm.read()
        finally:
            if isinstance(greeting, dict) and self._token in greeting:
                self._keep(greeting[self._token], comm)
            else:
                comm.abort()

    def _keep(self, rank: int, comm: Comm) -> None:
        self._comms[rank], comm.allow_offload = comm, False
        if stream := getattr(comm, "stream", None):
            self._streams[rank] = stream

    async def _trade(self, outgoing: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        # A write only queues its message, and the loop sends it on while the reads wait.
        for rank, message in outgoing.items():
            comm = self._comms[rank]
            is_shared = comm.peer_address.startswith("inproc")
            self._n_bytes += await comm.write(_packed(message, may_lend=not is_shared))
        received = [_unpacked(await self._comms[rank].read()) for rank in sources]
        for rank in outgoing:
            await self._flush(rank)
        return received

    async def _flush(self, rank: int) -> None:
        """Or the rest of a message would stay here until this member next waits."""
        if rank in self._streams and self._streams[rank].writing():
            await self._streams[rank].write(b"")


def _any_port(address: str) -> str:
    scheme = parse_address(address)[0]
    host = "" if scheme == "inproc" else unparse_host_port(get_address_host(address), 0)
    return f"{scheme}://{host}"


def _packed(message: Any, may_lend: bool) -> Any:
    """A large array, such as a batch of histograms, is sent from where it lies."""
    is_numbers = type(message) is np.ndarray and message.dtype.kind in "biuf"
    if is_numbers and may_lend and message.nbytes >= _LARGE_ARRAY:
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
