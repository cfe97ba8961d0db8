"""Arithmetic on pairs of columns, and statistics within groups, as graph operations."""

import numpy as np

from stagewise.export.onnx.graph import Tensor
from stagewise.export.onnx.inputs import ColumnGetter
from stagewise.model.combinations import GROUP_MEAN, LARGEST, PRODUCT, RATIO, SUM, Combinations

_OPERATORS = {SUM: "Add", PRODUCT: "Mul", RATIO: "Div"}


def combined(columns: ColumnGetter, combinations: Combinations) -> list[Tensor]:
    features = []
    for (operation, first, second), units, means in zip(
        combinations.operands.tolist(),
        combinations.units,
        combinations.means_by_feature(),
        strict=True,
    ):
        value = columns(second)
        if len(means):  # a category arrives as its code plus one
            value = (value < len(means)).where(value, 0).take_from(means)
        value *= units[1:]
        if operation != GROUP_MEAN:
            value = (columns(first) * units[:1]).apply(_OPERATORS.get(operation, "Sub"), value)
        features.append((value.apply("Abs") < LARGEST).where(value, np.nan))
    return features
