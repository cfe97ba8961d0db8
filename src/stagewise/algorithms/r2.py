"""AdaBoost.R2 (Drucker 1997): resample, fit, reweight, and predict the weighted median."""

from collections.abc import Iterator
from functools import partial
from math import log, log1p

import numpy as np

from stagewise.algorithms.loop import ModelForm, Stage
from stagewise.algorithms.weak_learners import Hypothesis, WeakLearner, shrink
from stagewise.backends.protocol import Array, Dataset, RowWeights
from stagewise.formulas import adaboost
from stagewise.formulas.draws import derive_key
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.link import Aggregation, Link
from stagewise.model.trees import assemble, take_apart

LOSSES = {
    "linear": adaboost.linear_loss,
    "square": adaboost.square_loss,
    "exponential": adaboost.exponential_loss,
}
LARGEST_RESIDUAL, DRAWS = "largest_residual", "draws"  # in the history, to replay a fit
_ROUNDING = 1e-12  # of a leaf's mean, as a fraction of the targets' range


class AdaBoostR2:
    form = ModelForm(np.zeros(1), 1, Link.IDENTITY, 1.0, Aggregation.WEIGHTED_MEDIAN)

    def __init__(
        self, data: Dataset, learner: WeakLearner, learning_rate: float, loss: str, max_draws: int
    ) -> None:
        self.data, self.learner, self.learning_rate = data, learner, learning_rate
        self.loss, self.max_draws = loss, max_draws
        self.weights = data.row_weights(data.training)
        self.alphas: list[float] = []
        self.last_error = 0.0
        self._validation_predictions: list[Array] = []
        low, high = data.backend.bounds(data.y[data.training.rows])
        self._negligible = _ROUNDING * (high - low)

    def next_stage(self, key: int) -> Stage | None:
        if self.alphas and not 0 < self.last_error < 0.5:
            return None
        data, w = self.data, self.weights
        for draw in range(self.max_draws):
            counts = data.resample(w.values, derive_key(key, draw))
            h = self.learner.regress_on_resample(counts, derive_key(key, ~draw))

            residuals = data.compare(adaboost.absolute_residual, data.y, h.leaves, h.answers)
            largest = data.backend.bounds(residuals)[1]
            losses = data.compare(LOSSES[self.loss], data.y, h.leaves, h.answers, largest)
            error = w.mean(losses) if largest > self._negligible else 0.0
            if error < 0.5:
                break
        self.last_error = error

        if 0 < error < 0.5:
            alpha = self.learning_rate * (log1p(-error) - log(error))  # ln(1 / beta)
        elif error == 0 or not self.alphas:  # a perfect learner, or a poor first one, decides alone
            alpha = sum(self.alphas) + 1.0
        else:
            return None
        w.multiply(losses, alpha, credit=alpha)  # by beta ** (learning_rate * (1 - loss))

        record = {ESTIMATOR_ERROR: error, ESTIMATOR_WEIGHT: alpha}
        record |= {LARGEST_RESIDUAL: largest, DRAWS: draw + 1.0}
        self._remember(h, alpha)
        return Stage([h.term(partial(shrink, rate=1.0, output=0))], record | self._validate())

    def start(self, model: Model) -> None:
        for number, h in enumerate(replay(model, self.data, self.weights, self.loss)):
            self._remember(h, float(model.estimator_weights[number]))
            self.last_error = float(model.history[ESTIMATOR_ERROR][number])

    def _remember(self, h: Hypothesis, alpha: float) -> None:
        self.alphas.append(alpha)
        if part := self.data.validation:
            self._validation_predictions.append(h.answers[h.leaves[part.rows]])

    def _validate(self) -> dict[str, float]:
        data, backend = self.data, self.data.backend
        if not (part := data.validation):
            return {}
        predictions = np.column_stack(self._validation_predictions)
        medians = backend.weighted_medians(predictions, np.array(self.alphas))
        weights = None if data.weights is None else data.weights[part.rows]
        return {"validation_loss": backend.mean(np.square(data.y[part.rows] - medians), weights)}


def replay(model: Model, data: Dataset, weights: RowWeights, loss: str) -> Iterator[Hypothesis]:
    """Yield each of the model's learners while `weights` are those that it was fitted under."""
    trees, every_row = take_apart(model.forest), np.arange(len(data.y), dtype=np.int32)
    for number, alpha in enumerate(model.estimator_weights.tolist()):
        own = slice(number, number + 1)
        (predictions,) = data.scores(assemble(trees[own], np.zeros(1), 1), model.external[own])
        yield Hypothesis(None, every_row, predictions)
        largest = model.history[LARGEST_RESIDUAL][number]
        losses = data.compare(LOSSES[loss], data.y, every_row, predictions, largest)
        weights.multiply(losses, alpha, credit=alpha)
