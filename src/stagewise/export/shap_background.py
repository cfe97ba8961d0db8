"""What becomes of the trees when shap is given background data.

shap then rounds thresholds to float32, numbers nodes in 16 bits, and overwrites the nodes' weights
with counts of its own. That last step is the only sign that an export gets of background data.
"""

from typing import Any

import numpy as np

from stagewise.data.sources import listing
from stagewise.export.dump import feature_names
from stagewise.export.nodes import thresholds_by_feature
from stagewise.model.fitted import Model

TreeArrays = dict[str, np.ndarray]

MAX_NODES = 2**15 - 1
_MAX_ROUNDING = 1e-4  # the fraction of a feature's range that rounding may send the wrong way


class _CopyingDict(TreeArrays):
    """Returns copies, since shap overwrites the weights and the dict may be used again."""

    def __getitem__(self, name: str) -> np.ndarray:
        return super().__getitem__(name).copy()


class _FixedWeights(np.ndarray):
    """Raises when shap clears it to count the background rows."""

    refusal = ""

    def __array_finalize__(self, source: Any) -> None:
        self.refusal = getattr(source, "refusal", "")

    def fill(self, value: Any) -> None:
        raise ValueError(self.refusal)


def guard_background(trees: list[TreeArrays], model: Model) -> list[TreeArrays]:
    """The same trees, which refuse background data if shap would then misread them."""
    if refusal := _refusal(trees, model):
        weights = trees[0]["node_sample_weight"].view(_FixedWeights)
        weights.refusal = refusal
        trees = [trees[0] | {"node_sample_weight": weights}, *trees[1:]]
    return [_CopyingDict(tree) for tree in trees]


def _refusal(trees: list[TreeArrays], model: Model) -> str | None:
    if max(len(tree["features"]) for tree in trees) > MAX_NODES:
        return (
            f"With background data, shap takes trees of up to {MAX_NODES:,} nodes, and this "
            "model's come to more. Leave out the background data, or use predict_contributions."
        )
    inexact = [at for at, cuts in thresholds_by_feature(model.forest).items() if _is_inexact(cuts)]
    if not inexact:
        return None
    names = feature_names(model)
    return (
        "With background data, shap rounds thresholds to float32, which is too coarse for "
        f"{listing([names[at] for at in inexact])}. Use the model's shap_explainer(background)."
    )


def _is_inexact(thresholds: np.ndarray) -> bool:
    """Whether rounding moves a threshold past a whole number, or over much of their range."""
    thresholds = thresholds[np.isfinite(thresholds)]
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
    if (np.floor(rounded) != np.floor(thresholds)).any():
        return True
    spread = np.ptp(thresholds) if len(thresholds) > 1 else np.abs(thresholds).clip(max=1).sum()
    return bool(np.abs(rounded - thresholds).sum() > _MAX_ROUNDING * spread)
