"""LambdaMART (Burges 2010): each pair pulls apart by what swapping it would do to NDCG."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import NO_STATISTICS, Leaves, Loss
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.derivatives import Sweep
from stagewise.backends.cpu.ranking import new_queries, sweep_queries
from stagewise.runtime.threads import ThreadPool

HIGHEST_GRADE = 31


class LambdaRank(Loss):
    """The loss that it reports is 1 - NDCG at `cutoff`."""

    step_limit = 10.0

    def __init__(self, problem: Problem, cutoff: int) -> None:
        super().__init__(problem)
        assert problem.groups is not None
        groups, weights = problem.groups, problem.weights_of(0, problem.n_rows)
        self._queries = [
            new_queries(groups[rows], problem.y[rows], weights[rows], cutoff, self.pool)
            for rows in (slice(problem.n_train), slice(problem.n_train, None))
        ]

    def baseline(self) -> np.ndarray:
        return np.zeros(1)

    def evaluate(self) -> dict[str, float]:
        return {name: 1 - self._ndcg(sweep) for name, sweep, _ in self._sweeps}

    def _ndcg(self, sweep: Sweep) -> float:
        statistics = self.statistics if sweep is self.training else NO_STATISTICS
        queries, scores = self._queries[sweep is not self.training], self.scores[0, sweep.start :]
        return sweep_queries(queries, scores, self.use_hessian, statistics, self.pool)

    def newton_sums(self, leaves: Leaves) -> Any:
        """Asked only of a tree with one leaf, which can change no ranking."""
        return 0.0, 0.0


def mean_ndcg(
    groups: np.ndarray,
    grades: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    cutoff: int,
    pool: ThreadPool,
) -> float:
    queries = new_queries(groups, grades, weights, cutoff, pool)
    return sweep_queries(queries, scores, False, NO_STATISTICS, pool)
