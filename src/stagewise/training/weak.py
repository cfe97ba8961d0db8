"""One fit of AdaBoost or LogitBoost: hold rows out, make the weak learner, and run the rounds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.algorithms.external import ExternalLearner, InputFormat
from stagewise.algorithms.weak_learners import TreeLearner, WeakLearner
from stagewise.backends.protocol import Backend, Dataset
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.training.context import FitContext
from stagewise.training.duplicates import with_copies_grouped
from stagewise.training.rounds import fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import TreeSettings

HELD_OUT = "held_out_fraction"  # in `Model.chosen`

_PATIENCE = 20
_MOST_EXACT_ROWS, _MOST_EXACT_SUMS, _COARSE_BINS = 5000, 2**23, 255


def fit_weak_learners(
    context: FitContext,
    parameters: dict[str, Any],
    tree: TreeSettings | None,
    n_tree_classes: int,
    make_algorithm: Callable[[Dataset, WeakLearner], Any],
) -> tuple[Model, Any]:
    """The model and its algorithm. Without `tree`, the learner is `parameters["estimator"]`."""
    start, training, validation = context.start, context.training, context.validation
    if start.n_rounds and bool(start.external) != (tree is None):
        raise ValueError("warm_start cannot mix Stagewise's trees with other weak learners.")
    if tree is None and parameters["checkpoint"] is not None:
        raise ValueError("A checkpoint is a model file, which holds only Stagewise's trees.")

    stops, patience = parameters["early_stopping"], parameters["n_iter_no_change"]
    if stops == "auto":
        stops = validation is not None or patience != "auto"
    fraction = float(parameters["validation_fraction"]) if stops and validation is None else 0.0
    held_out = hold_out(training, fraction, start.seed, context.backend) if fraction else None
    max_bins = parameters["max_bins"]
    max_bins = _default_bins(training, n_tree_classes) if max_bins == "auto" else int(max_bins)
    data = context.backend.dataset(training, validation, held_out, max_bins=max_bins)

    learner: WeakLearner
    if tree is None:
        to_matrix = InputFormat(start.category_counts, *context.input_form)
        learner = ExternalLearner(data, parameters["estimator"], start.classes, to_matrix)
    else:
        learner = TreeLearner(data, tree)
    algorithm = make_algorithm(data, learner)
    chosen = {"max_bins": int(max_bins), HELD_OUT: fraction if data.validation else 0.0}
    start = replace(start, chosen=chosen)
    patience = _PATIENCE if patience == "auto" else patience
    schedule = context.schedule_for(
        start, parameters["n_estimators"], patience if stops and data.validation else None
    )
    return fit_model(algorithm, start, schedule), algorithm


def hold_out(training: TrainingSet, fraction: float, seed: int, backend: Backend) -> np.ndarray:
    if not fraction:
        return np.zeros(len(training.y), bool)
    return Splitter.of(with_copies_grouped(training, backend), backend).hold_out(fraction, seed)


def _default_bins(training: TrainingSet, n_tree_classes: int) -> int:
    """A bin for every value, if that is cheap."""
    n_rows = training.shard.n_rows
    n_sums = n_rows * training.schema.n_features * max(n_tree_classes, 2)
    is_cheap = n_rows <= _MOST_EXACT_ROWS and n_sums <= _MOST_EXACT_SUMS
    return max(n_rows, _COARSE_BINS) if is_cheap else _COARSE_BINS
