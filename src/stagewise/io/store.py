"""Where a table's arrays are kept: in memory while they are few, and after that on disk."""

import tempfile
import threading
import weakref
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import pyarrow as pa

HELD_BYTES = 1 << 28
TEXT_FACTOR = 3  # cells as text, together with their values, take so many times the room


class Chunk:
    """One array, wherever its store keeps it."""

    def __init__(self, array: pa.ChunkedArray, store: "ChunkStore") -> None:
        self.size, self.null_count, self.type = len(array), array.null_count, array.type
        self.nbytes: int = array.nbytes
        self.store = store
        self.content: pa.ChunkedArray | range = array  # or its bytes' place in the store's file

    def load(self) -> pa.ChunkedArray:
        content = self.content  # the store's writer may replace it at any moment
        return self.store.read(content) if isinstance(content, range) else content


class ChunkStore:
    """Once it has been given more than it may hold, every chunk moves to one temporary file.

    That file has no name, so it is private, and gone however the process ends.
    """

    def __init__(self, *, is_for_text: bool = False) -> None:
        self._most_held = HELD_BYTES * (TEXT_FACTOR if is_for_text else 1)
        self._held: weakref.WeakSet[Chunk] = weakref.WeakSet()
        self._n_given = self._n_queued = self._end = 0  # in bytes
        self._vacant: dict[int, list[range]] = defaultdict(list)  # places, by their length
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1)
        self._queued: deque[tuple[Future[None], int]] = deque()  # writes, and their sizes

    def put(self, array: pa.ChunkedArray) -> Chunk:
        chunk = Chunk(array, self)
        self._held.add(chunk)
        self._n_given += chunk.nbytes
        while self._n_given > self._most_held and self._held:
            self._queue(self._held.pop())
        return chunk

    def read(self, place: range) -> pa.ChunkedArray:
        content = pa.allocate_buffer(len(place))
        with self._lock:
            self._file.seek(place.start)
            self._file.readinto(content)
        return pa.ipc.open_stream(content).read_all()[0]

    @cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile(buffering=0, prefix="stagewise-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _queue(self, chunk: Chunk) -> None:
        """Write while the next batch is read, but fall only so far behind."""
        self._queued.append((self._writer.submit(self._write, chunk), chunk.nbytes))
        self._n_queued += chunk.nbytes
        while self._n_queued > HELD_BYTES // 4:
            write, n_bytes = self._queued.popleft()
            self._n_queued -= n_bytes
            try:
                write.result()
            except OSError as error:
                raise no_room(error.strerror) from error

    def _write(self, chunk: Chunk) -> None:
        table, sink = pa.table({"": chunk.content}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        unwritten = memoryview(sink.getvalue())
        vacant = self._vacant[len(unwritten)]
        place = vacant.pop() if vacant else range(self._end, self._end + len(unwritten))
        self._end = max(self._end, place.stop)
        with self._lock:
            self._file.seek(place.start)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        chunk.content = place
        weakref.finalize(chunk, vacant.append, place)


def no_room(cause: str | None) -> OSError:
    return OSError(
        f"cannot keep the table in a temporary file in {tempfile.gettempdir()}: {cause}; "
        "set TMPDIR to a folder with more room"
    )
