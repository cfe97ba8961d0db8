"""Finding copies and near-copies of rows, so that validation can keep them together.

A validation row whose twin was trained on rewards memorising, and boosting then runs until it is
confidently wrong about every new row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stagewise.algorithms.leaf_steps import GradientSettings
from stagewise.algorithms.losses import LossChoice
from stagewise.algorithms.vector_leaves import gradient_booster
from stagewise.backends.protocol import Array, Backend, RankedRows
from stagewise.data.training import TrainingSet
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import TreeSettings

_FEWEST_ROWS, _MOST_ROWS = 40, 2**21
_MOST_BY_CHANCE = 0.1  # how many equally close rows a table of independent columns may have
_LEAST_COPIED_FRACTION = 0.1  # of the rows of an average class; fewer do little harm
_N_NEIGHBOURS, _MOST_LINKS, _FEWEST_SHARED_COLUMNS = 128, 6, 4
_MOST_TWINS_TO_TRY = 32  # more are a region of the table, and make too few groups to judge by
_LEAST_GAP, _LEAST_Z_SCORE = 0.35, 3.5  # a fraction of the disagreement, and standard errors
_UNSTABLE_RANKS = 0.06  # a column whose ranks differ more between near-copies is no guide to them
_TRIAL_TREE = TreeSettings(min_samples_leaf=5, l2_regularization=0.2, max_features=0.5)
_TRIAL_RATE, _TRIAL_ROUNDS, _TRIAL_FRACTION = 0.3, 80, 0.25


class Copies(NamedTuple):
    groups: Array | None = None
    oversampling: Array | None = None  # how often each row was repeated to enlarge its class


def find_copies(training: TrainingSet, backend: Backend) -> Copies:
    """Nothing is looked for where the user has given groups or times.

    Nor in a very large table, where a model has too few leaves to memorise.
    """
    if training.groups is not None or not _FEWEST_ROWS <= training.n_rows <= _MOST_ROWS:
        return Copies()
    targets, rows = _Targets.of(training, backend), backend.ranked_rows(training)
    originals = _originals(rows, targets)
    is_original = originals == np.arange(training.n_rows)
    groups = is_original.cumsum()[originals] - 1
    if not is_original.all():
        rows = rows.take(is_original)
    near_groups = _near_copies(rows, targets.take(is_original), backend)
    if near_groups is None and is_original.all():
        return Copies()
    oversampling = _oversampling(groups, is_original, targets)
    return Copies(
        backend.scatter(groups if near_groups is None else near_groups[groups]),
        None if oversampling is None else backend.scatter(oversampling),
    )


def with_copies_grouped(training: TrainingSet, backend: Backend) -> TrainingSet:
    groups = find_copies(training, backend).groups
    return training if groups is None else replace(training, groups=groups)


class _Targets(NamedTuple):
    values: np.ndarray  # class numbers, or the first target's rank from 0 to 1
    n_classes: int

    @classmethod
    def of(cls, training: TrainingSet, backend: Backend) -> "_Targets":
        y = backend.gather(training.target_columns[:, 0])
        if training.classes is not None:
            return cls(y, len(training.classes))
        _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
        return cls((counts.cumsum() - counts / 2)[places] / len(y), 0)

    @property
    def strata(self) -> np.ndarray:
        return self.values if self.n_classes else np.zeros(len(self.values), np.int32)

    def take(self, rows: np.ndarray) -> "_Targets":
        return _Targets(self.values[rows], self.n_classes)

    def disagreement(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        differences = self.values[rows] - self.values[others]
        return (differences != 0).astype(float) if self.n_classes else differences**2


def _originals(rows: RankedRows, targets: _Targets) -> np.ndarray:
    """For each row, the first that it is an exact copy of, which may be itself."""
    hashes = rows.hashes
    numbers, ordered = np.arange(len(hashes)), np.sort(hashes)
    if (ordered[1:] != ordered[:-1]).all():
        return numbers
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[places] != numbers)
    # Rows of common values recur by chance, and are separate observations. So do rows of one id.
    chances, best = np.full(len(copies), float(len(hashes))), np.ones(len(copies))
    for codes, spans, is_category in zip(rows.codes, rows.spans, rows.is_category, strict=True):
        masses = np.diff(spans)[codes[copies], 0]
        chances *= masses
        best = np.minimum(best, masses) if is_category else best
    copies = copies[chances / best < _MOST_BY_CHANCE]
    sizes, originals = np.bincount(targets.strata), firsts[places[copies]]
    fractions = np.bincount(targets.strata[copies], minlength=len(sizes)) / sizes
    if fractions.mean() < _LEAST_COPIED_FRACTION:
        return numbers
    strangers = np.random.default_rng(0).integers(len(hashes), size=len(copies))
    n_differing = np.count_nonzero(targets.values[copies] != targets.values[originals])
    n_by_chance = np.count_nonzero(targets.values[copies] != targets.values[strangers])
    if n_differing <= 0.1 * n_by_chance:  # else the target is measured anew each time
        numbers[copies] = originals
    return numbers


def _oversampling(
    groups: np.ndarray, is_original: np.ndarray, targets: _Targets
) -> np.ndarray | None:
    """Oversampling copies many rows of small classes, up to the size of the largest."""
    if not targets.n_classes:
        return None
    repeats, labels = np.bincount(groups)[groups], targets.values
    sizes, n_distinct, n_repeated = (
        np.bincount(labels[chosen], minlength=targets.n_classes)
        for chosen in (slice(None), is_original, is_original & (repeats > 1))
    )
    largest = n_distinct.argmax()
    is_enlarged = (n_repeated > 0.2 * n_distinct) & (sizes <= 1.1 * sizes[largest])
    are_others_plain = (n_repeated <= 0.05 * n_distinct)[~is_enlarged].all()
    if is_enlarged[largest] or not (is_enlarged.any() and are_others_plain):
        return None
    return np.where(is_enlarged[labels], repeats, 1)


def _near_copies(rows: RankedRows, targets: _Targets, backend: Backend) -> np.ndarray | None:
    """Groups, if the nearest rows share their targets in a way that new rows may not."""
    n_rows = len(targets.values)
    if n_rows < _FEWEST_ROWS:
        return None
    anchors = _anchors(targets.strata, min(max(2**26 // n_rows, 128), 512))
    neighbours, masses = rows.nearest_to(anchors, min(_N_NEIGHBOURS, n_rows // 4))
    disagreement = targets.disagreement(anchors[:, None], neighbours)
    n_twins = _count_twins(disagreement)
    if not n_twins or n_rows * np.median(masses[:, 0]) > _MOST_BY_CHANCE:
        return None
    stable = _stable_columns(rows, anchors, neighbours[:, 0])
    largest = min(8 * (n_twins + 1), n_rows // 10)
    groups = rows.clusters(stable, min(n_twins, _MOST_LINKS), largest)
    # In few dimensions every row has close neighbours, and so will new rows.
    can_try = len(stable) >= _FEWEST_SHARED_COLUMNS and groups.max() >= _FEWEST_ROWS
    can_try &= n_twins <= _MOST_TWINS_TO_TRY
    is_proven = _stand_apart(masses) > 0.5 or (can_try and _do_harm(rows, targets, groups, backend))
    return groups if is_proven else None


def _anchors(strata: np.ndarray, count: int) -> np.ndarray:
    """About equally many of each class, since a rare class shows the most."""
    chances = 1 / np.bincount(strata)[strata]
    lots = np.random.default_rng(0).exponential(size=len(strata)) / chances
    return np.sort(lots.argpartition(min(count, len(lots) - 1))[:count])


def _count_twins(disagreement: np.ndarray) -> int:
    """How many of a row's nearest neighbours agree with it far better than the next ones do."""
    n_twins, widest_gap = 0, 0.0
    for count in (1, 2, 4, 8, 16):
        if 4 * count >= disagreement.shape[1]:
            break
        far = disagreement[:, 4 * count : 8 * count].mean(axis=1)
        gaps = far - disagreement[:, :count].mean(axis=1)
        least_gap = max(_LEAST_GAP * far.mean(), _LEAST_Z_SCORE * gaps.std() / len(gaps) ** 0.5)
        if gaps.mean() > max(least_gap, widest_gap):
            widest_gap, by_rank = gaps.mean(), disagreement[:, : 4 * count].mean(axis=0)
            n_twins = int(np.count_nonzero(by_rank < far.mean() - widest_gap / 4))
    return n_twins


