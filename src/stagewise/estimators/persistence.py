"""An estimator in a model file or a pickle. Both carry the same versioned state."""

import inspect
import os
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from stagewise.model.file import damaged, dumps, loads, read_model, write_model
from stagewise.model.fitted import Model
from stagewise.model.values import decode_value, encode_value

Kind = TypeVar("Kind", bound=type)

_LOADABLE: dict[str, type] = {}
_PICKLED_MODEL, _PICKLED_LEARNERS = "_model_file", "_foreign_learners"
_PICKLED_BINDING = "_binding_parameters"


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    if external := estimator.model_.external:
        raise TypeError(
            f"A model file holds no code, so it cannot hold this model's "
            f"{type(external[0].learner).__name__} learners. Use pickle instead."
        )
    header, arrays = estimator.model_.to_state()
    parameters = estimator._parameters_to_save()
    header |= {
        "estimator": next(k.__name__ for k in type(estimator).__mro__ if k in _LOADABLE.values()),
        "parameters": {name: _encode_parameter(name, value) for name, value in parameters.items()},
        "metadata": encode_value(estimator.metadata_),
        "binding": encode_value(estimator._fitted.binding),
    }
    write_model(path, header, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. The file is checked, and nothing in it is run."""
    header, arrays = read_model(path)
    model = Model.from_state(header, arrays)
    kind, parameters = _LOADABLE.get(str(header.get("estimator"))), header.get("parameters")
    metadata = decode_value(header.get("metadata"))
    if kind is None or type(parameters) is not dict or type(metadata) is not dict:
        raise damaged("it does not describe an estimator")
    binding = decode_value(header.get("binding"))  # without one, the parameters are the fit's
    if binding is not None and type(binding) is not dict:
        raise damaged("it does not say what it was fitted with")
    estimator = kind()
    if not estimator._suits(model) or parameters.keys() - vars(estimator):
        raise damaged(f"it does not describe a {kind.__name__}")
    vars(estimator).update({name: decode_value(value) for name, value in parameters.items()})
    estimator.checkpoint = None  # a file from elsewhere must not choose where a later fit writes
    estimator._adopt(model, metadata, binding)
    return estimator


def pickled_state(estimator: Any) -> dict[str, Any]:
    state = vars(estimator).copy()
    if fitted := state.pop("_fitted", None):
        state[_PICKLED_MODEL] = dumps(*fitted.model.to_state())
        state[_PICKLED_LEARNERS], state[_PICKLED_BINDING] = fitted.model.external, fitted.binding
    return state


def restore_pickled(estimator: Any, state: dict[str, Any]) -> None:
    # Parameters that are newer than the pickle take their defaults.
    defaults = {
        name: p.default for name, p in inspect.signature(type(estimator)).parameters.items()
    }
    vars(estimator).update(
        {n: v for n, v in defaults.items() if v is not inspect.Parameter.empty} | state
    )
    if data := vars(estimator).pop(_PICKLED_MODEL, None):
        external = vars(estimator).pop(_PICKLED_LEARNERS)
        model = replace(Model.from_state(*loads(data)), external=external)
        estimator._adopt(model, estimator.metadata_, vars(estimator).pop(_PICKLED_BINDING, None))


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


def loadable(kind: Kind) -> Kind:
    """Let model files name this class."""
    _LOADABLE[kind.__name__] = kind
    return kind
