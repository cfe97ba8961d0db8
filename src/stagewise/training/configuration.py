"""The hyperparameters of one gradient boosting fit."""

from dataclasses import dataclass
from typing import Any

from stagewise.algorithms.leaf_steps import GradientSettings
from stagewise.tree.growing import TreeSettings

ColumnKey = str | int  # a name or a position


@dataclass(frozen=True)
class Configuration:
    """Named as the estimators' parameters. The defaults are those of the plain algorithm."""

    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    max_features_per_path: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    subsample: float = 1.0
    sampling: str = "uniform"
    max_features: float = 1.0
    rows_per_threshold: float | None = None
    method: str = "auto"
    leaf_fit: str = "auto"
    max_bins: int = 255
    vector_leaves: bool = False
    n_models: int = 1
    derived_features: tuple[str, ...] = ()
    text_features: tuple[str | int, ...] = ()
    clip_targets: bool = False
    undo_oversampling: bool = False
    group_column: ColumnKey | None = None
    group_effects: bool = False
    time_column: ColumnKey | None = None
    excluded_features: tuple[ColumnKey, ...] = ()
    trend_column: ColumnKey | None = None
    blend: tuple[dict[str, Any], ...] = ()
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20

    @property
    def settings(self) -> GradientSettings:
        by_gradient, fraction = self.sampling == "gradient", float(self.subsample)
        tree = TreeSettings(
            max_leaf_nodes=self.max_leaf_nodes,
            max_depth=self.max_depth,
            max_features_per_path=self.max_features_per_path,
            min_samples_leaf=self.min_samples_leaf,
            l2_regularization=self.l2_regularization,
            l1_regularization=self.l1_regularization,
            min_split_gain=self.min_split_gain,
            max_features=self.max_features,
            rows_per_threshold=self.rows_per_threshold,
            gradient_sample=fraction if by_gradient else 1.0,
        )
        subsample = 1.0 if by_gradient else fraction
        return GradientSettings(tree, self.learning_rate, subsample, self.method, self.leaf_fit)
