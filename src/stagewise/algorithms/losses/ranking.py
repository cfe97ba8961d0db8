"""LambdaMART (Burges 2010): each pair's gradient is weighted by the NDCG that a swap changes."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Dataset, Leaves

HIGHEST_GRADE = 31


class LambdaRank(Loss):
    """The loss that it reports is 1 - NDCG at `cutoff`."""

    step_limit = 10.0

    def __init__(self, data: Dataset, cutoff: int) -> None:
        super().__init__(data)
        assert data.groups is not None
        y, groups = data.y, data.groups
        self._ndcgs = {
            name: self.backend.ndcg(groups[rows], y[rows], self.weights_of(rows), cutoff)
            for name, (_, rows, _) in self.parts.items()
        }

    def baseline(self) -> np.ndarray:
        return np.zeros(1)

    def evaluate(self) -> dict[str, float]:
        losses = {}
        for name, part in self.parts.items():
            statistics = self.statistics if part.is_training else None
            ndcg = self._ndcgs[name](self.scores[0, part.rows], self.use_hessian, statistics)
            losses[name] = 1 - ndcg
        return losses

    def newton_sums(self, leaves: Leaves) -> Any:
        """Asked only of a tree with one leaf, which can change no ranking."""
        return 0.0, 0.0
