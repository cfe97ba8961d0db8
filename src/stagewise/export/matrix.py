"""The features that trees see, as the plain matrix that other libraries take."""

import numpy as np

from stagewise.model.fitted import Model
from stagewise.model.table import SparseTable, Table


def feature_matrix(model: Model, features: Table) -> np.ndarray:
    if isinstance(features, SparseTable):
        return features.dense()
    matrix = np.empty((features.n_rows, len(features.columns)))
    for into, values in zip(matrix.T, features.columns, strict=True):
        into[:] = values
    for position, column in model.schema.encoded.items():
        if column.kind == "category":
            matrix[matrix[:, position] < 0, position] = np.nan
    return matrix
