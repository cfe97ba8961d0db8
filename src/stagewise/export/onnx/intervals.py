"""The ends of a calibrated regressor's intervals, as `inference/intervals.py` computes them."""

from stagewise.export.nodes import never_empty
from stagewise.export.onnx.graph import Tensor
from stagewise.export.onnx.trees import summed_scores
from stagewise.inference.intervals import end_misses, lower_limits
from stagewise.model.fitted import Model
from stagewise.model.link import Link


def interval_ends(
    model: Model, features: Tensor, predicted: Tensor, coverage: float
) -> list[Tensor]:
    """The lower and the upper ends, each rows by targets."""
    assert model.calibration
    centres, gaps = predicted, None
    if model.link is Link.SORTED:
        low, high = predicted.columns([0]) / 2.0, predicted.columns([-1]) / 2.0
        centres, gaps = high + low, high - low
    spread = never_empty(model.calibration.spread)
    noise = summed_scores(features.graph.hstack(features, centres), spread).apply("Exp")
    noise = noise if gaps is None else gaps + noise
    return [
        (centres + noise * misses).apply("Max", lower_limits(model))
        for misses in end_misses(model, coverage).T
    ]
