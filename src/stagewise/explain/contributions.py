"""How much each of the user's columns adds to each row's score."""

from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from stagewise.backends.cpu.explaining.shapley import Explainer
from stagewise.model.fitted import Model
from stagewise.model.table import Table
from stagewise.runtime.team import Team

_explainers: WeakKeyDictionary[Model, Explainer] = WeakKeyDictionary()


def contributions(model: Model, features: Table, team: Team) -> np.ndarray:
    """Rows by columns and then the base value, with an axis between if there are several scores."""
    if model not in _explainers:
        _explainers[model] = Explainer(model.forest, _credits(model))
    values = _explainers[model].explain(features, team)
    return values[:, 0] if values.shape[1] == 1 else values


def _credits(model: Model) -> scipy.sparse.csr_array:
    """Features by columns. A derived feature's contribution goes to the columns it comes from."""
    n_columns = model.schema.n_features
    derived = scipy.sparse.lil_array((model.derived.n_features, n_columns))
    for feature, sources in enumerate(model.derived.sources()):
        derived[feature, list(sources)] = list(sources.values())
    own = scipy.sparse.eye_array(n_columns, format="csr")
    return scipy.sparse.vstack([own, derived.tocsr()], format="csr")
