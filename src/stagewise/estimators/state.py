"""All that a fit leaves on an estimator, as one object that threads can share.

A fit or a calibration replaces it in one assignment, and a method reads it once, so an answer is
always one model's.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from stagewise.model.fitted import Model

Method = TypeVar("Method", bound=Callable[..., Any])
Estimator = TypeVar("Estimator")

IMPORTED_FROM = "imported_from"  # an imported model's binding has only this, its library


@dataclass(frozen=True, slots=True, eq=False)
class Fitted:
    model: Model
    predictor: Any
    binding: dict[str, Any]  # the fit's values of the parameters that a warm start must keep
    has_derived: bool
    row_shape: tuple[int, int] | None  # of an array that can go straight to the trees
    cache: dict[str, Any] = field(default_factory=dict)  # worked out from the model on demand

    def require_own_fit(self, purpose: str) -> None:
        if library := self.binding.get(IMPORTED_FROM):
            raise ValueError(
                f"{purpose} needs a model that Stagewise fitted, but this one was imported from "
                f"{library}."
            )


def pinned(estimator: Estimator) -> Estimator:
    """A shallow copy, which keeps its model whatever happens to the original."""
    copy = object.__new__(type(estimator))
    copy.__dict__ = estimator.__dict__.copy()
    return copy


def on_one_model(method: Method) -> Method:
    """For a method that reads the fitted state more than once, or is a generator."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return method(pinned(self), *arguments, **keywords)

    return cast(Method, call)
