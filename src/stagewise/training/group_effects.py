"""A random intercept for each entity, as the last round of a model that was validated on new ones.

An entity that returns then gains from its own rows, and a new one is predicted as before.
"""

from dataclasses import replace

import numpy as np

from stagewise.algorithms.losses import Loss
from stagewise.backends.protocol import Array
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, NODE
from stagewise.model.trees import Tree, assemble, take_apart
from stagewise.training.problem import Problem
from stagewise.training.staircase import staircase
from stagewise.training.trend import has_newton_steps

_MOST_GROUPS = 50_000
_N_LEVELS = 32  # effects of categories are rounded to these; each level is one split


def can_add_effects(problem: Problem, column: int) -> bool:
    backend, ids = problem.backend, _ids(problem, column)
    is_whole = not backend.count((ids != np.rint(ids)) & ~np.isnan(ids))
    is_exact = backend.bounds(np.abs(np.nan_to_num(ids)))[1] < 2**52
    loss = problem.loss.make(backend.dataset(problem.training))
    n_groups = backend.bounds(_groups(problem))[1] + 1
    return is_whole and is_exact and n_groups <= _MOST_GROUPS and has_newton_steps(loss)


def with_group_effects(problem: Problem, model: Model, column: int) -> Model:
    backend, groups, training = problem.backend, _groups(problem), problem.training
    table = backend.with_derived(training.table, model.derived, model.schema)
    data = backend.dataset(replace(training, table=table), n_derived=model.derived.n_features)
    loss, statistics = problem.loss.make(data), np.empty((len(data.y), 2), np.float32)
    loss.attach(data.scores(model.forest), statistics, use_hessian=True)
    loss.evaluate()

    n_groups, cells = int(backend.bounds(groups)[1]) + 1, _ids(problem, column)
    effects = _shrunk_means(loss, statistics, groups, n_groups)
    weights = backend.sum_by(groups, loss.weights_of(data.training.rows), n_groups)
    ids = backend.max_by(groups, np.nan_to_num(cells).astype(np.int64), n_groups)
    n_categories = int(training.schema.category_counts[column])
    is_missing = cells < 0 if n_categories else np.isnan(cells)
    known = np.flatnonzero(backend.sum_by(groups[is_missing], None, n_groups) == 0)
    known = known[ids[known].argsort()]
    if n_categories:
        tree = _tree_of_sets(column, n_categories, ids[known], effects[known], weights[known])
    else:
        tree = _tree_of_ranges(column, ids[known], effects[known], weights[known])
    return _with_round(model, tree)


def _shrunk_means(loss: Loss, statistics: Array, groups: Array, n_groups: int) -> np.ndarray:
    """One Newton step each, with the penalty that the variances within and between groups give."""
    backend, (residuals, hessians) = loss.backend, statistics.astype(np.float64).T
    sums = backend.sum_by(groups, residuals, n_groups)
    curvatures = np.maximum(backend.sum_by(groups, hessians, n_groups), 1e-12)
    means, n_rows = sums / curvatures, loss.data.n_training_rows
    squares = backend.sum((residuals - hessians * means[groups]) ** 2)
    within = squares / curvatures.sum() * n_rows / max(n_rows - n_groups, 1)
    between = ((sums * means).sum() - n_groups * within) / curvatures.sum()
    if between <= 0 or n_rows == n_groups:
        return np.zeros(n_groups)
    steps = sums / (curvatures + within / between) / loss.unit
    return steps.clip(-loss.step_limit, loss.step_limit)


def _tree_of_ranges(column: int, ids: np.ndarray, effects: np.ndarray, weights: np.ndarray) -> Tree:
    """A leaf for each id, and one of zero for each gap between ids."""
    thresholds = np.union1d(ids - 0.5, ids + 0.5)
    values, covers = np.zeros((2, len(thresholds) + 1))
    leaves = thresholds.searchsorted(ids)
    values[leaves], covers[leaves] = effects, weights
    return staircase(column, thresholds, values, covers, missing=0)


def _tree_of_sets(
    column: int, n_categories: int, codes: np.ndarray, effects: np.ndarray, weights: np.ndarray
) -> Tree:
    """A chain of splits, each of which sends the categories of one level left, to a leaf."""
    levels = effects.argsort(kind="stable").argsort() * min(_N_LEVELS, len(codes)) // len(codes)
    n_levels, totals = levels.max() + 1, np.bincount(levels, weights)
    sets = np.zeros((n_levels, n_categories), bool)
    sets[levels, codes] = True
    words = np.packbits(sets, axis=1, bitorder="little")

    nodes, values = np.zeros(2 * n_levels + 1, NODE), np.zeros(2 * n_levels + 1)
    nodes["feature"], splits = LEAF, nodes[:-1:2]
    splits["feature"], splits["left"] = column, np.arange(1, len(nodes), 2)
    splits["set_start"], splits["set_size"] = np.arange(n_levels) * words.shape[1], n_categories
    covers = np.append(totals, totals.sum() * 1e-9)  # SHAP divides by them
    nodes["weight"][1::2], nodes["weight"][::2] = totals, covers[::-1].cumsum()[::-1]
    values[1::2] = np.bincount(levels, weights * effects) / totals
    return Tree(nodes, words.ravel(), values)


def _with_round(model: Model, tree: Tree) -> Model:
    """Lone leaves of zero fill the round. The history repeats its last entry."""
    forest, nodes = model.forest, np.zeros(1, NODE)
    nodes["feature"], nodes["weight"] = LEAF, tree.nodes["weight"][0]
    blanks = [Tree(nodes, np.empty(0, np.uint8), np.zeros(1))] * (forest.trees_per_round - 1)
    forest = assemble([*take_apart(forest), tree, *blanks], forest.baseline, forest.trees_per_round)
    history = {
        name: np.pad(values, (0, max(forest.n_rounds - len(values), 0)), "edge")
        for name, values in model.history.items()
    }
    chosen = model.chosen | {"group_effects": True}
    return replace(model, forest=forest, history=history, chosen=chosen)


def _ids(problem: Problem, column: int) -> Array:
    table = problem.training.table
    return problem.backend.map_rows(table, lambda batch: batch.columns[column].astype(np.float64))


def _groups(problem: Problem) -> Array:
    assert problem.training.groups is not None
    return problem.training.groups
