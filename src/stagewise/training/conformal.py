"""Conformal intervals (Lei et al. 2018), in units of each row's expected noise.

A model of several quantiles knows that noise: it is the gap between the outer two. For any other
model, a few small trees learn it. A row's residual is always divided by the noise that trees which
never saw it predict, so that it is exchangeable with those of new rows.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.leaf_steps import GradientSettings
from stagewise.algorithms.losses import LossChoice
from stagewise.backends.protocol import Backend
from stagewise.data.training import TrainingSet
from stagewise.features.constraints import column_positions
from stagewise.inference.intervals import centres_and_gaps
from stagewise.inference.predictor import Predictor
from stagewise.model.calibration import Calibration
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, Forest
from stagewise.model.link import Link
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, SparseTable, Table, take_rows
from stagewise.model.trees import assemble
from stagewise.training.fold_ensemble import FoldEnsemble
from stagewise.training.held_out import WithHeldOutScores
from stagewise.training.rounds import Schedule, fit_model
from stagewise.training.splits import Splitter
from stagewise.tree.growing import TreeSettings

_FEWEST_ROWS_TO_LEARN_NOISE = 100
_LEAST_NOISE = 0.05  # as a fraction of the mean, since residuals are divided by it
_MOST_FEATURES, _MOST_CATEGORIES = 64, 64
_N_FOLDS, _MAX_BINS = 3, 32
_TREES = TreeSettings(max_leaf_nodes=8, min_samples_leaf=20, max_features=0.5)
_SETTINGS = GradientSettings(_TREES, 0.3, method="gradient", n_models=_N_FOLDS)
_SCHEDULE = Schedule(n_rounds=40, patience=4, tolerance=1e-3)
_MOST_MISSES, _MISS_BITS = 1999, 10


def calibrate(
    model: Model, table: Table, predicted: np.ndarray, y: np.ndarray, backend: Backend
) -> Calibration:
    """Half of the rows teach the noise, and the other half give the misses.

    `predicted` and `y` have a row for each row of `table`.
    """
    centres, gaps = centres_and_gaps(model, predicted)
    residuals, numbers = y - centres, np.arange(len(y))
    noise = NoiseRows.of(model, table, model.derived.n_features, numbers, centres, backend)
    is_held_out = np.ones(len(y), bool)
    if noise.can_learn(len(y) // 2):
        labels = np.zeros(len(y), np.int32)
        is_held_out = Splitter(backend, len(y), labels, 1).hold_out(0.5, model.seed)
        half = np.flatnonzero(~is_held_out)
        spread, _ = replace(noise, table=take_rows(noise.table, half)).learn(residuals[half])
    else:
        spread, _ = _constant_noise(residuals)
    misses = residuals / (gaps + noise.predict(spread))
    is_not_negative = y.min(axis=0) >= 0
    if model.calibration:  # which knows of the training targets
        is_not_negative &= model.calibration.is_not_negative
    return Calibration(noise.for_model(spread), np.sort(misses[is_held_out], 0), is_not_negative)


@dataclass(frozen=True)
class NoiseRows:
    """Some rows' predictions and most important features, in memory on every worker."""

    model: Model
    schema: Schema
    table: Table
    features: np.ndarray  # the number of each column among those that `Calibration.spread` sees
    backend: Backend

    @classmethod
    def of(
        cls,
        model: Model,
        table: Any,
        n_derived: int,
        rows: np.ndarray,
        centres: np.ndarray,
        backend: Backend,
    ) -> Self:
        """`table` has the user's columns and the first derived features. `rows` are in it."""
        own, features = model.schema, _features_for_noise(model, n_derived)
        if isinstance(table, SparseTable):  # an imported model may take absent cells for missing
            cells = list(replace(table, matrix=table.matrix[:, features][rows]).dense().T)
        else:
            cells = backend.sample_columns(table, features, rows)
        columns = [*cells, *centres.T]
        described = {n: own.described[at] for n, at in enumerate(features) if at in own.described}
        features += range(len(model.category_counts), len(model.category_counts) + model.n_targets)
        schema, table = Schema(len(columns), None, described), DenseTable(columns, len(rows))
        backend = backend.for_rows(TrainingSet(schema, table, centres, None, None))
        return cls(model, schema, table, np.array(features), backend)

    def can_learn(self, n_rows: int) -> bool:
        return self.model.link is not Link.SORTED and n_rows >= _FEWEST_ROWS_TO_LEARN_NOISE

    def learn(
        self,
        residuals: np.ndarray,
        groups: np.ndarray | None = None,
        are_times: bool = False,
        deadline: float = math.inf,
    ) -> tuple[Forest, np.ndarray]:
        """Trees for the logarithm of the noise, and each row's noise by those that left it out."""
        constant, floors = _constant_noise(residuals)
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]
        # In units of the floor, since the gamma loss is not for targets of any size.
        sizes = np.abs(residuals) / floors + 1
        rows = TrainingSet(self.schema, self.table, sizes, None, None, groups=groups)
        rows = replace(rows, groups_are_times=are_times, given=rows.shard)
        backend = self.backend.for_rows(rows)
        splitter = Splitter.of(rows, backend)
        has_time = time.monotonic() < deadline
        if not (has_time and self.can_learn(len(sizes)) and splitter.n_separable >= _N_FOLDS):
            return constant, floors
        numbers = splitter.folds(_N_FOLDS, self.model.seed)
        folds = [numbers == fold for fold in range(_N_FOLDS)]
        datasets = [backend.dataset(rows, None, fold, max_bins=_MAX_BINS) for fold in folds]
        boosters = [GradientBoosting(d, LossChoice("gamma").make(d), _SETTINGS) for d in datasets]
        algorithm = WithHeldOutScores(FoldEnsemble(boosters), boosters, rows, folds)
        blank = Model(self.schema, None, self.model.seed)
        fitted = fit_model(algorithm, blank, replace(_SCHEDULE, deadline=deadline))
        spread = replace(fitted.forest, baseline=fitted.forest.baseline + constant.baseline)
        assert fitted.held_out
        noise = self.predict(spread)  # stands for the few rows that are in no fold
        noise[fitted.held_out.rows] = np.exp(fitted.held_out.scores[0]) * floors
        return spread, noise

    def predict(self, spread: Forest) -> np.ndarray:
        predictor = Predictor(spread, self.schema.category_counts)
        return np.exp(self.backend.predict(predictor, self.table))

    def for_model(self, spread: Forest) -> Forest:
        """With the features numbered as the model numbers them."""
        nodes = spread.nodes.copy()
        is_split = nodes["feature"] != LEAF
        nodes["feature"][is_split] = self.features[nodes["feature"][is_split]]
        return replace(spread, nodes=nodes)


