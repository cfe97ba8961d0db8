"""What an export needs of the model and of the installation."""

import importlib.util
from collections.abc import Collection
from dataclasses import fields

from stagewise.data.sources import listing
from stagewise.model.fitted import Model
from stagewise.model.link import Link

# A part of `Model` that is not listed here may change its predictions, so it stops every export.
_UNDERSTOOD = {
    *("schema", "classes", "forest", "link", "link_scale", "aggregation", "derived", "has_offset"),
    *("seed", "history", "chosen", "external", "calibration", "held_out"),
    *("rows_checksum", "n_inherited", "id_columns", "leaks"),
    "survival",  # the exports give risks, which do not depend on the curves
}


def require_package(name: str, purpose: str = "This export", extra: str = "export") -> None:
    if importlib.util.find_spec(name) is None:
        raise ImportError(f"{purpose} needs {name}: pip install 'stagewise[{extra}]'", name=name)


def require_expressible(model: Model, target: str, links: Collection[Link]) -> None:
    if model.link not in links:
        raise ValueError(
            f"The export to {target} cannot express this model's {model.link_name!r} link, which "
            "turns its scores into predictions."
        )
    for part in fields(model):
        if part.name not in _UNDERSTOOD and getattr(model, part.name) is not part.default:
            raise ValueError(f"The export to {target} cannot express this model's {part.name}.")


def require_no_text(model: Model, target: str, remedy: str) -> None:
    if names := [model.schema.column(text.column).name for text in model.derived.texts]:
        raise ValueError(
            f"{target} cannot compute the n-grams of the text in {listing(names)}. {remedy}, or "
            "fit with text_features=None."
        )


def require_plain_columns(model: Model, target: str) -> None:
    """For formats that hold only trees, and would misread columns that need preparing."""
    require_no_text(model, target, "Pass encoded=True and give it the model's encode(X)")
    reasons = []
    encoded = model.schema.encoded.values()
    if names := [column.name for column in encoded if not column.keeps_numbers]:
        reasons.append(f"encode categories, times or large integers ({listing(names)})")
    if any(column.missing_range for column in encoded):
        reasons.append("read a number as a missing value, as this model does")
    if model.derived.n_features:
        reasons.append("compute the features that this model derives from its columns")
    if reasons:
        raise ValueError(
            f"{target} takes a matrix of numbers, and cannot {' or '.join(reasons)}. Pass "
            "encoded=True and give it the model's encode(X) in place of X, or use to_onnx()."
        )


def require_trees(model: Model, method: str) -> Model:
    if model.external:
        raise ValueError(
            f"{method} reads the built-in trees, but this model's learners are "
            f"{type(model.external[0].learner).__name__} objects. Leave out estimator= to use it."
        )
    return model


def require_sum_of_trees(model: Model, method: str) -> Model:
    if model.is_median:
        raise ValueError(
            f"{method} needs a model that is a sum of trees, but AdaBoost.R2 predicts the "
            "weighted median of its learners, which is not a sum."
        )
    return require_trees(model, method)
