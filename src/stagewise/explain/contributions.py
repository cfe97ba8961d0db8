"""How much each of the user's columns adds to each row's score."""

from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from stagewise.explain.mixed_features import MixedFeature, mixed_features, probe_rows
from stagewise.explain.shapley import Explainer
from stagewise.model.fitted import Model
from stagewise.model.table import Table
from stagewise.runtime.threads import ThreadPool


class _ColumnExplainer:
    def __init__(self, model: Model, pool: ThreadPool) -> None:
        self._mixed = mixed = mixed_features(model)
        self._trees, self._knots = Explainer(model.forest, _credits(model, mixed)), []
        if mixed:
            probes = probe_rows(model, mixed)
            values = self._trees.explain(probes, pool)
            self._knots = [each.knots(probes, values[..., at]) for at, each in enumerate(mixed)]

    def explain(self, features: Table, pool: ThreadPool) -> np.ndarray:
        values = self._trees.explain(features, pool)
        columns = np.ascontiguousarray(values[..., len(self._mixed) :])
        for at, (each, knots) in enumerate(zip(self._mixed, self._knots, strict=True)):
            for column, amounts in each.transfers(features, values[..., at], knots).items():
                columns[..., column] += amounts
        return columns


_explainers: WeakKeyDictionary[Model, _ColumnExplainer] = WeakKeyDictionary()


def contributions(model: Model, features: Table, pool: ThreadPool) -> np.ndarray:
    """Shape (rows, columns + 1), or (rows, scores, columns + 1). The base value comes last."""
    if model not in _explainers:
        _explainers[model] = _ColumnExplainer(model, pool)
    values = _explainers[model].explain(features, pool)
    return values[:, 0] if values.shape[1] == 1 else values


def _credits(model: Model, mixed: list[MixedFeature]) -> scipy.sparse.csr_array:
    """Each feature's credit to the mixed features themselves, then to the input columns."""
    n_columns, first = model.schema.n_features, len(mixed)
    derived = scipy.sparse.lil_array((model.derived.n_features, first + n_columns))
    for feature, sources in enumerate(model.derived.sources()):
        derived[feature, [first + at for at in sources]] = list(sources.values())
    for at, each in enumerate(mixed):
        derived[each.feature - n_columns, at] = 1.0
    own = scipy.sparse.eye_array(n_columns, first + n_columns, k=first, format="csr")
    return scipy.sparse.vstack([own, derived.tocsr()], format="csr")
