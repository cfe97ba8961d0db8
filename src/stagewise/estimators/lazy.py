"""The shape of each method's result, which Dask must know before any row is predicted."""

from collections.abc import Sequence
from typing import Any

from stagewise.model.fitted import Model

Axes = list[Sequence[Any]]  # the labels along each axis of one row's result


def scores(model: Model) -> Axes:
    n_scores = len(model.forest.baseline)
    labels = range(n_scores) if model.classes is None else model.classes.tolist()
    return [labels] if n_scores > 1 else []


def responses(model: Model) -> Axes:
    return scores(model) if model.classes is None else [model.classes.tolist()]


def intervals(model: Model) -> Axes:
    return [*(scores(model) if model.n_targets > 1 else []), ["low", "high"]]


def contributions(model: Model) -> Axes:
    names = model.schema.names or range(model.schema.n_features)
    base = "base"
    while base in names:
        base = f"_{base}"
    return [*scores(model), [*names, base]]


def features(model: Model) -> Axes:
    return [range(len(model.category_counts))]


def leaves(model: Model) -> Axes:
    return [range(model.forest.n_trees)]
