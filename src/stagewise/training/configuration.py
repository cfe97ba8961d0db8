"""The settings of one gradient boosting fit, and what "auto" starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.algorithms.gradient import GradientSettings
from stagewise.algorithms.losses import LOG_LINKED, RANKING, LossChoice
from stagewise.data.training import TrainingSet
from stagewise.model.table import SparseTable
from stagewise.training.splits import count_separable
from stagewise.tree.growing import TreeSettings

CALENDAR, STATISTICS, COMPONENTS, PAIRS = DERIVED_KINDS = (
    "calendar",
    "category_statistics",
    "components",
    "pairs",
)
FEWEST_ROWS_TO_VALIDATE, SMALL_TABLE = 20, 10_000
USUAL_DISTANCE = 10.0  # learning rate times rounds, where no validation has found it
_N_FOLDS, _HIGHEST_RATE = 5, 0.5
_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS, _MOST_CLASSES_FOR_FOLDS = 100_000, 2e7, 50


@dataclass(frozen=True)
class Configuration:
    """Named as the estimators' parameters. The defaults are those of the plain algorithm."""

    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    subsample: float = 1.0
    max_features: float = 1.0
    rows_per_threshold: float | None = None
    method: str = "auto"
    leaf_fit: str = "auto"
    max_bins: int = 255
    vector_leaves: bool = False
    n_models: int = 1
    derived_features: tuple[str, ...] = ()
    clip_targets: bool = False
    undo_oversampling: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20

    @property
    def settings(self) -> GradientSettings:
        tree = TreeSettings(
            max_leaf_nodes=self.max_leaf_nodes,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            l2_regularization=self.l2_regularization,
            l1_regularization=self.l1_regularization,
            min_split_gain=self.min_split_gain,
            max_features=self.max_features,
            rows_per_threshold=self.rows_per_threshold,
        )
        return GradientSettings(
            tree, self.learning_rate, float(self.subsample), self.method, self.leaf_fit
        )


def can_hold_out(training: TrainingSet) -> bool:
    return training.shard.n_rows >= FEWEST_ROWS_TO_VALIDATE and count_separable(training) > 0


def plain_settings(training: TrainingSet) -> dict[str, Any]:
    """Leaves of 20 rows would leave a tiny table unsplit."""
    return {
        "min_samples_leaf": min(max(training.shard.n_rows // 20, 1), Configuration.min_samples_leaf)
    }


def rate_for(distance: float, n_rounds: int) -> float:
    return float(f"{min(distance / n_rounds, _HIGHEST_RATE):.2g}")


def first_guess(
    training: TrainingSet,
    choice: LossChoice,
    given: dict[str, Any],
    has_validation: bool,
    n_rounds: int | None,
) -> dict[str, Any]:
    """Where the search for a recipe starts, from the table's shape alone."""
    table, n_classes = training.table, 0 if training.classes is None else len(training.classes)
    n_rows, loss = training.shard.n_rows, choice.loss
    if not (has_validation or can_hold_out(training)):
        rate = rate_for(USUAL_DISTANCE, n_rounds) if n_rounds else Configuration.learning_rate
        return {"min_samples_leaf": 1, "max_leaf_nodes": 8, "learning_rate": rate}
    n_cells = (
        table.matrix.nnz if isinstance(table, SparseTable) else n_rows * training.schema.n_features
    )
    affords_folds = (
        n_rows <= _MOST_ROWS_FOR_FOLDS
        and n_cells <= _MOST_CELLS_FOR_FOLDS
        and n_classes <= _MOST_CLASSES_FOR_FOLDS
        and count_separable(training) >= _N_FOLDS
        and not training.groups_are_times
    )
    has_vectors = given.get("vector_leaves", n_classes > 2 and given.get("leaf_fit") != "exact")
    wanted = _rows_for_a_leaf(training, choice)
    guess = {
        "max_leaf_nodes": _leaves_to_start_from(n_rows, n_classes, has_vectors),
        "min_samples_leaf": min(max(n_rows // 20, 1), wanted),
        # Only for classes does the penalty matter: there the hessians fall toward zero.
        "l2_regularization": 0.02 if n_classes > 2 else 0.2 if n_classes else 0.0,
        "max_features": 0.35,
        "rows_per_threshold": 1000,
        "vector_leaves": has_vectors,
        "n_models": _N_FOLDS
        if affords_folds and not has_validation and "validation_fraction" not in given
        else 1,
        "derived_features": (CALENDAR, STATISTICS),
        "clip_targets": training.classes is None and isinstance(loss, str) and loss != RANKING,
    }
    if loss == RANKING:
        guess["l2_regularization"] = 1.0
    return guess


def _rows_for_a_leaf(training: TrainingSet, choice: LossChoice) -> int:
    if choice.loss in LOG_LINKED:
        # Counts and amounts are noisy, and only their positive rows tell of their size.
        y, shard = training.y, training.shard
        rows_per_positive = shard.comm.sum(y.size) / shard.comm.sum(np.count_nonzero(y))
        return max(round(20 * rows_per_positive), min(shard.n_rows // 100, 200))
    if choice.loss == "quantile":
        # With no rows beyond it, a leaf's quantile falls short of the one asked for.
        return max(round(2 / min(np.min(choice.quantile), 1 - np.max(choice.quantile))), 5)
    return 5


def _leaves_to_start_from(n_rows: int, n_classes: int, has_vectors: bool) -> int:
    if has_vectors and n_classes > 2:
        return min(16 * n_classes, 128)
    # Classes are often all but separable, and a small table's large trees are cheap to average.
    return 96 if n_classes and n_rows < SMALL_TABLE else 32
