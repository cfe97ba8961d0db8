"""How parameters are declared, and what each may be."""

import inspect
import math
import os
from collections.abc import Callable
from dataclasses import make_dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from stagewise.estimators.peer_names import our_spelling

Kind = TypeVar("Kind", bound=type)


@dataclass_transform(eq_default=False)
def with_constructor(kind: Kind) -> Kind:
    """Write `__init__` from the public annotated attributes of the class, then of its parents.

    The class does not become a dataclass, which Dask would copy and hash without its fitted state.
    """
    fields = {
        name: (name, annotation, getattr(kind, name, None))
        for owner in kind.__mro__
        if owner.__module__.startswith("stagewise.")
        for name, annotation in inspect.get_annotations(owner).items()
        if name == "_" or name == name.strip("_")
    }
    kind.__init__ = vars(make_dataclass(kind.__name__, fields.values()))["__init__"]  # type: ignore[misc]
    return kind


class Allowed(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Any) -> "Allowed":
        description = f"{self.description} or {other.description}"
        return Allowed(description, lambda value: self.accepts(value) or other.accepts(value))


def whole(lowest: int, highest: float = math.inf) -> Allowed:
    bounds = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest:,}"
    return Allowed(
        f"a whole number {bounds}", lambda v: _is(v, Integral) and lowest <= v <= highest
    )


def between(low: float, high: float) -> Allowed:
    return Allowed(f"a number between {low} and {high}", lambda v: _is(v, Real) and low < v < high)


def one_of(*names: str) -> Allowed:
    return Allowed(" or ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names)


def some_of(*names: str) -> Allowed:
    choice = one_of(*names)
    return NONE | Allowed(
        f"a list of any of {', '.join(map(repr, names))}",
        lambda v: isinstance(v, list | tuple | set) and all(map(choice.accepts, v)),
    )


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


AUTO = one_of("auto")
NONE = Allowed("None", lambda v: v is None)
FLAG = Allowed("True or False", lambda v: isinstance(v, bool | np.bool_))
POSITIVE = Allowed("a positive number", lambda v: _is(v, Real) and 0 < v < math.inf)
NOT_NEGATIVE = Allowed("a number of at least 0", lambda v: _is(v, Real) and 0 <= v < math.inf)
FRACTION = Allowed("a number above 0, up to 1", lambda v: _is(v, Real) and 0 < v <= 1)
PROPER_FRACTION = between(0, 1)
COLLECTION = Allowed(
    "a list", lambda v: isinstance(v, list | tuple | set | frozenset | range) or np.ndim(v) > 0
)
COLUMN = Allowed("a column's name or position", lambda v: isinstance(v, str) or _is(v, Integral))
PATH = Allowed("a path", lambda v: isinstance(v, str | os.PathLike))
CUSTOM_LOSS = Allowed(
    "an object with the methods value(y, score) and gradient(y, score)",
    lambda v: all(callable(getattr(v, name, None)) for name in ("value", "gradient")),
)

COMMON = {
    "n_estimators": whole(1),
    "learning_rate": POSITIVE,
    "max_depth": whole(1) | NONE,
    "max_leaf_nodes": whole(2) | NONE,
    "min_samples_leaf": whole(1),
    "min_weight_fraction_leaf": Allowed(
        "a number from 0 to 0.5", lambda v: _is(v, Real) and 0 <= v <= 0.5
    ),
    "max_bins": whole(2, 65_535),
    "early_stopping": FLAG | AUTO,
    "validation_fraction": PROPER_FRACTION,
    "n_iter_no_change": whole(1),
    "time_limit": POSITIVE | NONE,
    "warm_start": FLAG,
    "checkpoint": PATH | NONE,
    "checkpoint_seconds": NOT_NEGATIVE,
    "n_jobs": Allowed("a whole number other than 0", lambda v: _is(v, Integral) and v != 0) | NONE,
    "device": one_of("cpu"),
    "verbose": whole(0) | FLAG | NONE,
}


def check_parameters(estimator: Any, rules: dict[str, Allowed]) -> None:
    for name, allowed in rules.items():
        if hasattr(estimator, name) and not allowed.accepts(value := getattr(estimator, name)):
            spelling = our_spelling(name, value)
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{allowed.description}. Got {value!r} instead."
                + (f" For that, use {spelling}." if spelling else "")
            )


def check_unchanged(fitted_with: dict[str, Any], given: dict[str, Any]) -> None:
    """New rounds cannot change what the earlier ones were fitted for."""
    for name, value in given.items():
        if name in fitted_with and value != fitted_with[name]:
            raise ValueError(
                f"warm_start cannot change {name} from {fitted_with[name]!r} to {value!r}, because "
                "it applies to the rounds so far too. Set it back, or fit with warm_start=False."
            )
