"""The columns that a model predicts from, for all of a table's rows or some."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from stagewise.data.batches import Batches
from stagewise.io import store
from stagewise.io.chunked import ChunkedColumn
from stagewise.runtime.shard import Shard


@dataclass(frozen=True)
class Features:
    """Iterating loads one batch at a time. Choosing rows copies none."""

    columns: Mapping[str, ChunkedColumn]
    chosen: np.ndarray | None = None  # a flag for each row of the columns

    def __iter__(self) -> Iterator[pa.Table]:
        return (load() for load in self._batches().loaders)

    def filter(self, chosen: np.ndarray) -> "Features":
        if chosen.all():
            return self
        if self.chosen is None:
            return Features(self.columns, chosen)
        both = self.chosen.copy()
        both[self.chosen] = chosen
        return Features(self.columns, both)

    def whole(self) -> pa.Table:
        return pa.concat_tables(self)

    def for_fit(self) -> pa.Table | Batches:
        """A table that is small enough to hold comes whole, which fits faster."""
        is_small = sum(values.nbytes for values in self.columns.values()) <= store.HELD_BYTES
        return self.whole() if is_small else self._batches()

    def _batches(self) -> Batches:
        first = next(iter(self.columns.values()))
        chosen = np.broadcast_to(True, len(first)) if self.chosen is None else self.chosen
        masks = first.split(chosen)
        loaders = [partial(self._load, at, mask) for at, mask in enumerate(masks) if mask.any()]
        return Batches(loaders, Shard.whole(*(int(mask.sum()) for mask in masks if mask.any())))

    def _load(self, at: int, mask: np.ndarray) -> pa.Table:
        batch = pa.table({name: values.chunks[at].load() for name, values in self.columns.items()})
        return batch if mask.all() else batch.filter(mask)
