"""One tree a round for all K classes, with a step for each class in every leaf.

The tree is grown on a single direction in the space of the K scores, drawn anew each round (the
random projection of Iosipoi and Vakhrushev 2022), so it costs what one class's tree would.
"""

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting, GradientSettings, newton_steps
from stagewise.algorithms.losses.classification import Multinomial
from stagewise.backends.cpu import multinomial
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.sums import settle
from stagewise.model.trees import Tree


class VectorLeafBoosting(GradientBoosting):
    loss: Multinomial

    def __init__(self, problem: Problem, loss: Multinomial, settings: GradientSettings) -> None:
        super().__init__(problem, loss, settings)
        self.trees_per_round = 1
        self._probabilities = np.empty((loss.n_outputs, problem.n_train), np.float32)

    def _add_tree(self, output: int, key: int) -> Tree:
        loss, pool, n_classes = self.loss, self.problem.pool, self.loss.n_outputs
        sweep, probabilities, leaf_of_row = (
            loss.training,
            self._probabilities,
            self.grower.leaf_of_row,
        )
        # The direction raises the scores of half the classes.
        is_raised = np.random.default_rng(abs(key)).permutation(n_classes) % 2 == 1
        arguments = loss.log_totals, is_raised, loss.use_hessian, probabilities
        multinomial.half_statistics(pool, len(sweep.losses), sweep, *arguments, loss.statistics)
        tree, _ = self.grower.grow(key)

        partials = np.zeros((1, 2, n_classes * len(tree.nodes) * 2))
        multinomial.sum_class(
            pool, n_classes, sweep, probabilities, leaf_of_row, self.in_bag, partials[0]
        )
        sums = settle(partials, self.problem.comm).reshape(-1, 2)
        sums[:, 1] *= loss.hessian_factor
        steps = newton_steps(sums, 1.0, self.settings.tree, loss.step_limit)
        # Rounded to float32, which halves the model file.
        values = self._shrunk(steps).astype(np.float32).astype(np.float64).reshape(n_classes, -1)
        multinomial.add_to_class(pool, n_classes, self.scores, leaf_of_row, values * self.n_shares)
        tree.values = np.ascontiguousarray(values.T)
        return tree
