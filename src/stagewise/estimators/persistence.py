"""An estimator in a model file or a pickle. Both carry the same versioned state."""

import importlib
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.estimators.parameters import Kind
from stagewise.estimators.saved import KINDS, read_saved
from stagewise.estimators.state import Fitted
from stagewise.model.file import damaged, dumps, loads, write_model
from stagewise.model.fitted import Model
from stagewise.model.values import encode_value

_LOADABLE: dict[str, tuple[type, Callable[[Model], bool]]] = {}
_PICKLED_MODEL, _PICKLED_LEARNERS = "_model_file", "_foreign_learners"
_PICKLED_BINDING = "_binding_parameters"


def loadable(suits: Callable[[Model], bool]) -> Callable[[Kind], Kind]:
    """Let `load` make a class in `KINDS`. `suits` tells whether it could have fitted a model."""

    def register(kind: Kind) -> Kind:
        _LOADABLE[kind.__name__] = kind, suits
        return kind

    return register


def save(
    path: str | os.PathLike[str],
    kind: type,
    fitted: Fitted,
    parameters: dict[str, Any],
    metadata: Any,
) -> None:
    if external := fitted.model.external:
        raise TypeError(
            f"A model file holds no code, so it cannot hold this model's "
            f"{type(external[0].learner).__name__} learners. Use pickle instead."
        )
    header, arrays = fitted.model.to_state()
    header |= {
        "estimator": next(name for name, (own, _) in _LOADABLE.items() if issubclass(kind, own)),
        "parameters": {name: _encode_parameter(name, value) for name, value in parameters.items()},
        "metadata": encode_value(metadata),
        "binding": encode_value(fitted.binding),
    }
    write_model(path, header, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. The file is checked, and nothing in it is run."""
    name, model, state, metadata, binding = read_saved(path)
    importlib.import_module(f"stagewise.estimators.{KINDS[name][0]}")
    kind, suits = _LOADABLE[name]
    estimator = kind()
    if not suits(model) or state.keys() - vars(estimator):
        raise damaged(f"it does not describe a {name}")
    state["checkpoint"] = None  # a file from elsewhere must not choose where a later fit writes
    estimator.__setstate__(state | {"metadata_": metadata, "fit": (model, binding)})
    return estimator


def packed(fitted: Fitted) -> dict[str, Any]:
    """The entries that stand for a fit in a pickle."""
    return {
        _PICKLED_MODEL: dumps(*fitted.model.to_state()),
        _PICKLED_LEARNERS: fitted.model.external,
        _PICKLED_BINDING: fitted.binding,
    }


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    """With the entries of `packed` replaced by "fit", which is the model and its binding."""
    state = dict(state)
    if data := state.pop(_PICKLED_MODEL, None):
        model = replace(Model.from_state(*loads(data)), external=state.pop(_PICKLED_LEARNERS))
        state["fit"] = model, state.pop(_PICKLED_BINDING, None)
    return state


def _encode_parameter(name: str, value: Any) -> Any:
    """Predictions need no parameter, so one that is code is left out, and refitting says so."""
    if name == "checkpoint":
        return None
    try:
        return encode_value(value)
    except TypeError:
        return None if name == "random_state" else _stand_in(value)


def plain_parameter(value: Any) -> Any:
    """A form that `==` compares, and that is the same after a round trip through a file."""
    try:
        encode_value(value)
    except TypeError:
        if not hasattr(value, "__array__"):
            return _stand_in(value)
    return np.array(value, object).tolist()


def _stand_in(value: Any) -> str:
    return f"<a {type(value).__name__}, which was not saved>"
