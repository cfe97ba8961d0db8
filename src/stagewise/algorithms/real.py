"""Real AdaBoost (Schapire and Singer 1999). K classes go one against all, as in AdaBoost.MH."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stagewise.algorithms.loop import Stage
from stagewise.algorithms.voting import Voting
from stagewise.algorithms.weak_learners import shrink
from stagewise.formulas.adaboost import margin, mistake

LeafValue = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from each leaf's W- and W+


def half_log_odds(negative: np.ndarray, positive: np.ndarray, smoothing: float) -> np.ndarray:
    return np.log((positive + smoothing) / (negative + smoothing)) / 2


class RealAdaBoost(Voting):
    is_one_against_all = True

    def leaf_value(self) -> LeafValue:
        # Half an average row's weight on either side keeps a pure leaf finite. One against many
        # needs more, or each leaf without the class would rule it out for good.
        n_rivals = max(self.data.n_classes - 1, 1)
        return partial(half_log_odds, smoothing=0.5 * n_rivals / self.data.n_training_rows)

    def next_stage(self, key: int) -> Stage:
        terms, errors, largest_value = [], [], 0.0
        for output, (y, w) in enumerate(zip(self.labels, self.weights, strict=True)):
            h = self.learner.class_weights(y, w, key ^ output)
            rule = partial(
                _leaf_values, leaf_value=self.leaf_value(), rate=self.learning_rate, output=output
            )
            f, _ = rule(h.answers)
            wrong = self.data.compare(mistake, y, h.leaves, (f > 0).astype(np.int64))
            errors.append(w.mean(wrong))

            w.multiply(self.data.compare(margin, y, h.leaves, f), -1.0)  # by exp(-y f(x))

            terms.append(self.add(h, rule))
            largest_value = max(largest_value, float(np.abs(f).max()))
        loss = sum(w.exponential_loss() / len(terms) for w in self.weights)
        # As in discrete AdaBoost, the round adds `alpha / 2` times something between -1 and +1.
        return Stage(terms, self.record(sum(errors) / len(terms), 2 * largest_value, loss))


def _leaf_values(
    class_weights: np.ndarray, leaf_value: LeafValue, rate: float, output: int
) -> tuple[np.ndarray, np.ndarray]:
    return shrink(leaf_value(class_weights[:, 0], class_weights[:, 1]), rate, output)
