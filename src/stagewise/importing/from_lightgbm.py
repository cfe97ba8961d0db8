"""LightGBM's text model. Treelite parses the trees; what it drops is read here."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.importing.columns import PASS_X, SourceColumns, frame_categories
from stagewise.importing.parsing import parse_trees
from stagewise.importing.source import (
    LOGISTIC,
    RANKING,
    SOFTMAX,
    Objective,
    SourceModel,
    check_wrapper,
    regression,
)
from stagewise.model.link import Link

_OBJECTIVES = {
    **dict.fromkeys(["regression", "fair", "mape", "custom"], regression()),
    "regression_l1": regression("absolute_error"),
    **{name: regression(name) for name in ("huber", "quantile")},
    **{name: regression(name, Link.LOG) for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(["binary", "cross_entropy"], LOGISTIC),
    "multiclass": SOFTMAX,
    **dict.fromkeys(["lambdarank", "rank_xendcg"], RANKING),
}
# For a loss: our parameter, and LightGBM's.
_SETTINGS = {
    "quantile": ("quantile", "alpha"),
    "tweedie": ("tweedie_power", "tweedie_variance_power"),
}
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as zero

# The bits of a split's `decision_type`, two of which say what counts as missing.
_ON_CATEGORIES, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 4, 8
_DECISIONS = re.compile(r"(?<=\ndecision_type=).*")


def read_object(model: Any, X: Any) -> SourceModel:
    """Like `predict`, `model_to_string` stops at the best iteration."""
    if hasattr(model, "model_to_string"):
        return read_text(model.model_to_string(), X)
    check_is_fitted(model)
    text = model.booster_.model_to_string()
    source = read_text(text, X)
    check_wrapper(model, source.objective, _objective_words(text)[0], "booster_")
    return replace(source, classes=getattr(model, "classes_", None))


def read_text(text: str, X: Any) -> SourceModel:
    trees_text = text[: text.find("\nend of trees") + 1]
    if not trees_text:
        raise ValueError("The LightGBM model is cut short: its trees have no end.")
    if "\nis_linear=1" in trees_text:
        raise ValueError("LightGBM's linear_tree cannot be imported: our leaves are constants.")
    header = trees_text.partition("\nTree=")[0].split("\n")
    fields = dict(line.partition("=")[::2] for line in header)
    objective, has_missing_zeros = _objective(text), _zero_is_missing(trees_text)
    if has_missing_zeros:  # Treelite keeps a split's side for missing values only if they are NaN
        trees_text = _DECISIONS.sub(_with_nan_for_zero, trees_text)
    per_round = int(fields["num_tree_per_iteration"])
    trees, _ = parse_trees(trees_text, "LightGBM")
    for number, tree in enumerate(trees):
        tree.output = number % per_round
        tree.threshold[tree.threshold == -_ZERO] = np.nextafter(-_ZERO, -1)
        if "average_output" in fields:  # a random forest
            tree.values /= len(trees) // per_round
    columns = _columns(text, fields, X)
    if has_missing_zeros:
        columns = replace(columns, missing_range=(-_ZERO, _ZERO), absent_is_missing=True)
    return SourceModel("LightGBM", objective, columns, trees, np.zeros(per_round), per_round)


def _objective_words(text: str) -> list[str]:
    line = re.search(r"\nobjective=(.+)", text)
    return line[1].split() if line else ["custom"]


def _parameter(text: str, name: str) -> str:
    """Empty if the file does not have it."""
    line = re.search(rf"\n\[{name}: (.*)\]", text)
    return line[1] if line else ""


def _objective(text: str) -> Objective:
    name, *options = _objective_words(text)
    if name not in _OBJECTIVES or "sqrt" in options:
        refused = "reg_sqrt" if name in _OBJECTIVES else f"objective {name!r}"
        raise ValueError(
            f"LightGBM's {refused} cannot be imported: no link of Stagewise turns scores into "
            "predictions as it does."
        )
    objective = _OBJECTIVES[name]
    if name in _SETTINGS and (value := _parameter(text, _SETTINGS[name][1])):
        parameters = objective.parameters | {_SETTINGS[name][0]: float(value)}
        objective = replace(objective, parameters=parameters)
    settings = dict(option.partition(":")[::2] for option in options)
    return replace(objective, link_scale=float(settings.get("sigmoid", 1.0)))


def _zero_is_missing(trees_text: str) -> bool:
    """Other splits read NaN as zero, so to them it is all the same if zero becomes NaN."""
    decisions = set(map(int, set(" ".join(_DECISIONS.findall(trees_text)).split())))
    rules = {
        decision & (_ZERO_IS_MISSING | _NAN_IS_MISSING)
        for decision in decisions
        if not decision & _ON_CATEGORIES
    }
    if rules >= {_ZERO_IS_MISSING, _NAN_IS_MISSING}:
        raise ValueError(
            "A LightGBM model whose zero_as_missing changed between rounds cannot be imported."
        )
    return _ZERO_IS_MISSING in rules


def _with_nan_for_zero(line: re.Match[str]) -> str:
    swap = _ZERO_IS_MISSING | _NAN_IS_MISSING
    decisions = map(int, line[0].split())
    return " ".join(str(each ^ swap if each & _ZERO_IS_MISSING else each) for each in decisions)


def _columns(text: str, fields: dict[str, str], X: Any) -> SourceColumns:
    given, summaries = fields["feature_names"].split(" "), fields["feature_infos"].split(" ")
    count = int(fields["max_feature_idx"]) + 1
    names = None if given == [f"Column_{at}" for at in range(count)] else given
    # A numeric column's summary is [least:greatest], and a categorical one's lists its codes.
    known_codes: dict[int, Sequence[int]] = {
        at: [code for code in map(int, summary.split(":")) if code >= 0]
        for at, summary in enumerate(summaries)
        if summary != "none" and not summary.startswith("[")
    }
    line = re.search(r"\npandas_categorical:(.*)", text)
    lists = (json.loads(line[1]) if line else None) or []
    if X is None:
        listed = re.findall(r"(?<![^,])\d+(?![^,])", _parameter(text, "categorical_feature"))
        positions = _infer_positions(lists, summaries, {*known_codes, *map(int, listed)})
    else:
        positions = list(frame_categories(X, names, count))
        if len(positions) != len(lists):
            raise ValueError(
                f"X has {len(positions)} categorical columns, but the model had {len(lists)}."
            )
    categories = dict(zip(positions, lists, strict=True))
    return SourceColumns(count, names, categories, known_codes, underscores_spaces=True)


def _infer_positions(lists: list[list[Any]], summaries: list[str], declared: set[int]) -> list[int]:
    """The column of each of pandas' lists of categories, which LightGBM keeps only in order.

    They usually belong to the columns `declared` categorical, but ordered ones are not among those.
    """
    ways = _placements(lists, summaries, declared)
    # Text in the wrong column raises an error in `predict`, but numbers would be misread.
    spans = {
        f"[0:{len(values) - 1}]"
        for values in lists
        if values != list(range(len(values))) and not isinstance(values[0], str)
    }
    lookalikes = {at for at, summary in enumerate(summaries) if summary in spans}
    if len(ways) != 1 or ways != _placements(lists, summaries, declared | lookalikes):
        raise ValueError(
            "This LightGBM model does not record which columns its pandas categories belong to. "
            + PASS_X
        )
    return ways[0]


def _placements(lists: list[list[Any]], summaries: list[str], likely: set[int]) -> list[list[int]]:
    """Up to two of the ways to place the lists in order that use the most `likely` columns."""
    # For each count of lists placed so far: the most likely columns used, and those ways.
    best: dict[int, tuple[int, list[list[int]]]] = {0: (0, [[]])}
    for at, summary in enumerate(summaries if lists else []):
        for placed, (score, ways) in sorted(best.items(), reverse=True):
            if placed < len(lists) and _could_be_codes(summary, len(lists[placed])):
                score, ways = score + (at in likely), [[*way, at] for way in ways]
                rival, others = best.get(placed + 1, (-1, []))
                if score >= rival:
                    best[placed + 1] = score, (ways + others * (score == rival))[:2]
    return best.get(len(lists), (0, []))[1]


def _could_be_codes(summary: str, n_categories: int) -> bool:
    if summary == "none":  # a column that was too nearly constant to use
        return True
    lowest = 0 if summary.startswith("[") else -1  # the code of missing values
    numbers = map(float, summary.strip("[]").split(":"))
    return all(number.is_integer() and lowest <= number < n_categories for number in numbers)