def _stable_columns(rows: RankedRows, anchors: np.ndarray, twins: np.ndarray) -> np.ndarray:
    first = np.take_along_axis(rows.spans[..., 0], rows.codes[:, anchors], 1)
    second = np.take_along_axis(rows.spans[..., 0], rows.codes[:, twins], 1)
    distances = np.where(rows.is_category[:, None], first != second, np.abs(first - second))
    typical = np.median(distances, axis=1)
    return np.flatnonzero(typical <= max(_UNSTABLE_RANKS, np.median(typical)))


def _stand_apart(masses: np.ndarray) -> float:
    """The fraction of rows whose twins lead the other rows by more than those are spread out."""
    logs = np.log(masses)
    half = logs.shape[1] // 2
    leads, spreads = np.diff(logs)[:, :half], logs[:, -1:] - logs[:, 1 : half + 1]
    return float((leads > spreads).any(axis=1).mean())


def _do_harm(rows: RankedRows, targets: _Targets, groups: np.ndarray, backend: Backend) -> bool:
    """Whether new groups are predicted much worse if random validation rows choose the rounds.

    Dense tables of a sharp pattern have agreeing neighbours too, but long fits do them no harm.
    """
    schema, table = Schema(len(rows.codes)), DenseTable(rows.codes, len(groups))
    classes = np.arange(targets.n_classes) if targets.n_classes else None
    training = TrainingSet(schema, table, targets.values, None, classes)
    backend = backend.for_rows(training)
    tree = replace(_TRIAL_TREE, max_leaf_nodes=min(max(len(groups) // 150, 32), 1024))

    def validation_losses(training: TrainingSet) -> np.ndarray:
        held_out = Splitter.of(training, backend).hold_out(_TRIAL_FRACTION, 0)
        data = backend.dataset(training, None, held_out, max_bins=127)
        loss = LossChoice("log_loss" if targets.n_classes else "squared_error").make(data)
        booster = gradient_booster(data, loss, GradientSettings(tree, _TRIAL_RATE), True)
        model = fit_model(booster, Model(schema, classes, 0), Schedule(_TRIAL_ROUNDS, None))
        return model.history.get("validation_loss", np.ones(_TRIAL_ROUNDS))

    # A margin, and more for chance. Overfitting raises squared error far less than log loss.
    tolerance = 0.12 + 3 / (_TRIAL_FRACTION * len(groups)) ** 0.5
    tolerance /= 1 if targets.n_classes else 4
    losses = validation_losses(replace(training, groups=groups))
    is_harmful = losses > (1 + tolerance) * np.minimum.accumulate(losses)
    return bool(is_harmful.any() and is_harmful[validation_losses(training).argmin()])
