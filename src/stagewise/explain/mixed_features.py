"""Dividing the contribution of a derived feature that mixes several columns among them.

Such a feature is, at least roughly, a sum of terms, one for each column. A column gets its term
times the slope of the contribution against the feature, as in expected gradients. The remainder is
divided by the fixed fractions of `Derived.sources`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from stagewise.explain.columns import column_values
from stagewise.model.combinations import Combinations
from stagewise.model.derived import SPREAD, Derived
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.compiling import kernel

_N_KNOTS, _ROWS_PER_KNOT = 16, 16


@dataclass(frozen=True)
class MixedFeature:
    feature: int
    fractions: dict[int, float]
    terms: dict[int, Callable[[np.ndarray], np.ndarray]]  # from each column's values
    bandwidth: float  # half the feature's spread; slopes over shorter spans are mostly noise

    def transfers(
        self, features: Table, shap_values: np.ndarray, knots: np.ndarray
    ) -> dict[int, np.ndarray]:
        """What each column gets beyond its fixed fraction of the feature's `shap_values`."""
        values, slopes = (
            column_values(features, self.feature).astype(np.float64),
            shap_values.copy(),
        )
        _to_slopes(slopes, values, knots, self.bandwidth**2)
        terms = {at: term(column_values(features, at)) for at, term in self.terms.items()}
        total = sum(terms.values())
        return {at: slopes * (terms[at] - self.fractions[at] * total)[:, None] for at in terms}

    def knots(self, probes: Table, shap_values: np.ndarray) -> np.ndarray:
        """Along the feature's range: its mean value, then its mean contribution to each score."""
        points = np.column_stack([column_values(probes, self.feature), shap_values])
        return points[points[:, 0].argsort()].reshape(_N_KNOTS, _ROWS_PER_KNOT, -1).mean(axis=1)


@kernel
def _to_slopes(amounts: np.ndarray, values: np.ndarray, knots: np.ndarray, damping: float) -> None:
    """Replace each contribution by the weighted least-squares slope from it to the knots."""
    for row in range(len(values)):
        for score in range(amounts.shape[1]):
            rise = run = 0.0
            for knot in range(len(knots)):
                distance = values[row] - knots[knot, 0]
                weight = distance / (distance * distance + damping)
                rise += weight * (amounts[row, score] - knots[knot, 1 + score])
                run += weight * distance
            amounts[row, score] = rise / run if run > 0 else 0.0  # a ratio may be missing


def mixed_features(model: Model) -> list[MixedFeature]:
    """The derived features with several source columns that some tree splits on."""
    derived, n_columns = model.derived, model.schema.n_features
    used, mixed = set(np.unique(model.forest.nodes["feature"]).tolist()), []
    for feature, fractions in enumerate(derived.sources(), n_columns):
        if len(fractions) > 1 and feature in used:
            number, count = feature - n_columns - len(derived.calendar), len(derived.directions)
            if number < count:
                terms, spread = _projection_terms(derived, number)
            elif number - count < len(derived.combinations):
                terms, spread = _combination_terms(derived.combinations, number - count)
            else:
                terms, spread = _pair_terms(derived, number - count - len(derived.combinations))
            terms = {at: terms[at] for at in fractions}
            mixed.append(MixedFeature(feature, fractions, terms, spread / 2))
    return mixed


def probe_rows(model: Model, mixed: list[MixedFeature]) -> Table:
    """Rows drawn from the thresholds, which stand in for the training rows."""
    rng, n_rows = np.random.default_rng(0), _N_KNOTS * _ROWS_PER_KNOT
    counts, nodes = model.category_counts, model.forest.nodes
    splits = nodes[(nodes["feature"] != LEAF) & np.isfinite(nodes["threshold"])]
    columns = [np.zeros(n_rows)] * len(counts)
    for at in np.unique(splits["feature"]).tolist():
        values = counts[at] or np.unique(splits["threshold"][splits["feature"] == at])
        columns[at] = rng.choice(values, n_rows)
    for each in mixed:
        columns[each.feature] = rng.normal(columns[each.feature], each.bandwidth)
    return DenseTable(columns, n_rows)


def _linear_term(standard: np.ndarray, weight: float, values: np.ndarray) -> np.ndarray:
    low, high, centre, spread = standard
    standardised = (np.minimum(np.maximum(values, low), high) - centre) / spread
    return weight * np.where(values == values, standardised, 0.0)


def _projection_terms(derived: Derived, number: int) -> tuple[dict[int, Callable], float]:
    weights = derived.directions[number]
    parts = zip(derived.projected.tolist(), derived.standards, weights, strict=True)
    return {at: partial(_linear_term, *part) for at, *part in parts}, float(np.linalg.norm(weights))


def _combination_terms(
    combinations: Combinations, number: int
) -> tuple[dict[int, Callable], float]:
    """The terms of the feature's regression on its operands."""

    def second_term(values: np.ndarray) -> np.ndarray:
        if len(means):
            values = means[np.where(values < len(means) - 1, values.astype(np.int64) + 1, 0)]
        return _linear_term(standards[1], weights[1], values)

    _, first, second = combinations.operands[number].tolist()
    means, standards = combinations.means_by_feature()[number], combinations.standards[number]
    spread = float(standards[-1, SPREAD])
    weights = combinations.slopes[number] * spread
    return {first: partial(_linear_term, standards[0], weights[0]), second: second_term}, spread


def _pair_terms(derived: Derived, number: int) -> tuple[dict[int, Callable], float]:
    """A category's term is the mean statistic of the pairs that it is in, less that of all."""

    def term(key_codes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        means = np.append(np.bincount(key_codes, statistics) / np.bincount(key_codes).clip(1), 0.0)
        return lambda codes: means.take(codes.astype(np.int64) + 1, mode="clip")

    group, output = divmod(number, derived.values.shape[1])
    stop = derived.key_counts[: group + 1].sum()
    span = slice(stop - derived.key_counts[group], stop)
    statistics = derived.values[span, output] - derived.values[span, output].mean(dtype=np.float64)
    halves = zip(derived.grouped[group].tolist(), divmod(derived.keys[span], 2**32), strict=True)
    return {at: term(codes) for at, codes in halves}, float(statistics.std()) or 1.0
