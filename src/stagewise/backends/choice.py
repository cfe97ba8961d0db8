"""Choosing the back end of a fit."""

from stagewise.backends.cpu.backend import CpuBackend
from stagewise.backends.protocol import Backend
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import thread_pool


def open_backend(n_jobs: int | None, shard: Shard) -> Backend:
    """The back end for a table of which this process holds `shard`."""
    return CpuBackend(thread_pool(n_jobs), shard)
