"""`AdaBoostRegressor`."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from stagewise.algorithms.r2 import DRAWS, LARGEST_RESIDUAL, LOSSES, AdaBoostR2, replay
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.estimators import parameters as allowed
from stagewise.estimators import weak
from stagewise.estimators.base import BoostedRegressor
from stagewise.estimators.persistence import loadable
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak import RULES, WeakLearnerBooster, for_every_row
from stagewise.formulas.draws import derive_key
from stagewise.model.fitted import Model
from stagewise.training.weak import HELD_OUT, hold_out


@loadable(lambda model: model.is_median and weak.has_history(model, LARGEST_RESIDUAL, DRAWS))
@allowed.with_constructor
class AdaBoostRegressor(BoostedRegressor, WeakLearnerBooster):
    """AdaBoost.R2: the weighted median of learners fitted to resamples. See docs/adaboost.md.

    Parameters
    ----------
    estimator : a weak learner with `fit`, `predict` and `get_params`, optional
        By default, the built-in trees.
    loss : "linear", "square" or "exponential"
        How a row's residual, as a fraction of the largest, becomes its loss.
    max_draws : whole number
        How many resamples a round may try for a mean loss below 0.5 before the fit ends.
    max_depth : whole number, None or "auto"
        "auto" is 3, unless `max_leaf_nodes` is set.
    max_bins : whole number or "auto"
        "auto" tries every threshold on small tables, and 255 bins on large ones.
    """

    _rules = RULES | {"loss": allowed.one_of(*LOSSES), "max_draws": allowed.whole(1)}
    _default_depth = 3

    estimator: Any = None
    _: KW_ONLY
    loss: str = "linear"
    max_draws: int = 2

    estimator_weights_ = property(weak.estimator_weights)
    estimator_errors_ = property(weak.estimator_errors)

    @on_one_model
    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[np.ndarray]:
        """Yield the weights that each round drew its rows by, which add up to 1.

        They are worked out again from the model, so the rows need not be the training rows.
        """
        data, places = self._rows_again(X, y, sample_weight, 0.0)
        weights = data.row_weights(data.training)
        for _ in replay(self.model_, data, weights, self.loss):
            yield for_every_row(weights.values / weights.total, places, len(y))

    @on_one_model
    def staged_resampling_counts(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[np.ndarray]:
        """Yield how often each round drew each row, given the arguments that `fit` had."""
        model = self.model_
        data, places = self._rows_again(X, y, sample_weight, model.chosen.get(HELD_OUT, 0.0))
        weights = data.row_weights(data.training)
        for number, _ in enumerate(replay(model, data, weights, self.loss)):
            key, draw = derive_key(model.seed, number), int(model.history[DRAWS][number]) - 1
            yield for_every_row(
                data.resample(weights.values, derive_key(key, draw)), places, len(y)
            )

    def _rows_again(
        self, X: Any, y: Any, sample_weight: Any, held_out_fraction: float
    ) -> tuple[Dataset, np.ndarray]:
        """The rows before the first round, and which of the given rows they are."""
        self._state.require_own_fit("Replaying the rounds")
        given = self._read_labelled(X, weak.one_type(y), sample_weight)
        backend = self._backend(given)
        held_out = hold_out(given, held_out_fraction, self.model_.seed, backend)
        places = np.arange(len(given.y)) if given.kept is None else given.kept
        return backend.dataset(given, None, held_out), places[~held_out]

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> AdaBoostR2:
        rate = float(self.learning_rate)
        return AdaBoostR2(data, learner, rate, self.loss, self.max_draws)

    def _objective(self) -> list[str]:
        return ["loss"]

    def _tree_size(self) -> dict[str, Any] | None:
        # A scikit-learn tree counts a row each time it is drawn, and ours counts it once.
        size = super()._tree_size()
        counts_repeats = size and self.estimator is not None and size["min_samples_leaf"] > 1
        return None if counts_repeats else size

    def _check_ending(self, algorithm: AdaBoostR2, model: Model) -> str | None:
        if algorithm.last_error < 0.5:
            return None
        return (
            f"AdaBoost.R2 ended after {len(algorithm.alphas)} of {self.n_estimators} rounds: "
            f"all max_draws={self.max_draws} resamples had a weighted loss of 0.5 or more "
            f"(the last {algorithm.last_error:.3f}). Deeper trees, a lower learning_rate or "
            "more draws may go further."
        )
