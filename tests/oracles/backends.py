"""The CPU back end, opened on a few arrays."""

import numpy as np

from stagewise.backends.choice import open_backend
from stagewise.data.training import read_training_set
from stagewise.training.splits import Splitter


def backend_of(rows):
    return open_backend(2, rows.shard)


def splitter_of(rows):
    return Splitter.of(rows, backend_of(rows))


def dataset_of(y, X=None, classify=False):
    rows = read_training_set(np.zeros((len(y), 1)) if X is None else X, y, classify=classify)
    return backend_of(rows).dataset(rows)
