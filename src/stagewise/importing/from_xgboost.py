"""XGBoost's JSON or UBJSON model. Treelite parses the trees; what it drops is read here."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.importing import ubjson
from stagewise.importing.columns import PASS_X, SourceColumns, frame_categories
from stagewise.importing.parsing import parse_trees
from stagewise.importing.source import (
    LOGISTIC,
    MULTILABEL,
    RANKING,
    SOFTMAX,
    Objective,
    SourceModel,
    check_wrapper,
    regression,
)
from stagewise.importing.trees import float32_below, rounding_limit
from stagewise.model.link import Link

_OBJECTIVES = {
    **dict.fromkeys(
        ["reg:squarederror", "reg:linear", "reg:squaredlogerror", "binary:logitraw"], regression()
    ),
    "reg:pseudohubererror": regression("huber"),
    "reg:absoluteerror": regression("absolute_error"),
    "reg:quantileerror": regression("quantile"),
    "count:poisson": regression("poisson", Link.LOG),
    "reg:gamma": regression("gamma", Link.LOG),
    "reg:tweedie": regression("tweedie", Link.LOG),
    **dict.fromkeys(["survival:cox", "survival:aft"], regression(link=Link.LOG)),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], LOGISTIC),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], SOFTMAX),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise"], RANKING),
}
# Treelite does not know every objective, and needs only the link, to undo it on the base score.
_PLAINEST_OBJECTIVES = {
    Link.IDENTITY: "reg:squarederror",
    Link.LOG: "count:poisson",
    Link.LOGISTIC: "binary:logistic",
    Link.MULTILABEL: "binary:logistic",
    Link.SOFTMAX: "multi:softprob",
}
_STORES_CATEGORIES = [3, 1]  # the first version to do so

Document = dict[str, Any]


def read_object(model: Any, X: Any) -> SourceModel:
    if hasattr(model, "save_raw"):
        return _read(_decode(model.save_raw("json")), X, is_wrapper=False)
    check_is_fitted(model)
    document = _decode(model.get_booster().save_raw("json"))
    name = document["learner"]["objective"]["name"]
    source = _read(document, X, is_wrapper=True)
    check_wrapper(model, source.objective, name, "get_booster()")
    columns = replace(source.columns, missing_range=_missing_range(model.missing))
    return replace(source, columns=columns, classes=getattr(model, "classes_", None))


def read_bytes(data: bytes, X: Any) -> SourceModel:
    document = _decode(data)
    return _read(document, X, is_wrapper="scikit_learn" in document["learner"]["attributes"])


def _decode(data: bytes) -> Document:
    if not re.match(rb'\s*\{\s*"', data):
        return ubjson.loads(data)
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"The XGBoost model is damaged or cut short: {error}.") from None


def _read(document: Document, X: Any, is_wrapper: bool) -> SourceModel:
    """The scikit-learn wrappers predict up to the best iteration, and a Booster with all."""
    learner = document["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise ValueError("XGBoost's gblinear cannot be imported: it has no trees.")
    forest, objective = booster.get("gbtree", booster)["model"], _objective(learner)
    columns = _columns(document, forest.pop("cats", {}).get("enc"), X)  # Treelite refuses them
    learner["objective"] = {"name": _PLAINEST_OBJECTIVES[objective.link]}
    trees, baseline = parse_trees(json.dumps(document), "XGBoost")
    for tree in trees:  # a value goes left if its float32 is below the threshold
        tree.threshold = rounding_limit(float32_below(tree.threshold))
    starts = _round_starts(forest)
    if is_wrapper and "best_iteration" in learner["attributes"]:
        starts = starts[: int(learner["attributes"]["best_iteration"]) + 2]
    per_round = math.gcd(*starts)  # rounds may differ in size, if training was continued
    return SourceModel("XGBoost", objective, columns, trees[: starts[-1]], baseline, per_round)


def _round_starts(forest: Document) -> Sequence[int]:
    """Each round's first tree, then the number of trees. Files before version 2 lack the list."""
    outputs, settings = forest["tree_info"], forest["gbtree_model_param"]
    size = len(set(outputs)) * int(settings.get("num_parallel_tree", 1))
    return forest.get("iteration_indptr") or range(0, len(outputs) + 1, size or 1)


def _objective(learner: Document) -> Objective:
    settings, name = learner["objective"], learner["objective"]["name"]
    if name not in _OBJECTIVES:
        raise ValueError(
            f"XGBoost's objective {name!r} cannot be imported: no link of Stagewise turns scores "
            "into predictions as it does."
        )
    objective = _OBJECTIVES[name]
    parameters: dict[str, Any] = {}
    if objective is LOGISTIC and int(learner["learner_model_param"].get("num_target", 1)) > 1:
        return MULTILABEL
    if name == "reg:tweedie":
        power = settings["tweedie_regression_param"]["tweedie_variance_power"]
        parameters = {"tweedie_power": _numbers(power)[0]}
    if name == "reg:quantileerror":
        levels = _numbers(settings["quantile_loss_param"]["quantile_alpha"])
        parameters = {"quantile": levels if len(levels) > 1 else levels[0]}
    return replace(objective, parameters=objective.parameters | parameters)


def _numbers(text: str) -> list[float]:
    """The shortest decimals that give the same float32 numbers."""
    return [float(str(np.float32(number))) for number in text.strip("[]()").split(",")]


def _missing_range(missing: float | None) -> tuple[float, float] | None:
    """The numbers that round to the same float32 as `missing`."""
    if missing is None or np.isnan(missing):
        return None
    value = np.array([missing], np.float32)
    low = np.nextafter(rounding_limit(float32_below(value)), np.inf)
    return min(float(low[0]), float(missing)), float(rounding_limit(value)[0])


def _columns(document: Document, encoders: list[Document] | None, X: Any) -> SourceColumns:
    learner = document["learner"]
    count = int(learner["learner_model_param"]["num_feature"])
    names = learner.get("feature_names") or None
    if X is not None:
        categories = frame_categories(X, names, count)
    elif encoders:
        categories = {at: _categories(own) for at, own in enumerate(encoders) if own["values"]}
    elif names and "c" in learner["feature_types"] and document["version"] < _STORES_CATEGORIES:
        raise ValueError(f"Before version 3.1, XGBoost did not record its categories. {PASS_X}")
    else:
        categories = {}
    return SourceColumns(count, names, categories, range_covers_sets=True, absent_is_missing=True)


def _categories(encoder: Document) -> Sequence[Any]:
    if "offsets" not in encoder:
        return encoder["values"]
    if not all(0 <= byte < 128 for byte in encoder["values"]):
        # XGBoost 3.2 counts characters for bytes, and so loses the end of the text.
        raise ValueError(f"XGBoost does not record categories outside ASCII faithfully. {PASS_X}")
    text = bytes(encoder["values"]).decode()
    return [text[start:stop] for start, stop in pairwise(encoder["offsets"])]
