"""The trees as a table or as JSON, in the user's names and values."""

import json
import math
from typing import Any

import numpy as np

from stagewise.data.decoding import decode
from stagewise.export.nodes import category_bits, tree_numbers
from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.derived import NO_COLUMN
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF
from stagewise.model.schema import CODED_KINDS, Column


def feature_names(model: Model) -> list[str]:
    """The user's columns, then the derived features."""
    derived, names = model.derived, [column.name for column in model.schema.columns]
    made = [f"{CALENDAR_PARTS[part]}({names[at]})" for at, part in derived.calendar.tolist()]
    made += [f"projection({number})" for number in range(len(derived.directions))]
    made += derived.combinations.names(names)
    width = derived.values.shape[1]
    for group in derived.grouped.tolist():
        listed = ", ".join(names[at] for at in group if at != NO_COLUMN)
        made += [f"statistic({listed})" + f"[{at}]" * (width > 1) for at in range(width)]
    for text in derived.texts:
        width = text.n_scores
        made += [f"text({names[text.column]})" + f"[{at}]" * (width > 1) for at in range(width)]
    return names + made


def node_table(model: Model) -> dict[str, np.ndarray]:
    forest, nodes = model.forest, model.forest.nodes
    trees, is_leaf = tree_numbers(forest), nodes["feature"] == LEAF
    roots = forest.tree_starts[trees]
    depths, level = np.zeros(len(nodes), np.int64), forest.tree_starts[:-1]
    while len(splits := level[~is_leaf[level]]):
        level = ((roots[splits] + nodes["left"][splits])[:, None] + [0, 1]).ravel()
        depths[level] = depths[splits[0]] + 1
    thresholds, categories = _conditions(model)
    values = np.where(is_leaf[:, None], forest.values, np.nan)
    names = [f"value_{at}" for at in range(values.shape[1])] if values.shape[1] > 1 else ["value"]
    return {
        "tree": trees,
        "round": trees // forest.trees_per_round,
        "node": np.arange(len(nodes)) - roots,
        "depth": depths,
        "feature": np.array([*feature_names(model), None], object)[nodes["feature"]],
        "threshold": thresholds,
        "categories": categories,
        "missing_left": (nodes["missing_left"] != 0) & ~is_leaf,
        "left": np.where(is_leaf, -1, nodes["left"]),
        "right": np.where(is_leaf, -1, nodes["left"] + 1),
        "gain": np.where(is_leaf, np.nan, nodes["gain"]),
        "weight": nodes["weight"].copy(),
        "output": np.where(is_leaf, nodes["output"], -1),
        **dict(zip(names, values.T, strict=True)),
    }


def _conditions(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the greatest value that goes left, or else the categories that do."""
    schema, nodes = model.schema, model.forest.nodes
    is_numeric = (nodes["feature"] != LEAF) & (nodes["set_size"] == 0)
    thresholds = np.where(is_numeric, nodes["threshold"], np.nan)
    categories = np.full(len(nodes), None)
    for position, column in schema.encoded.items():
        splits = np.flatnonzero(nodes["feature"] == position)
        if column.kind == "category":
            known = np.array(column.categories, object)
            for at in splits.tolist():
                categories[at] = known[category_bits(model.forest, at, len(known))].tolist()
        elif column.kind == "ordinal":  # listed, since names do not compare as their levels do
            for at in splits.tolist():
                n_left = (np.arange(len(column.categories)) <= thresholds[at]).sum()
                thresholds[at], categories[at] = np.nan, list(column.categories[:n_left])
        elif len(splits):
            thresholds = thresholds.astype(object)
            splits = splits[np.isfinite(nodes["threshold"][splits])]  # others only split off NaN
            for at, value in zip(splits, decode(nodes["threshold"][splits], column), strict=True):
                thresholds[at] = value
    return thresholds, categories


def tree_to_text(model: Model, answers: np.ndarray) -> str:
    """A model of one tree as nested `if` and `else`, with an entry of `answers` on each leaf."""
    nodes, lines, pending = node_table(model), [], [(0, "")]
    while pending:
        node, head = pending.pop()
        if nodes["left"][node] < 0:
            lines.append(f"{head or 'always:'} {_literal(answers[node])}")
            continue
        name, threshold = nodes["feature"][node], nodes["threshold"][node]
        if (categories := nodes["categories"][node]) is not None:
            test = f"{name} in {{{', '.join(map(_literal, categories))}}}"
        elif isinstance(threshold, float) and threshold == math.inf:
            test = f"{name} is not missing"
        else:
            test = f"{name} <= {_literal(threshold)}"
        test += " or missing" * bool(nodes["missing_left"][node])
        indent = "    " * nodes["depth"][node]
        lines += [head] if head else []
        pending.append((nodes["right"][node], f"{indent}else:"))
        pending.append((nodes["left"][node], f"{indent}if {test}:"))
    return "\n".join(lines)


def _literal(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    plain = _plain(value)
    if isinstance(plain, float):
        return f"{plain:.8g}"
    return repr(plain) if isinstance(value, str) else str(plain)


def to_json(model: Model) -> str:
    forest = model.forest
    document = {
        "columns": list(map(_column_entry, model.schema.columns)),
        "derived": _derived_entries(model),
        "classes": None if model.classes is None else list(map(_plain, model.classes)),
        "link": model.link_name,
        "link_scale": model.link_scale,
        "has_offset": model.has_offset,
        "baseline": forest.baseline.tolist(),
        "trees_per_round": forest.trees_per_round,
        **({"tree_weights": model.estimator_weights.tolist()} if model.is_median else {}),
        "trees": _tree_entries(model),
    }
    return json.dumps(document, allow_nan=False)


def _column_entry(column: Column) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": column.name, "kind": column.kind}
    if column.kind in CODED_KINDS:
        entry |= {"categories": _plain(column.categories), "has_digests": column.has_digests}
    if column.kind == "datetime":
        entry["time_zone"] = column.zone and column.zone.name
    return entry


def _derived_entries(model: Model) -> list[dict[str, Any]]:
    names = feature_names(model)
    return [
        {"name": name, "sources": {names[at]: fraction for at, fraction in sources.items()}}
        for name, sources in zip(
            names[model.schema.n_features :], model.derived.sources(), strict=True
        )
    ]


def _tree_entries(model: Model) -> list[list[dict[str, Any]]]:
    table = node_table(model)
    trees: list[list[dict[str, Any]]] = [[] for _ in range(model.forest.n_trees)]
    for at, tree in enumerate(table["tree"].tolist()):
        if table["feature"][at] is None:
            entry = {"value": model.forest.values[at].tolist()}
            keys = ["output", "weight"]
        else:
            entry, test = {}, "threshold" if table["categories"][at] is None else "categories"
            keys = ["feature", test, "missing_left", "left", "right", "gain", "weight"]
        trees[tree].append(entry | {key: _plain(table[key][at]) for key in keys})
    return trees


def _plain(value: Any) -> Any:
    """JSON has no times and no infinities, so they become text."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return value if isinstance(value, str | int) else str(value)
