"""A straight line in time, which carries a trend past the last training row.

A tree's prediction is flat beyond its last threshold. So the line is fitted apart from the trees,
and becomes the model's first round, as a tree of many small steps. The steps go on for as long
again as the training rows lasted, and then level off.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Algorithm, Stage
from stagewise.algorithms.losses import Loss
from stagewise.model.fitted import Model
from stagewise.model.trees import Tree, assemble
from stagewise.training.fold_ensemble import mean_record
from stagewise.training.staircase import staircase

_N_STEPS = 256
_PROBE_ROUNDS = 40


def has_newton_steps(loss: Loss) -> bool:
    """Whether there is one score, for which a Newton step is safe."""
    return loss.n_outputs == 1 and loss.has_curvature and loss.prefers_newton


def fit_trend(probe: GradientBoosting, start: Model, column: int, direction: int) -> Tree:
    """Fit the line by turns with trees that cannot see time, so that it takes only what is left.

    A `direction` of 1 or -1 is the only sign that the slope may have.
    """
    if not has_newton_steps(probe.loss):
        raise ValueError(
            "trend_column needs one target or two classes, and a built-in loss with curvature."
        )
    data, backend, rows = probe.data, probe.data.backend, probe.data.training.rows
    times = data.map_rows(lambda table: table.columns[column].astype(np.float64))  # type: ignore[union-attr]
    first, last = backend.bounds(times[rows][np.isfinite(times[rows])])
    span = last - first if last > first else 1.0
    elapsed = np.nan_to_num((times - first) / span, nan=1.0).clip(0, 2)
    centre = probe.loss.training_mean(elapsed[rows])
    line, slope, curvature = elapsed - centre, 0.0, 0.0

    probe.start(replace(start, forest=assemble([], probe.form.baseline, 1)))
    for number in range(_PROBE_ROUNDS):
        residuals, hessians = probe.grower.statistics[rows].T
        curvature = backend.sum(hessians * line[rows] ** 2)
        step = backend.sum(residuals * line[rows]) / curvature / probe.loss.unit if curvature else 0
        step = float(np.clip(step, -probe.loss.step_limit, probe.loss.step_limit))
        step = -slope if direction * (slope + step) < 0 else step
        slope += step
        probe.scores[0] += step * line
        probe.loss.evaluate()
        probe.next_stage(start.seed + number)

    middles = np.linspace(0, 2, 2 * _N_STEPS + 1)[1::2]
    places = np.ceil(elapsed[rows] * _N_STEPS / 2).astype(np.int32).clip(1, _N_STEPS) - 1
    weights = backend.sum_by(places, probe.loss.weights_of(rows), _N_STEPS)
    thresholds = first + span * np.linspace(0, 2, _N_STEPS + 1)[1:-1]
    latest = _N_STEPS // 2 - 1
    tree = staircase(column, thresholds, slope * (middles - centre), weights, missing=latest)
    tree.nodes["gain"][0] = (slope * probe.loss.unit) ** 2 * curvature
    return tree


class TrendFirst:
    """An algorithm whose first round is a trend for each of its boosters."""

    def __init__(
        self, algorithm: Algorithm, boosters: Sequence[GradientBoosting], trends: Sequence[Tree]
    ) -> None:
        self.algorithm, self.boosters, self.form = algorithm, boosters, algorithm.form
        self.trees = [replace(tree, values=tree.values / len(trends)) for tree in trends]

    def start(self, model: Model) -> None:
        self.is_first_round = not model.n_rounds
        if self.is_first_round:
            forest = assemble(self.trees, model.forest.baseline, len(self.trees))
            model = replace(model, forest=forest)
        self.algorithm.start(model)

    def next_stage(self, key: int) -> Stage | None:
        if not self.is_first_round:
            return self.algorithm.next_stage(key)
        self.is_first_round = False
        return Stage(self.trees, mean_record([b.loss.evaluate() for b in self.boosters]))
