"""Several boosters that advance together and are averaged into one model.

Each leaves out a different fold of the rows, so every row both trains and validates, and one
stopping round serves them all. An average of sums of trees is itself a sum of trees.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Stage
from stagewise.formulas.draws import derive_key
from stagewise.model.forest import Forest
from stagewise.model.trees import assemble, take_apart


class FoldEnsemble:
    def __init__(self, members: Sequence[GradientBoosting]) -> None:
        self.members, first = members, members[0]
        self.link, self.link_scale = first.link, first.link_scale
        self.trees_per_round = len(members) * first.trees_per_round
        baselines = np.array([member.baseline for member in members])
        self.baseline = baselines[0] + (baselines - baselines[0]).mean(axis=0)
        for member in members:
            member.n_shares = len(members)

    def start(self, forest: Forest) -> None:
        trees, own = take_apart(forest), self.members[0].trees_per_round
        for number, member in enumerate(self.members):
            mine = [
                replace(tree, values=tree.values * len(self.members))
                for position, tree in enumerate(trees)
                if position // own % len(self.members) == number
            ]
            member.start(assemble(mine, forest.baseline, own))

    def next_stage(self, key: int) -> Stage:
        stages = [member.next_stage(derive_key(key, n)) for n, member in enumerate(self.members)]
        trees = [tree for stage in stages for tree in stage.learners]
        names = [name for name in stages[0].record if all(name in s.record for s in stages)]
        return Stage(trees, {n: sum(s.record[n] for s in stages) / len(stages) for n in names})
