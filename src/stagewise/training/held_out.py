"""Keeping the validation rows' scores as they stood at the round that the model ends with."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Algorithm, Stage
from stagewise.backends.protocol import Array
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.model.held_out import HeldOutScores
from stagewise.model.table import Table

_MOST_GATHERED = 2**20  # rows of a table in batches, since every worker gets their scores
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class WithHeldOutScores:
    """`fit_model` calls `keep` at each round that may prove the best, and `collect` at the end."""

    def __init__(
        self,
        algorithm: Algorithm,
        boosters: Sequence[GradientBoosting],
        rows: TrainingSet,
        folds: Sequence[Array] | None,
        keeps_trained: bool = False,
    ) -> None:
        """`folds` flags the `rows` that each booster leaves out, unless they are a validation set.

        With one of them for several boosters, all leave out the same rows, and are averaged.
        """
        self.algorithm, self.form, self.boosters = algorithm, algorithm.form, boosters
        self.rows, self.folds = rows, folds
        self.has_folds = folds is not None and len(folds) > 1
        self.keeps_trained = keeps_trained and folds is not None and len(folds) > 2
        self._kept: list[Array] = []

    def start(self, model: Model) -> None:
        self.algorithm.start(model)

    def next_stage(self, key: int) -> Stage | None:
        return self.algorithm.next_stage(key)

    def keep(self) -> None:
        self._kept = [
            booster.scores[:, 0 if self.keeps_trained else booster.data.training.rows.stop :].copy()
            for booster in self.boosters
        ]

    def collect(self) -> HeldOutScores:
        rows, backend = self.rows, self.boosters[0].data.backend.for_rows(self.rows)
        is_held = np.ones(len(rows.y), bool) if self.folds is None else np.any(self.folds, axis=0)
        scores = self._by_fold()[is_held] if self.has_folds else np.mean(self._kept, 0).T[:, None]
        numbers, given = rows.shard.numbers(), rows.given.numbers()
        given = given if rows.kept is None else given[rows.kept]
        if not isinstance(rows.table, Table):
            is_drawn = evenly_drawn(numbers[is_held], _MOST_GATHERED, backend.count)
            scores, is_held[is_held.copy()] = scores[is_drawn], is_drawn
        return HeldOutScores(
            backend.gather(numbers[is_held], is_held),
            backend.gather(given[is_held], is_held),
            rows.given.n_rows,
            self.folds is not None,
            backend.gather(scores, is_held).swapaxes(0, 1),
        )

    def _by_fold(self) -> Array:
        """Row, booster, output. A dataset has its training rows first, and keeps their order."""
        assert self.folds is not None
        shape = len(self.rows.y), 3 if self.keeps_trained else 1, len(self._kept[0])
        scores = np.empty(shape)
        for number, (kept, flags) in enumerate(zip(self._kept, self.folds, strict=True)):
            n_trained = kept.shape[1] - np.count_nonzero(flags)
            scores[flags, 0] = kept[:, n_trained:].T
            for step in range(1, shape[1]):
                others = self.folds[number - step]
                scores[others, step] = kept[:, :n_trained].T[others[~flags]]
        return scores


def blended(members: Sequence[Model], weights: np.ndarray) -> HeldOutScores | None:
    """Of a weighted average of models that held out the same rows."""
    parts = [member.held_out for member in members if member.held_out]
    if len(parts) < len(members):
        return None
    return replace(parts[0], scores=np.average([part.scores for part in parts], 0, weights))


def evenly_drawn(
    numbers: Array, most: int, count: Callable[[Array], int] = np.count_nonzero
) -> Array:
    """Flag up to `most` of these rows. A larger draw holds all of a smaller one."""
    lots, fraction = numbers * _GOLDEN_RATIO % 1, 1.0
    while count(is_drawn := lots < fraction) > most:
        fraction *= 0.8
    return is_drawn
