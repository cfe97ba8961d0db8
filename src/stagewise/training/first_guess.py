"""Where the search for a configuration starts, from the table's shape alone."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses import LOG_LINKED, RANKING
from stagewise.features.derivation import CALENDAR, STATISTICS
from stagewise.model.table import SparseTable
from stagewise.training.configuration import Configuration
from stagewise.training.problem import Problem

SMALL_TABLE = 10_000
_FEWEST_ROWS_TO_VALIDATE, _N_FOLDS = 20, 5
_MOST_ROWS_FOR_FOLDS, _MOST_CELLS_FOR_FOLDS, _MOST_CLASSES_FOR_FOLDS = 100_000, 2e7, 50


def can_validate(problem: Problem) -> bool:
    if problem.validation is not None:
        return True
    return problem.training.n_rows >= _FEWEST_ROWS_TO_VALIDATE and problem.splitter.n_separable > 0


def plain_settings(problem: Problem) -> dict[str, Any]:
    """Leaves of 20 rows would leave a tiny table unsplit."""
    n_rows = problem.training.n_rows
    return {"min_samples_leaf": min(max(n_rows // 20, 1), Configuration.min_samples_leaf)}


def first_guess(problem: Problem, given: dict[str, Any]) -> dict[str, Any]:
    if not can_validate(problem):
        return {"min_samples_leaf": 1, "max_leaf_nodes": 8}
    training, loss = problem.training, problem.loss.loss
    n_rows, n_classes = training.n_rows, 0 if training.classes is None else len(training.classes)
    has_vectors = given.get("vector_leaves", n_classes > 2 and given.get("leaf_fit") != "exact")
    # Only for classes and ranks does the penalty matter: there the hessians fall toward zero.
    penalty = 1.0 if loss == RANKING else 0.02 if n_classes > 2 else 0.2 if n_classes else 0.0
    has_folds = "validation_fraction" not in given and _affords_folds(problem, n_classes)
    return {
        "max_leaf_nodes": _leaves_to_start_from(n_rows, n_classes, has_vectors),
        "min_samples_leaf": min(max(n_rows // 20, 1), _rows_for_a_leaf(problem)),
        "l2_regularization": penalty,
        "max_features": 0.35,
        "rows_per_threshold": 1000,
        "vector_leaves": has_vectors,
        "n_models": _N_FOLDS if has_folds else 1,
        "derived_features": (CALENDAR, STATISTICS),
        "clip_targets": not n_classes and isinstance(loss, str) and loss != RANKING,
    }


def _affords_folds(problem: Problem, n_classes: int) -> bool:
    training, table = problem.training, problem.training.table
    n_cells = training.n_rows * training.schema.n_features
    if isinstance(table, SparseTable):
        n_cells = table.matrix.nnz
    return (
        problem.validation is None
        and training.n_rows <= _MOST_ROWS_FOR_FOLDS
        and n_cells <= _MOST_CELLS_FOR_FOLDS
        and n_classes <= _MOST_CLASSES_FOR_FOLDS
        and problem.splitter.n_separable >= _N_FOLDS
    )


def _rows_for_a_leaf(problem: Problem) -> int:
    choice, n_rows, y = problem.loss, problem.training.n_rows, problem.training.target_columns
    if choice.loss in LOG_LINKED:
        # Counts and amounts are noisy, and only their positive rows tell of their size.
        rows_per_positive = n_rows * y.shape[1] / problem.backend.count(y)
        return max(round(20 * rows_per_positive), min(n_rows // 100, 200))
    if choice.loss == "quantile":
        # With no rows beyond it, a leaf's quantile falls short of the one asked for.
        return max(round(2 / min(np.min(choice.quantile), 1 - np.max(choice.quantile))), 5)
    return 5


def _leaves_to_start_from(n_rows: int, n_classes: int, has_vectors: bool) -> int:
    if has_vectors and n_classes > 2:
        return min(16 * n_classes, 128)
    # Classes are often all but separable, and a small table's large trees are cheap to average.
    return 96 if n_classes and n_rows < SMALL_TABLE else 32
