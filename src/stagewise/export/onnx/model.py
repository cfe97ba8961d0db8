"""The whole graph: columns, derived features, trees, link and labels."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

from stagewise.export.nodes import never_empty
from stagewise.export.onnx.derived import derived_features
from stagewise.export.onnx.graph import Graph, Tensor
from stagewise.export.onnx.inputs import ColumnGetter, declare_columns
from stagewise.export.onnx.intervals import interval_ends
from stagewise.export.onnx.trees import scores_in_order, summed_scores, weighted_median
from stagewise.export.requirements import require_expressible, require_no_text
from stagewise.model.fitted import Model
from stagewise.model.link import Link


def _softmax(scores: Tensor) -> Tensor:
    return scores.apply("Softmax", axis=1)


def _log_logistic(scores: Tensor) -> Tensor:
    tail = (scores.apply("Abs").apply("Neg").apply("Exp") + 1.0).apply("Log")
    return scores.apply("Min", 0.0) - tail


_LINKS: dict[Link, Callable[[Tensor], Tensor]] = {
    Link.IDENTITY: lambda scores: scores,
    Link.LOG: lambda scores: scores.apply("Exp"),
    Link.SORTED: lambda scores: scores.sorted_rows()[0],
    Link.LOGISTIC: lambda scores: _softmax(scores * [0.0, 1.0]),
    Link.MULTILABEL: lambda scores: _log_logistic(scores).apply("Exp"),
    Link.SOFTMAX: _softmax,
    Link.NORMALISED_LOGISTIC: lambda scores: _softmax(_log_logistic(scores)),
}


def to_onnx(model: Model, coverage: float | None = None) -> ModelProto:
    """With a `coverage`, the model must have a calibration."""
    require_expressible(model, "ONNX", _LINKS)
    require_no_text(model, "ONNX", "Serve the saved model with Stagewise")
    graph, n_outputs = Graph(), len(model.forest.baseline)
    features = _features(graph, model)
    if model.is_median and model.n_rounds:
        scores = weighted_median(features, model.forest, model.estimator_weights)
    elif len(model.estimator_weights):  # AdaBoost's votes often tie, so rounding picks the label
        scores = scores_in_order(features, never_empty(model.forest))
    else:
        scores = summed_scores(features, never_empty(model.forest))
    if model.has_offset:
        scores += _offset(graph, n_outputs)
    if model.is_multilabel:
        probabilities = _LINKS[model.link](scores * model.link_scale)
        graph.output("label", scores.apply("Greater", 0.0).cast(np.int64), np.int64, n_outputs)
        _output_matrix(graph, "probabilities", probabilities, n_outputs)
    elif model.classes is None:
        predicted = _LINKS[model.link](scores)
        _output_matrix(graph, "prediction", predicted, n_outputs)
    else:
        probabilities = _LINKS[model.link](scores * model.link_scale)
        labels = _labels(model.classes)
        likeliest = probabilities.apply("ArgMax", axis=1, keepdims=0)
        graph.output("label", likeliest.take_from(labels), labels.dtype)
        _output_matrix(graph, "probabilities", probabilities, len(labels))
    _output_matrix(graph, "scores", scores, n_outputs)
    if coverage is not None:
        ends = interval_ends(model, features, predicted, coverage)
        for name, end in zip(("lower", "upper"), ends, strict=True):
            _output_matrix(graph, name, end, model.n_targets)
    return graph.finish()


def _features(graph: Graph, model: Model) -> Tensor:
    schema = model.schema
    columns: ColumnGetter
    if schema.is_plain:
        matrix = graph.input("X", np.float64, schema.n_features)
        columns, own = lambda at: matrix.columns([at]), [matrix]
    else:
        columns = declare_columns(graph, model)
        own = [columns(at).cast(np.float64) for at in range(schema.n_features)]
    return graph.hstack(*own, *derived_features(columns, model.derived, schema))


def _offset(graph: Graph, n_outputs: int) -> Tensor:
    if n_outputs == 1:
        return graph.input("offset", np.float64).apply("Unsqueeze", [1])
    return graph.input("offset", np.float64, n_outputs)


def _labels(classes: np.ndarray) -> np.ndarray:
    if all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biuf" or labels.tolist() != classes.tolist():
        raise ValueError(
            "ONNX labels are all text, all numbers or all booleans, and this model's are not. "
            "Make them text before fitting."
        )
    return labels


def _output_matrix(graph: Graph, name: str, values: Tensor, width: int) -> None:
    """A single column becomes a vector, as it does in the estimators."""
    if width == 1:
        graph.output(name, values.apply("Squeeze", [1]), np.float64)
    else:
        graph.output(name, values, np.float64, width)
