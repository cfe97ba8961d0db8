"""Several boosters that advance together and are averaged into one model.

Each leaves out a different fold of the rows, so every row both trains and validates, and one
stopping round serves them all. An average of sums of trees is itself a sum of trees.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Stage
from stagewise.formulas.draws import derive_key
from stagewise.model.fitted import Model
from stagewise.model.precision import GAIN_BITS, round_in_place
from stagewise.model.trees import assemble, take_apart

_TIMED_ROUNDS, _ROUNDS_BETWEEN_TIMINGS = 4, 256


class FoldEnsemble:
    """The boosters' settings must have their number as `n_models`."""

    def __init__(self, boosters: Sequence[GradientBoosting], side_by_side: bool = False) -> None:
        self._side_by_side, self._n_rounds = side_by_side, 0
        self.boosters, form = boosters, boosters[0].form
        baselines = np.array([booster.form.baseline for booster in boosters])
        self.form = form._replace(
            baseline=baselines[0] + (baselines - baselines[0]).mean(axis=0),
            trees_per_round=len(boosters) * form.trees_per_round,
        )

    def start(self, model: Model) -> None:
        trees, n_models = take_apart(model.forest), len(self.boosters)
        per_round = self.boosters[0].form.trees_per_round
        for number, booster in enumerate(self.boosters):
            own = [
                replace(tree, values=tree.values * n_models)
                for position, tree in enumerate(trees)
                if position // per_round % n_models == number
            ]
            booster.start(replace(model, forest=assemble(own, model.forest.baseline, per_round)))

    def next_stage(self, key: int) -> Stage:
        def advance(number: int) -> Stage:
            return self.boosters[number].next_stage(derive_key(key, number))

        if self._side_by_side:
            stages = self._in_the_quicker_way(advance)
        else:
            stages = [advance(number) for number in range(len(self.boosters))]
        trees = [tree for stage in stages for tree in stage.learners]
        if len(self.boosters) > 1:
            for tree in trees:
                round_in_place(tree.nodes["gain"], GAIN_BITS)
        return Stage(trees, mean_record([stage.record for stage in stages]))

    def _in_the_quicker_way(self, advance: Callable[[int], Stage]) -> list[Stage]:
        """Side by side, or in turn: a tiny table's round is mostly Python, which needs the GIL."""
        step, self._n_rounds = self._n_rounds % _ROUNDS_BETWEEN_TIMINGS, self._n_rounds + 1
        if not step:
            self._seconds = [math.inf, math.inf]  # the least that each way has taken
        way = step % 2 if step < _TIMED_ROUNDS else int(self._seconds[1] < self._seconds[0])
        run, started = (self.boosters[0].data.backend.map, map)[way], time.perf_counter()
        stages = list(run(advance, range(len(self.boosters))))
        if step < _TIMED_ROUNDS:
            self._seconds[way] = min(self._seconds[way], time.perf_counter() - started)
        return stages


def mean_record(records: Sequence[dict[str, float]]) -> dict[str, float]:
    names = [name for name in records[0] if all(name in record for record in records)]
    return {name: sum(record[name] for record in records) / len(records) for name in names}
