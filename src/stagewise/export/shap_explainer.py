"""A `shap.TreeExplainer` whose rows all reach the model's own leaves, with background data too.

shap is given the ranks of thresholds and values, which float32 holds exactly.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import shap

from stagewise.export.nodes import thresholds_by_feature
from stagewise.export.shap import to_shap
from stagewise.model.fitted import Model


class ExactTreeExplainer(shap.TreeExplainer):
    def __init__(self, model: Model, background: Any, **options: Any) -> None:
        self._thresholds = thresholds_by_feature(model.forest)
        self._n_features = len(model.category_counts)
        nodes = model.forest.nodes.copy()
        for feature, thresholds in self._thresholds.items():
            splits = nodes["feature"] == feature
            nodes["threshold"][splits] = thresholds.searchsorted(nodes["threshold"][splits])
        trees = to_shap(replace(model, forest=replace(model.forest, nodes=nodes)))
        super().__init__(trees, self._ranks(background), **options)

    def shap_values(self, X: Any, *arguments: Any, **options: Any) -> Any:
        return super().shap_values(self._ranks(X), *arguments, **options)

    def shap_interaction_values(self, X: Any, *arguments: Any, **options: Any) -> Any:
        return super().shap_interaction_values(self._ranks(X), *arguments, **options)

    def _ranks(self, X: Any) -> np.ndarray:
        ranks = np.array(X, np.float64)
        if ranks.shape[-1:] != (self._n_features,):
            raise ValueError(
                f"The trees take rows of {self._n_features} numbers, not the shape {ranks.shape}."
            )
        for feature, thresholds in self._thresholds.items():
            values = ranks[..., feature]
            values[...] = np.where(np.isnan(values), np.nan, thresholds.searchsorted(values))
        return ranks
