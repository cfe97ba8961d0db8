"""AdaBoost.R2 (Drucker 1997): resample, fit, reweight, and predict the weighted median."""

from collections.abc import Iterator
from functools import partial
from math import log, log1p

import numpy as np

from stagewise.algorithms.loop import Stage
from stagewise.algorithms.weak_learners import Hypothesis, WeakLearner, as_they_are
from stagewise.backends.cpu import resampling
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.reweighting import count_blocks
from stagewise.backends.cpu.row_weights import RowWeights
from stagewise.formulas.draws import derive_key
from stagewise.inference.predictor import Predictor
from stagewise.inference.trees.medians import weighted_medians
from stagewise.model.batched import FitTable, joined
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.forest import Forest
from stagewise.model.link import Aggregation, Link
from stagewise.model.trees import take_apart
from stagewise.runtime.threads import ThreadPool

LOSSES = {
    "linear": resampling.LINEAR,
    "square": resampling.SQUARE,
    "exponential": resampling.EXPONENTIAL,
}
LARGEST_MISS, DRAWS = "largest_residual", "draws"  # in the history, so that a fit can be replayed
_ROUNDING = 1e-12  # of a leaf's mean, as a share of the targets' range


class AdaBoostR2:
    baseline = np.zeros(1)
    trees_per_round, link, link_scale = 1, Link.IDENTITY, 1.0
    aggregation = Aggregation.WEIGHTED_MEDIAN

    def __init__(
        self,
        problem: Problem,
        learner: WeakLearner,
        rate: float,
        past: Model,
        loss: str,
        max_draws: int,
    ) -> None:
        self.problem, self.learner, self.rate, self.past = problem, learner, rate, past
        self.rows, self.max_draws = Reweighting(problem, loss), max_draws
        self.estimator_weights: list[float] = []
        self.last_error = 0.0
        self._held_predictions: list[np.ndarray] = []
        low, high = problem.comm.bounds(problem.y[: problem.n_train])
        self._negligible = _ROUNDING * (high - low)

    def next_stage(self, key: int) -> Stage | None:
        if self.estimator_weights and not 0 < self.last_error < 0.5:
            return None
        for draw in range(self.max_draws):
            h = self.learner.regress_on_draw(self.rows.resample(key, draw), derive_key(key, ~draw))
            largest = self.rows.measure(h.leaves, h.answers)
            losses = self.rows.losses(largest)
            error = self.rows.weights.mean(losses) if largest > self._negligible else 0.0
            if error < 0.5:
                break
        self.last_error = error

        if error >= 0.5 and self.estimator_weights:
            return None
        # ln(1 / beta); but a perfect learner outvotes the rest, and a poor first one stands alone.
        say = (
            self.rate * (log1p(-error) - log(error))
            if 0 < error < 0.5
            else sum(self.estimator_weights) + 1.0
        )
        self.rows.weights.multiply(losses, say, credit=say)  # by beta ** (rate (1 - loss))

        record = {
            ESTIMATOR_ERROR: error,
            ESTIMATOR_WEIGHT: say,
            LARGEST_MISS: largest,
            DRAWS: draw + 1.0,
        }
        self._remember(h, say)
        term = h.term(partial(as_they_are, rate=1.0, output=0))
        return Stage([term], record | self._validate())

    def start(self, forest: Forest) -> None:
        for number, h in enumerate(self.rows.replay(self.past)):
            self._remember(h, float(self.past.estimator_weights[number]))
            self.last_error = float(self.past.history[ESTIMATOR_ERROR][number])

    def _remember(self, h: Hypothesis, say: float) -> None:
        self.estimator_weights.append(say)
        self._held_predictions.append(h.answers[h.leaves[self.problem.n_train :]])

    def _validate(self) -> dict[str, float]:
        problem = self.problem
        if not problem.n_validation:
            return {}
        predictions = np.column_stack(self._held_predictions)
        medians = weighted_medians(predictions, np.array(self.estimator_weights), problem.pool)
        squares = np.square(problem.y[problem.n_train :] - medians)
        return {"validation_loss": problem.mean(squares, problem.n_train)}


class Reweighting:
    """R2's training rows: their weights, their draws, and their losses under one learner."""

    def __init__(self, problem: Problem, loss: str) -> None:
        self._problem, self._pool, self._kind = problem, problem.pool, LOSSES[loss]
        n_train = problem.n_train
        self.weights = RowWeights(
            problem.weights[:n_train], np.zeros(n_train), problem.pool, problem.comm
        )
        self._resampler = resampling.Resampler(problem.shard, problem.pool)
        self._misses = np.empty(n_train)
        self._n_blocks = count_blocks(self._misses)

    def resample(self, key: int, draw: int) -> np.ndarray:
        return self._resampler.draw(self.weights.values, derive_key(key, draw))

    def measure(self, leaves: np.ndarray, values: np.ndarray) -> float:
        """Take each row's `|y - h(x)|`, and return the largest."""
        y, misses = self._problem.y, self._misses
        resampling.measure_misses(self._pool, self._n_blocks, y, leaves, values, misses)
        return float(self._problem.comm.max(misses.max(initial=0.0)))

    def losses(self, largest: float) -> np.ndarray:
        """Turn what `measure` took into losses between 0 and 1."""
        resampling.misses_to_losses(self._pool, self._n_blocks, self._misses, largest, self._kind)
        return self._misses

    def replay(self, model: Model) -> Iterator[Hypothesis]:
        """Yield each of the model's learners while the weights are those it was fitted under."""
        problem = self._problem
        streams = [each_prediction(model, table, self._pool) for table in problem.tables]
        every_row = np.arange(problem.n_rows, dtype=np.int32)
        for number, say in enumerate(model.estimator_weights.tolist()):
            predictions = problem.arranged(list(map(next, streams)))
            yield Hypothesis(None, every_row, predictions)
            self.measure(every_row, predictions)
            self.weights.multiply(self.losses(model.history[LARGEST_MISS][number]), say, credit=say)


def each_prediction(model: Model, table: FitTable, pool: ThreadPool) -> Iterator[np.ndarray]:
    matrix = model.external and model.external[0].present(table)
    for term in model.external:
        yield term.values(matrix)[0]
    for tree in take_apart(model.forest):
        yield joined(table, partial(Predictor.of_tree(tree, model).scores, pool=pool))[:, 0]
