"""Where a table's arrays are kept: in memory while they are few, and after that in a spill file."""

import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from stagewise.data.batches import SpillFile

HELD_BYTES = 1 << 28
TEXT_FACTOR = 3  # text cells and their parsed values take this many times the memory


class Chunk:
    """One column's cells in one batch of rows."""

    def __init__(self, array: pa.ChunkedArray, store: "ChunkStore") -> None:
        self.size, self.null_count, self.type = len(array), array.null_count, array.type
        self.nbytes: int = array.nbytes
        self.store = store
        self.load: Callable[[], pa.ChunkedArray] = lambda: array

    def spill(self, file: SpillFile) -> None:
        # A pickled slice would carry its whole parent, which Arrow's own format leaves out.
        table, sink = pa.table({"": self.load()}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        mapped = file.keep(sink.getvalue())
        # Each mapping holds a file descriptor, and a wide batch has thousands of chunks: so copy.
        self.load = lambda: pa.ipc.open_stream(mapped().to_pybytes()).read_all()[0]


class ChunkStore:
    """Holds chunks in memory up to a limit, and past that spills them all."""

    def __init__(self, *, is_for_text: bool = False) -> None:
        self._memory_limit = HELD_BYTES * (TEXT_FACTOR if is_for_text else 1)
        self._held: weakref.WeakSet[Chunk] = weakref.WeakSet()
        self._n_stored = self._n_queued = 0  # in bytes
        self._file = SpillFile(None)
        self._writer = ThreadPoolExecutor(1)
        self._queued: deque[tuple[Future[None], int]] = deque()  # writes, and their sizes

    def put(self, array: pa.ChunkedArray) -> Chunk:
        chunk = Chunk(array, self)
        self._held.add(chunk)
        self._n_stored += chunk.nbytes
        while self._n_stored > self._memory_limit and self._held:
            self._queue(self._held.pop())
        return chunk

    def _queue(self, chunk: Chunk) -> None:
        """Write while the next batch is read, and wait if too many bytes are pending."""
        self._queued.append((self._writer.submit(chunk.spill, self._file), chunk.nbytes))
        self._n_queued += chunk.nbytes
        while self._n_queued > HELD_BYTES // 4:
            write, n_bytes = self._queued.popleft()
            self._n_queued -= n_bytes
            write.result()
