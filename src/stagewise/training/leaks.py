"""Finding a column that alone predicts the target almost perfectly, which is usually a leak.

Such a column takes much of the model's gain, so only the most important few are tried. Each half
of the rows is predicted from the rows of the other half that have the same value, or the nearest.
"""

import math

import numpy as np

from stagewise.data.target_forms import TargetForm, events_and_times
from stagewise.features.projections import sample_rows
from stagewise.model.fitted import Model
from stagewise.training.problem import Problem

_N_CANDIDATES, _MOST_ROWS, _MOST_INDICATORS = 5, 50_000, 16
_FEWEST_UNUSUAL_TARGETS = 20
_NEIGHBOURS = 1, 7  # one follows a sharp boundary, and several average over noise
# Of the variance. One wrong label in a hundred leaves 4% of two even classes' unexplained.
_MOST_UNEXPLAINED, _MOST_UNEXPLAINED_OF_CLASSES = 0.02, 0.1


def find_leaks(problem: Problem, model: Model) -> tuple[int, ...]:
    """The columns' positions. The halves keep groups and periods whole."""
    training, backend = problem.training, problem.backend
    importances = model.feature_importances()
    importances[list(problem.identifiers)] = 0
    ranked = np.argsort(-importances, kind="stable")[:_N_CANDIDATES]
    columns = ranked[importances[ranked] > 0].tolist()
    if not columns or problem.splitter.n_separable < 2:
        return ()
    rows = sample_rows(training.n_rows, _MOST_ROWS)
    folds = backend.sample_values(problem.splitter.folds(2, problem.seed), rows)
    if not ((folds == 0).any() and (folds == 1).any()):
        return ()
    y = np.column_stack([backend.sample_values(each, rows) for each in training.target_columns.T])
    if training.form is TargetForm.CENSORED:  # a column may give away either
        y = np.column_stack(events_and_times(y[:, 0]))
    has_classes = training.classes is not None
    targets = _indicators(y[:, 0]) if has_classes else _ranks(y)
    if not targets.size:
        return ()
    squares = targets[folds >= 0].var(axis=0) * np.count_nonzero(folds >= 0)

    def is_leak(column: int, cells: np.ndarray) -> bool:
        is_category = bool(training.schema.category_counts[column])
        errors = sum(_squared_errors(cells, is_category, targets, folds == n) for n in (0, 1))
        if not has_classes:
            return bool((errors < _MOST_UNEXPLAINED * squares).any())
        # About two standard errors above the number of mistakes, since few rows prove little.
        most_mistakes = (math.sqrt(np.sum(errors, axis=1).min()) + 1) ** 2
        return bool(most_mistakes < _MOST_UNEXPLAINED_OF_CLASSES * squares.sum())

    sample = backend.sample_columns(training.table, columns, rows)
    return tuple(at for at, cells in zip(columns, sample, strict=True) if is_leak(at, cells))


def _indicators(labels: np.ndarray) -> np.ndarray:
    """Scaled so that a wrong class has a squared error of 1. Many classes share a column."""
    if labels.max() < 2:
        return labels[:, None].astype(float)
    n_columns = min(labels.max() + 1, _MOST_INDICATORS)
    return (labels[:, None] % n_columns == np.arange(n_columns)) / math.sqrt(2)


def _ranks(y: np.ndarray) -> np.ndarray:
    """Of the targets that vary enough to judge. A few huge values cannot sway ranks."""
    columns = []
    for values in y.T:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(values) - counts.max() >= _FEWEST_UNUSUAL_TARGETS:
            columns.append((counts.cumsum() - counts / 2)[places])
    return np.array(columns).T


def _squared_errors(
    cells: np.ndarray, is_category: bool, targets: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """Their sums over the held-out rows, for each number of neighbours and each target."""
    cells = np.nan_to_num(cells.astype(float), nan=np.inf)  # which no finite value is nearest to
    order = np.flatnonzero(~held_out)[np.argsort(cells[~held_out])]
    values, starts = np.unique(cells[order], return_index=True)
    totals = np.vstack([np.zeros(targets.shape[1]), targets[order].cumsum(axis=0)])
    new, truth = cells[held_out], targets[held_out]

    nearest = np.searchsorted(values[:-1] / 2 + values[1:] / 2, new, side="right")
    first, end = starts[nearest], np.append(starts, len(order))[nearest + 1]
    if is_category:  # an unseen one is like all those that are not missing, whose code is -1
        is_unseen = values[nearest] != new
        first[is_unseen] = min(np.count_nonzero(cells[order] < 0), len(order) - 1)
        end[is_unseen] = len(order)
    errors = []
    for n_neighbours in _NEIGHBOURS[:1] if is_category else _NEIGHBOURS:
        reach = np.maximum(n_neighbours - (end - first), 0) // 2
        low, high = np.maximum(first - reach, 0), np.minimum(end + reach, len(order))
        means = (totals[high] - totals[low]) / (high - low)[:, None]
        errors.append(((means - truth) ** 2).sum(axis=0))
    return np.array(errors)


def leak_message(model: Model) -> str:
    names = " and ".join(repr(model.schema.column(at).name) for at in model.leaks)
    subject = f"Each of the columns {names}" if len(model.leaks) > 1 else f"The column {names}"
    return (
        f"{subject} alone predicts the target almost perfectly, on held-out rows. That is usually "
        "a leak. If the values, or whether they are missing, are not known until the target is, "
        "drop them and fit again."
    )