def summarised(misses: np.ndarray, weights: np.ndarray, factors: Any) -> np.ndarray:
    """Evenly spaced quantiles of each target's misses, spread out by its factor.

    They are rounded outwards, so that a model file gives no training row's residual away.
    """
    count = min(len(misses), _MOST_MISSES)
    levels = np.arange(1, count + 1) / (count + 1)
    found = np.column_stack([quantiles(column, levels, weights) for column in misses.T])
    middle = found[count // 2]
    fractions, exponents = np.frexp(middle + factors * (found - middle))
    rounded = np.sign(fractions) * np.ceil(np.abs(fractions) * 2**_MISS_BITS)
    return np.ldexp(rounded, exponents - _MISS_BITS)


def quantiles(values: np.ndarray, levels: Any, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _constant_noise(residuals: np.ndarray) -> tuple[Forest, np.ndarray]:
    sizes = _LEAST_NOISE * np.abs(residuals).mean(axis=0)
    floors = np.where(sizes > 0, sizes, 1.0)
    return assemble([], np.log(floors), 1), floors


def _features_for_noise(model: Model, n_derived: int) -> list[int]:
    """The most important, without those that were excluded or would let trees memorise rows."""
    schema, nodes, counts = model.schema, model.forest.nodes, model.category_counts
    is_allowed = counts[: schema.n_features + n_derived] <= _MOST_CATEGORIES
    is_allowed[[at for at, column in schema.described.items() if column.has_digests]] = False
    is_allowed[column_positions(model.chosen.get("excluded_features", ()), schema, "")] = False
    splits = nodes["feature"] != LEAF
    gains = np.bincount(nodes["feature"][splits], nodes["gain"][splits], len(counts))
    allowed = np.flatnonzero(is_allowed)
    return sorted(allowed[np.argsort(-gains[allowed], kind="stable")[:_MOST_FEATURES]].tolist())
