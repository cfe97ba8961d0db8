"""The split search across workers, each of which has built the histograms of its own rows.

Large histograms are reduce-scattered: each worker gets the sums for its share of the columns, and
searches those, and then the workers exchange their best splits. For small ones that second exchange
would cost more than it saves, so they are all-reduced and every worker searches every column.
"""

import itertools
import operator

import numpy as np

from stagewise.backends.cpu.binning.layout import TILE_COLUMNS
from stagewise.backends.cpu.splitting.dense import search_reduced
from stagewise.backends.cpu.splitting.planning import Plan
from stagewise.backends.cpu.splitting.search import CANDIDATE
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.growing import GrowingTree

_LEAST_SCATTERED_BYTES = 2**18


class HistogramExchange:
    def __init__(self, plan: Plan, comm: Communicator, pool: ThreadPool) -> None:
        self._plan, self._comm, self._pool = plan, comm, pool
        first_bins = plan.first_bins
        bounds = first_bins.searchsorted(np.arange(comm.size + 1) * first_bins[-1] // comm.size)
        self._own_columns = int(bounds[comm.rank]), int(bounds[comm.rank + 1])
        self._bins = [slice(*pair) for pair in itertools.pairwise(first_bins[bounds].tolist())]
        self._is_scattered = False

    def search(self, growing: GrowingTree) -> None:
        """Find the splits of the planned jobs, which `record_splits` can then record."""
        plan, comm = self._plan, self._comm
        histograms = plan.reduced[: plan.n_jobs]
        # Once a tree has scattered a batch, its cached histograms lack the other workers' columns.
        was_scattered = self._is_scattered and growing.batch_size > 0
        self._is_scattered = was_scattered or histograms.nbytes >= _LEAST_SCATTERED_BYTES
        if self._is_scattered:
            comm.reduce_scatter([histograms[..., bins] for bins in self._bins])
            self._search_columns(growing, *self._own_columns)
            self._agree_on_splits()
        else:
            histograms[:] = comm.all_reduce(histograms, operator.iadd)
            self._search_columns(growing, 0, len(plan.first_bins) - 1)

    def _search_columns(self, growing: GrowingTree, first: int, stop: int) -> None:
        plan, pool = self._plan, self._pool
        n_slices = max((stop - first) // TILE_COLUMNS, -(-pool.size // plan.n_jobs))
        search_reduced(pool, plan.n_jobs * n_slices, plan, growing, (first, stop), n_slices)

    def _agree_on_splits(self) -> None:
        """Make the best of all workers' splits the first thread's."""
        search, n_slots = self._plan.search, self._plan.n_slots
        splits, sets = _best_of(search.best[:, :n_slots], search.best_sets[:, :n_slots])
        # As bytes, since arrays of records are slow to pickle.
        gathered = self._comm.all_gather((splits.tobytes(), sets.tobytes()))
        all_splits, all_sets = map(b"".join, zip(*gathered, strict=True))
        search.best[0, :n_slots], search.best_sets[0, :n_slots] = _best_of(
            np.frombuffer(all_splits, CANDIDATE).reshape(len(gathered), n_slots),
            np.frombuffer(all_sets, np.uint8).reshape(len(gathered), *sets.shape),
        )


def _best_of(splits: np.ndarray, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best split in each column, in the order of `search.beats`, and its categories."""
    best = np.lexsort((splits["feature"], -splits["score"]), axis=0)[0], np.arange(splits.shape[1])
    return splits[best], sets[best]
