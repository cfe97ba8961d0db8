"""One tree a round for all K classes, with a step for each class in every leaf.

The tree is grown on a single direction in the space of the K scores, drawn anew each round (the
random projection of Iosipoi and Vakhrushev 2022), so it costs what one class's tree would.
"""

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.leaf_steps import GradientSettings, newton_steps
from stagewise.algorithms.losses import Loss
from stagewise.algorithms.losses.classification import Multinomial
from stagewise.backends.protocol import Dataset
from stagewise.model.trees import Tree


class VectorLeafBoosting(GradientBoosting):
    loss: Multinomial

    def __init__(self, data: Dataset, loss: Multinomial, settings: GradientSettings) -> None:
        super().__init__(data, loss, settings)
        self.form = self.form._replace(trees_per_round=1)

    def fit_tree(self, output: int, key: int) -> Tree:
        loss, n_classes = self.loss, self.loss.n_outputs
        # The direction raises the scores of half the classes.
        is_raised = np.random.default_rng(abs(key)).permutation(n_classes) % 2 == 1
        loss.objective.write_subset_statistics(is_raised, loss.use_hessian)
        tree, _ = self.grower.grow(key)

        sums = loss.objective.class_sums(self.grower, len(tree.nodes)).reshape(-1, 2)
        sums[:, 1] *= loss.hessian_factor
        steps = newton_steps(sums, 1.0, self.settings.tree, loss.step_limit).reshape(n_classes, -1)
        values, increments = self.settings.shrink(steps, np.float32)  # halves the model file
        self.data.add_leaf_values(self.scores, self.grower.leaf_of_row, increments)
        tree.values = np.ascontiguousarray(values.T)
        return tree


def gradient_booster(
    data: Dataset, loss: Loss, settings: GradientSettings, vector_leaves: bool
) -> GradientBoosting:
    if vector_leaves and isinstance(loss, Multinomial):
        return VectorLeafBoosting(data, loss, settings)
    return GradientBoosting(data, loss, settings)
