"""Several scores that each have a loss of their own: one for each target, or each quantile."""

from collections.abc import Sequence

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.cpu.dataset import Problem
from stagewise.model.link import Link


class MultiOutputLoss(Loss):
    """The mean of `parts`, which are all of one kind."""

    def __init__(self, problem: Problem, parts: Sequence[Loss], link: Link) -> None:
        super().__init__(problem)
        self.parts, self.n_outputs, self.link, first = parts, len(parts), link, parts[0]
        self.has_curvature, self.is_quadratic = first.has_curvature, first.is_quadratic
        self.is_trusted_with_newton = first.is_trusted_with_newton
        self._validation_weights = np.ones(len(parts))

    def baseline(self) -> np.ndarray:
        baseline = np.concatenate([part.baseline() for part in self.parts])
        if self.problem.y.ndim == 2 and self.problem.n_validation:
            self._weigh_targets(baseline)
        return baseline

    def _weigh_targets(self, baseline: np.ndarray) -> None:
        """So that a target in large units does not choose the rounds for all the others."""
        statistics = np.empty((self.problem.n_train, 2), np.float32)
        self.attach(self.problem.constant_scores(baseline), statistics, use_hessian=False)
        losses = np.array([part.evaluate()["train_loss"] for part in self.parts])
        if (losses > 0).all():
            self._validation_weights = losses.mean() / losses

    def attach(self, scores: np.ndarray, statistics: np.ndarray, use_hessian: bool) -> None:
        for output, part in enumerate(self.parts):
            part.attach(scores[output : output + 1], statistics, use_hessian)

    def evaluate(self) -> dict[str, float]:
        records = [part.evaluate() for part in self.parts]
        for record, weight in zip(records, self._validation_weights.tolist(), strict=True):
            if "validation_loss" in record:
                record["validation_loss"] *= weight
        return {name: sum(r[name] for r in records) / len(records) for name in records[0]}

    def write_pseudo_residuals(self, output: int) -> None:
        self.parts[output].total(self.parts[output].training)

    def targets_and_scores(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        return self.parts[output].targets_and_scores(0)

    def of_output(self, output: int) -> Loss:
        return self.parts[output]
