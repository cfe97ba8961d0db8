"""Messages over the socket of a Dask connection: a length, a pickle, and perhaps an array's bytes.

Dask's own encoding takes longer than a small message does to arrive, and receives a large one into
new memory, whose page faults take longer than the transfer.
"""

import math
import pickle
import struct
from typing import Any

import numpy as np
from tornado.iostream import IOStream

_LENGTH = struct.Struct("!Q")
_LARGE_ARRAY = 2**16  # bytes; a smaller one is quicker to pickle than to send apart


def pickled(message: Any) -> bytes:
    return pickle.dumps(message, protocol=4)  # with 5, a read-only array's copy is read-only


class MessageStream:
    """With `reuse`, a large array passes through a buffer that the next one overwrites."""

    def __init__(self, stream: IOStream) -> None:
        self.stream = stream
        self._buffers = {"sent": np.empty(0, np.uint8), "received": np.empty(0, np.uint8)}

    def send(self, message: Any, reuse: bool) -> int:
        """Queue the message, which must not change before `flush`. Return its size in bytes."""
        is_numbers = type(message) is np.ndarray and message.dtype.kind in "biuf"
        is_apart = is_numbers and message.nbytes >= _LARGE_ARRAY
        header = pickled((is_apart, (message.shape, message.dtype.str) if is_apart else message))
        self.stream.write(_LENGTH.pack(len(header)) + header)
        if not is_apart:
            return len(header)
        if reuse:
            source, message = message, self._buffer("sent", message.shape, message.dtype)
            message[...] = source
        self.stream.write(message.ravel().view(np.uint8).data)
        return len(header) + message.nbytes

    async def flush(self) -> None:
        """Otherwise the rest of a message would stay queued until this worker next waits."""
        if self.stream.writing():
            await self.stream.write(b"")

    async def receive(self, reuse: bool) -> Any:
        (length,) = _LENGTH.unpack(await self.stream.read_bytes(_LENGTH.size))
        await self.stream.read_into(header := bytearray(length))
        is_apart, content = pickle.loads(header)
        if not is_apart:
            return content
        array = self._buffer("received", *content) if reuse else np.empty(*content)
        await self.stream.read_into(array.ravel().view(np.uint8).data)  # type: ignore[arg-type]
        return array

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._buffers[name]):
            self._buffers[name] = np.empty(size, np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)
