"""Judging each round by a figure other than the loss."""

from collections.abc import Callable, Sequence

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import VALIDATION_SCORE, Algorithm, Stage
from stagewise.model.forest import Forest
from stagewise.model.link import Link

# From a link, its scale, and rows of scores, targets and weights to a figure; higher is better.
Judge = Callable[[Link, float, np.ndarray, np.ndarray, np.ndarray | None], float]


class Judged:
    """Adds to each round's record the score of all the members' validation rows together."""

    def __init__(
        self, algorithm: Algorithm, members: Sequence[GradientBoosting], judge: Judge
    ) -> None:
        self.algorithm, self.members, self.judge = algorithm, members, judge
        self.baseline, self.trees_per_round = algorithm.baseline, algorithm.trees_per_round
        self.link, self.link_scale = algorithm.link, algorithm.link_scale
        problems = [member.problem for member in members]
        self.y = np.concatenate([p.y[p.n_train :] for p in problems])
        weights = np.concatenate([p.weights[p.n_train :] for p in problems])
        self.weights = weights if len(weights) else None

    def start(self, forest: Forest) -> None:
        self.algorithm.start(forest)

    def next_stage(self, key: int) -> Stage | None:
        stage = self.algorithm.next_stage(key)
        if stage and len(self.y):
            scores = np.hstack([m.scores[:, m.problem.n_train :] for m in self.members]).T
            figure = self.judge(self.link, self.link_scale, scores, self.y, self.weights)
            stage.record[VALIDATION_SCORE] = figure
        return stage
