"""Gradient boosting (Friedman 2001, 2002): steepest descent in the space of functions."""

from stagewise.algorithms.leaf_steps import GradientSettings, leaf_steps
from stagewise.algorithms.loop import ModelForm, Stage
from stagewise.algorithms.losses import Loss
from stagewise.backends.protocol import Dataset
from stagewise.formulas.draws import derive_key
from stagewise.model.fitted import Model
from stagewise.model.trees import Tree
from stagewise.tree.monotone import keep_monotone


class GradientBoosting:
    def __init__(self, data: Dataset, loss: Loss, settings: GradientSettings) -> None:
        self.data, self.loss, self.settings = data, loss, settings
        # 1. Start from the constant that minimises the loss.
        self.form = ModelForm(loss.baseline(), loss.n_outputs, loss.link, loss.link_scale)
        self.grower = data.grower(settings.for_grower(data, loss))

    def fit_tree(self, output: int, key: int) -> Tree:
        # 2. Compute the pseudo-residuals: the negative gradient of the loss at each row's score.
        self.loss.write_pseudo_residuals(output)
        # 3. Fit a regression tree to them.
        tree, leaf_sums = self.grower.grow(derive_key(key, output))
        # 4. Give each leaf the step that minimises the loss over its rows.
        steps = leaf_steps(self.loss, self.settings, self.grower, leaf_sums, output)
        if directions := self.settings.tree.monotonic:
            keep_monotone(tree.nodes, steps, leaf_sums[:, 1], directions)
        # 5. Shrink the steps by the learning rate, and add them to the scores.
        tree.values, increments = self.settings.shrink(steps)
        self.data.add_leaf_values(self.scores[output], self.grower.leaf_of_row, increments)
        tree.nodes["output"] = output
        return tree

    def next_stage(self, key: int) -> Stage:
        """A round has a tree for each output: each class, target or quantile."""
        if self.settings.subsample < 1:
            self.grower.draw_bag(self.settings.subsample, derive_key(key, -1))
        trees = [self.fit_tree(output, key) for output in range(self.form.trees_per_round)]
        return Stage(trees, self.loss.evaluate())

    def start(self, model: Model) -> None:
        self.scores = self.data.scores(model.forest)
        use_hessian = self.settings.has_newton_splits(self.loss)
        self.loss.attach(self.scores, self.grower.statistics, use_hessian)
        self.loss.evaluate()
