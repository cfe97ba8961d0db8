"""What the automatic fit does differently when there are very many rows.

Trials run on a subsample, trees choose their splits on rows drawn by gradient, and so few rows are
held out that the model need not be fitted again.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.algorithms.losses import RANKING
from stagewise.backends.protocol import Array
from stagewise.data.target_forms import TargetForm, events_and_times
from stagewise.model.table import SparseTable
from stagewise.training.problem import Problem

FEWEST_ROWS, TRIAL_ROWS = 200_000, 400_000
_MOST_LEFT_OUT = 0.06  # of the rows, by a model that is not fitted again
_LEAST_SAMPLE, _SAMPLE_PER_ROOT, _SAMPLE_PER_LEAF, _LARGEST_FRACTION = 80_000, 80, 1_000, 0.4
_VALIDATION_ROWS, LEAST_HELD_OUT, MOST_HELD_OUT = 40_000, 0.02, 0.05
_FEWEST_INFORMATIVE = 500  # validation rows or groups


def is_large(problem: Problem) -> bool:
    return problem.training.n_rows >= FEWEST_ROWS


def sample_fraction(n_rows: int, n_leaves: int | None = 0) -> float:
    """More rows, and more leaves, call for finer splits. Past a point, a sample saves no time."""
    size = max(_SAMPLE_PER_ROOT * math.sqrt(n_rows), _LEAST_SAMPLE)
    size = n_rows if n_leaves is None else max(size, _SAMPLE_PER_LEAF * n_leaves)
    return float(f"{size / n_rows:.2g}") if size <= _LARGEST_FRACTION * n_rows else 1.0


def large_table_guess(problem: Problem, may_sample: bool) -> dict[str, Any]:
    """Changes to `first_guess`."""
    training, guess = problem.training, dict[str, Any]()
    fraction = min(max(_VALIDATION_ROWS / training.n_rows, LEAST_HELD_OUT), MOST_HELD_OUT)
    if not training.groups_are_times and is_enough_to_validate(problem, fraction):
        guess["validation_fraction"] = round(fraction, 3)
    # Searching a sparse table costs the same for any sample of its rows.
    if may_sample and not isinstance(training.table, SparseTable):
        # The sample makes the trees differ, as random features and thresholds otherwise do.
        guess |= {"sampling": "gradient", "max_features": 1.0, "rows_per_threshold": None}
        guess["subsample"] = sample_fraction(training.n_rows)
    return guess


def can_spare(problem: Problem, held_out: Array | None) -> bool:
    """Whether the model may go without these rows. A forecast must not go without the newest."""
    training, n_held_out = problem.training, problem.count_validation_rows(held_out)
    is_few = n_held_out <= _MOST_LEFT_OUT * training.n_rows
    return is_large(problem) and is_few and not training.groups_are_times


def is_enough_to_validate(problem: Problem, fraction: float) -> bool:
    return fraction * _n_informative(problem) >= _FEWEST_INFORMATIVE


def _n_informative(problem: Problem) -> int:
    """Where most rows are of one class, are censored or have a target of zero, the others count."""
    training, backend = problem.training, problem.backend
    if training.form is TargetForm.CENSORED:
        n_rows = backend.count(events_and_times(training.y)[0])
    elif training.classes is None:
        n_rows = backend.count(np.count_nonzero(training.target_columns, axis=1))
    else:
        n_rows = training.n_rows - backend.sum_by(training.y, None, len(training.classes)).max()
    return min(n_rows, problem.splitter.n_separable)


def subsample(problem: Problem) -> Problem:
    """The problem on a subsample, which has every class, and whole queries."""
    if problem.training.n_rows < 1.25 * TRIAL_ROWS:  # it would not repay making features twice
        return problem
    splitter = problem.splitter
    if problem.loss.loss != RANKING:
        splitter = replace(splitter, groups=None, groups_are_times=False)
    left_out = splitter.hold_out(1 - TRIAL_ROWS / problem.training.n_rows, problem.seed + 1)
    training = problem.training.where(~left_out)
    return replace(problem, training=training, backend=problem.backend.for_rows(training))
