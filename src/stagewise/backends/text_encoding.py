"""Scores of a text column: ridge regressions of the residuals on its n-grams.

A training row must not see its own target, so a booster's training rows are cut into folds, and
each is scored by a regression on the others. A fold has whole groups, or a span of time. The rows
that the booster holds out are scored by a regression on all its training rows, as new rows are.

The regressions learn from a sample of bounded size, which on a cluster every worker gets whole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from stagewise.backends.ridge import LANES, Penalty, solve_ridge
from stagewise.backends.row_ranks import all_rows
from stagewise.backends.sampling import draw_lots
from stagewise.data.training import TrainingSet
from stagewise.inference.ngrams import MOST_CHARACTERS, hash_ngrams, score_cells, tf_idf
from stagewise.model.batched import batches_of
from stagewise.model.text import N_BUCKETS, TextModel, Vocabulary
from stagewise.runtime.forking import cached_property
from stagewise.runtime.threads import ThreadPool

_N_FOLDS = LANES - 1  # the last lane learns from them all
_MOST_ROWS, _MOST_CHARACTERS = 250_000, 30_000_000  # in the sample
_MOST_NGRAMS, _MOST_WEIGHTS, _MOST_WITH_SINGLES = 2**17, 2**20, 2**15
_FEW_OUTPUTS = 5
_PENALTIES = [*map(Penalty, (0.04, 0.15, 0.6, 2.5)), *(Penalty(n, 100) for n in (1, 4, 16, 64))]
_ENOUGH_VALIDATION_ROWS = 4000
_WORK, _FEWEST_STEPS, _MOST_STEPS = 10_000_000, 8, 50  # the work is steps times matrix entries
_TESTED_CELLS, _TESTED_WORK, _TEST_PENALTY = 5000, 2_000_000, Penalty(2, 100)
_LEAST_Z_SCORE, _LEAST_GAIN = 4.0, 0.005


class _Sample(NamedTuple):
    is_drawn: np.ndarray  # for each of this worker's rows
    cells: list[str]  # distinct
    codes: np.ndarray  # for each drawn row of any worker, a position in `cells`
    tested: np.ndarray  # output, row: weighted residuals, of unit size
    residuals: np.ndarray  # likewise, of all the targets that are scored
    weights: np.ndarray  # their mean is 1


class TextEncoder:
    def __init__(
        self, training: TrainingSet, column: int, targets: Sequence[np.ndarray], pool: ThreadPool
    ) -> None:
        """Each of `targets` has, for each output and row, the weighted residual and the weight.

        The first is the one that `is_predictive` tests. With many outputs only the last is scored.
        """
        self._training, self._column, self._pool = training, column, pool
        self._sample = self._draw_sample(targets)
        self._encoded: dict[tuple[int, bytes], np.ndarray] = {}

    def is_predictive(self) -> bool:
        """Whether n-grams predict strings that they have not seen, beyond chance and usefully.

        That is all they add to a category's mean, and is worth about one row for each string.
        """
        sample = self._sample
        n_cells = len(sample.cells)
        tested = draw_lots(np.arange(n_cells), 0).argsort()[:_TESTED_CELLS]
        totals = np.bincount(sample.codes, sample.weights)[tested]
        sums = np.array([np.bincount(sample.codes, each)[tested] for each in sample.tested])
        means, weights = sums / np.maximum(totals, 1e-30), np.minimum(totals, 1)
        sums = weights * (means - np.average(means, axis=1, weights=weights, keepdims=True))
        _, matrix = _vectorize([sample.cells[at] for at in tested], np.ones(len(tested)), len(sums))
        rows = np.arange(len(tested))
        is_seen = (rows % LANES)[:, None] != np.arange(LANES)
        problem = sums[..., None] * is_seen, [weights[:, None] * is_seen] * len(sums)
        penalties, n_steps = [_TEST_PENALTY] * LANES, _n_steps(matrix, _TESTED_WORK)
        solved = solve_ridge(matrix, *problem, penalties, n_steps, self._pool)
        scores = np.array([(matrix @ each)[rows, rows % LANES] for each in solved], np.float64)
        products = (scores * sums).sum(axis=0)
        if products.sum() <= _LEAST_Z_SCORE * np.sqrt((products**2).sum()):
            return False
        explained = products.sum() ** 2 / (weights * scores**2).sum() * n_cells / len(tested)
        return bool(explained > _LEAST_GAIN * sample.tested.size)

    @cached_property
    def model(self) -> TextModel:
        """Learned from all the rows."""
        is_seen = np.ones((len(self._sample.codes), LANES), bool)
        (weights,) = self._fit([is_seen], [self._penalty] * LANES)
        return TextModel(self._column, self._vectors[0], np.ascontiguousarray(weights[..., 0].T))

    def encode(self, are_training: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
        """For each booster, the scores of the table's own rows, learning only from some."""
        flags = [self._gathered(each) for each in are_training]
        # Boosters that hold out the same rows share their scores, in any worker's eyes.
        keys = [(seed, np.packbits(each).tobytes()) for each in flags]
        new = {key: at for at, key in enumerate(keys) if key not in self._encoded}
        folds = self._folds(seed)
        is_seen = self._gathered(folds)[:, None] != np.arange(LANES)
        # With several outputs, one booster's regressions fill the threads.
        order, step = list(new.values()), -(-LANES // len(self._sample.residuals))
        for start in range(0, len(order), step):
            chosen = order[start : start + step]
            masks = [is_seen & flags[at][:, None] for at in chosen]
            fits = self._fit(masks, [self._penalty] * LANES)
            for at, weights in zip(chosen, fits, strict=True):
                lanes = np.where(are_training[at], folds, _N_FOLDS)
                self._encoded[keys[at]] = self._scores(weights, lanes)
        return [self._encoded[key] for key in keys]

    def _draw_sample(self, targets: Sequence[np.ndarray]) -> _Sample:
        table, shard, column = self._training.table, self._training.shard, self._column
        own = [batch.texts[column].lengths() for _, batch in batches_of(table)]
        n_characters = shard.comm.sum(sum(int(n.clip(0, MOST_CHARACTERS).sum()) for n in own))
        fraction = min(_MOST_ROWS / shard.n_rows, _MOST_CHARACTERS / max(n_characters, 1))
        is_drawn = draw_lots(shard.numbers(), 0) % 2**32 < fraction * 2**32
        strings: list[str] = []
        for rows, batch in batches_of(table):
            cells = batch.texts[column].cells()
            strings += [cells[code] for code in batch.texts[column].codes[is_drawn[rows]].tolist()]
        drawn = shard.where(is_drawn)
        strings = all_rows(np.array(strings, object), drawn).tolist()
        positions = {cell: code for code, cell in enumerate(dict.fromkeys(strings))}
        codes = np.fromiter(map(positions.__getitem__, strings), np.intp, len(strings))
        weights = all_rows(targets[0][0, is_drawn, 1], drawn).astype(np.float64)
        weights /= weights.mean()
        parts = [_unit_sized(all_rows(t[:, is_drawn, 0].T, drawn), weights).T for t in targets]
        scored = np.vstack(parts if len(parts[0]) <= _FEW_OUTPUTS else parts[-1:])
        return _Sample(is_drawn, list(positions), codes, parts[0], scored, weights)

    def _gathered(self, values: np.ndarray) -> np.ndarray:
        """The entries of the sample's rows."""
        is_drawn = self._sample.is_drawn
        return all_rows(values[is_drawn], self._training.shard.where(is_drawn))

    def _folds(self, seed: int) -> np.ndarray:
        training = self._training
        units = training.shard.numbers() if training.groups is None else training.groups
        if training.groups_are_times:
            ends = np.quantile(self._gathered(units), np.arange(1, _N_FOLDS) / _N_FOLDS)
            return ends.searchsorted(units)
        return draw_lots(units.astype(np.int64), seed + 1) % _N_FOLDS

    @cached_property
    def _vectors(self) -> tuple[Vocabulary, scipy.sparse.csr_array]:
        sample = self._sample
        return _vectorize(sample.cells, np.bincount(sample.codes), len(sample.residuals))

    @cached_property
    def _penalty(self) -> Penalty:
        """The best on a few folds. Trees do not mind a score's scale, so that is fitted too."""
        sample, folds = self._sample, self._gathered(self._folds(-1))
        n_folds = min(-(-_ENOUGH_VALIDATION_ROWS * _N_FOLDS // len(folds)), _N_FOLDS)
        products, squares = np.zeros(LANES), np.full(LANES, 1e-30)
        for fold in range(n_folds):
            is_held = folds == fold
            (fit,) = self._fit([np.repeat(~is_held[:, None], LANES, axis=1)], _PENALTIES)
            matrix = self._vectors[1][sample.codes[is_held]]
            for weights, residuals in zip(fit, sample.residuals, strict=True):
                scores = matrix @ weights
                products += (residuals[is_held, None] * scores).sum(axis=0)
                squares += (sample.weights[is_held, None] * scores**2).sum(axis=0)
        return _PENALTIES[(products / np.sqrt(squares)).argmax()]

    def _fit(self, masks: Sequence[np.ndarray], penalties: Sequence[Penalty]) -> np.ndarray:
        """Weights by mask, output, n-gram and lane. A mask flags the rows that each lane sees."""
        sample, matrix = self._sample, self._vectors[1]

        def by_cell(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
            totals = [np.bincount(sample.codes, values * lane) for lane in mask.T]
            return np.array(totals, np.float32).T

        sums = [by_cell(each, mask) for mask in masks for each in sample.residuals]
        weights = np.repeat([by_cell(sample.weights, m) for m in masks], len(sample.residuals), 0)
        solved = solve_ridge(matrix, sums, weights, penalties, _n_steps(matrix, _WORK), self._pool)
        return solved.reshape(len(masks), -1, *solved.shape[1:])

    def _scores(self, weights: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """Outputs by rows, each row from its own lane."""
        training, (vocabulary, matrix) = self._training, self._vectors
        n_outputs, weights = len(weights), weights.transpose(1, 2, 0).reshape(matrix.shape[1], -1)
        if len(self._sample.codes) == training.n_rows:
            codes = self._sample.codes[training.shard.numbers()]
            return (matrix @ weights).reshape(-1, LANES, n_outputs)[codes, lanes].T
        scores = np.empty((n_outputs, len(lanes)), np.float32)
        for rows, batch in batches_of(training.table):
            texts = batch.texts[self._column]
            found = score_cells(texts.cells(), vocabulary, weights).reshape(-1, LANES, n_outputs)
            scores[:, rows] = found[texts.codes, lanes[rows]].T
        return scores


def _unit_sized(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of weighted residuals by row and output."""
    residuals = residuals.astype(np.float64, "C")
    return residuals / (np.sqrt((residuals**2 / np.maximum(weights, 1e-30)[:, None]).mean()) or 1)


def _n_steps(matrix: scipy.sparse.csr_array, work: int) -> int:
    return min(max(work // matrix.nnz, _FEWEST_STEPS), _MOST_STEPS)


def _vectorize(
    cells: Sequence[str], n_rows: np.ndarray, n_outputs: int
) -> tuple[Vocabulary, scipy.sparse.csr_array]:
    """Keep the commonest n-grams. Those of a single row stay only in a small vocabulary."""
    ngrams = hash_ngrams(cells)
    n_cells = np.bincount(ngrams.buckets, minlength=N_BUCKETS)
    buckets = np.flatnonzero(n_cells)
    if len(buckets) > _MOST_WITH_SINGLES:
        counts = n_cells.copy()
        counts[ngrams.buckets[np.repeat(n_rows > 1, np.diff(ngrams.starts))]] += 1
        buckets = np.flatnonzero(counts > (len(cells) > 1))
        most = min(_MOST_NGRAMS, _MOST_WEIGHTS // n_outputs)
        buckets = np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:most]])
    idf = 1 + np.log((1 + len(cells)) / (1 + n_cells[buckets]))
    vocabulary = Vocabulary(buckets.astype(np.int32), idf.astype(np.float32))
    return vocabulary, tf_idf(ngrams, vocabulary)
