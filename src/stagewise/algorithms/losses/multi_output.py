"""Several scores that each have a loss of their own: one for each target, label or quantile."""

from collections.abc import Sequence

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Array, Dataset
from stagewise.model.link import Link


class MultiOutputLoss(Loss):
    """The mean of `outputs`, which are all of one kind."""

    def __init__(self, data: Dataset, outputs: Sequence[Loss], link: Link) -> None:
        super().__init__(data)
        self.outputs, self.n_outputs, self.link, first = outputs, len(outputs), link, outputs[0]
        self.has_curvature, self.is_quadratic = first.has_curvature, first.is_quadratic
        self.prefers_newton = first.prefers_newton
        self._validation_weights = np.ones(len(outputs))

    def baseline(self) -> np.ndarray:
        baseline = np.concatenate([loss.baseline() for loss in self.outputs])
        if self.data.y.ndim == 2 and self.data.validation:
            self._weigh_targets(baseline)
        return baseline

    def _weigh_targets(self, baseline: np.ndarray) -> None:
        """So that a target in large units does not choose the rounds for all the others."""
        self.attach(self.constant_scores(baseline), None, use_hessian=False)
        losses = np.array([loss.evaluate()["train_loss"] for loss in self.outputs])
        if (losses > 0).all():
            self._validation_weights = losses.mean() / losses

    def attach(self, scores: np.ndarray, statistics: Array | None, use_hessian: bool) -> None:
        for output, loss in enumerate(self.outputs):
            loss.attach(scores[output : output + 1], statistics, use_hessian)

    def evaluate(self) -> dict[str, float]:
        records = [loss.evaluate() for loss in self.outputs]
        for record, weight in zip(records, self._validation_weights.tolist(), strict=True):
            if "validation_loss" in record:
                record["validation_loss"] *= weight
        return {name: sum(r[name] for r in records) / len(records) for name in records[0]}

    def write_pseudo_residuals(self, output: int) -> None:
        self.outputs[output].total(self.data.training)

    def targets_and_scores(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        return self.outputs[output].targets_and_scores(0)

    def of_output(self, output: int) -> Loss:
        return self.outputs[output]


class MultiLabelLoss(MultiOutputLoss):
    """A loss for two classes on each label. They have the same units, so they count equally."""

    def __init__(self, data: Dataset, outputs: Sequence[Loss]) -> None:
        super().__init__(data, outputs, Link.MULTILABEL)
        self.link_scale = outputs[0].link_scale

    def baseline(self) -> np.ndarray:
        return np.concatenate(list(map(self._baseline_of, self.outputs)))

    def _baseline_of(self, loss: Loss) -> np.ndarray:
        """A label that these rows never have, or always have, is taken to differ in half a row."""
        lowest, highest = self.backend.bounds(loss.data.y[self.data.training.rows])
        if lowest < highest:
            return loss.baseline()
        log_odds = np.log([2 * self.data.n_training_rows + 1]) / self.link_scale
        return log_odds if highest else -log_odds
