"""Computing a model's derived features for the rows of a table."""

from weakref import WeakKeyDictionary

import numpy as np

from stagewise.inference.columns import column_directory
from stagewise.inference.derived_kernels import DerivedPlan, fill_derived, plan_derived
from stagewise.model.derived import Derived
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.threads import ThreadPool

_SPARSE_ROWS_AT_ONCE = 2**15
_plans: WeakKeyDictionary[Derived, DerivedPlan] = WeakKeyDictionary()


def derive(table: Table, derived: Derived, schema: Schema, pool: ThreadPool) -> np.ndarray:
    """The derived features, a row for each. `schema` is the one that they were chosen for."""
    if (plan := _plans.get(derived)) is None:
        plan = _plans[derived] = plan_derived(derived, schema)
    features = np.empty((plan.n_features, table.n_rows), np.float32)
    if isinstance(table, SparseTable):  # it has only numbers
        matrix = table.matrix[:, plan.sources].tocsr()
        for start in range(0, table.n_rows, _SPARSE_ROWS_AT_ONCE):
            cells = matrix[start : start + _SPARSE_ROWS_AT_ONCE].toarray()
            directory = column_directory(DenseTable(cells.T, len(cells)))
            fill_derived(plan, directory, len(cells), features, start, pool)
        return features
    directory = column_directory(table).take(plan.sources, axis=0)
    fill_derived(plan, directory, table.n_rows, features, 0, pool)
    if derived.texts:
        from stagewise.inference.ngrams import text_scores  # which imports SciPy

        scores = [text_scores(table.texts[text.column], text) for text in derived.texts]
        np.concatenate(scores, out=features[len(features) - sum(map(len, scores)) :])
    return features


def with_derived(table: Table, model: Model, pool: ThreadPool) -> Table:
    """The features that the model's trees see: the user's columns, then the derived ones."""
    if not model.derived.n_features:
        return table
    return extended(table, derive(table, model.derived, model.schema, pool))


def extended(table: Table, features: np.ndarray) -> Table:
    """The table with more columns."""
    if isinstance(table, SparseTable):
        import scipy.sparse

        is_stored = table.absent != features.T  # zeros too, if absent cells are missing
        added = scipy.sparse.csr_array(is_stored, dtype=features.dtype)
        added.data[:] = features.T[is_stored]
        return SparseTable(scipy.sparse.hstack([table.matrix, added], format="csr"), table.absent)
    return DenseTable([*table.columns, *features], table.n_rows)
