"""Accuracy and R² from the sums of each partition."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from stagewise.dask.alignment import hash_index, refuse_reordered, refuse_separate_shuffles
from stagewise.dask.partitions import partitions_of, spans_of
from stagewise.dask.targets import as_collection, checked_partition
from stagewise.data import targets
from stagewise.data.cells import NUMBER_TYPES
from stagewise.data.lazy import is_dask


def accuracy(y: Any, predicted: Any, sample_weight: Any) -> float:
    weights, hits = _sums(targets.accuracy, y, predicted, sample_weight, has_labels=True)
    return float(np.average(hits, weights=weights))


def r2(y: Any, predicted: Any, sample_weight: Any, takes_middle: bool) -> float:
    """The mean over the targets. A constant one scores 1 if it is predicted exactly, or else 0."""
    summarise = _median_squares if takes_middle else _squares
    weights, squares = _sums(summarise, y, predicted, sample_weight, has_labels=False)
    means, variances, errors = squares.swapaxes(0, 1)
    means = means - means[0]
    variances += np.square(means - np.average(means, 0, weights))
    variance, error = (np.average(part, 0, weights) for part in (variances, errors))
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))


def _squares(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean of each target, its variance, and its mean squared error."""
    y, predicted = y.reshape(len(y), -1), predicted.reshape(len(y), -1)
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} columns, but the model has {predicted.shape[1]}.")
    mean = y[0] + np.average(y - y[0], 0, weights)  # exact if y is constant
    squares = (np.average(np.square(y - centre), 0, weights) for centre in (mean, predicted))
    return np.array([mean, *squares])


def _median_squares(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _squares(y, np.median(predicted, axis=1), weights)


def _sums(
    summarise: Callable[..., Any], y: Any, predicted: Any, sample_weight: Any, has_labels: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and the summary of each partition that has any weight."""
    given = {"y": y, "sample_weight": sample_weight}
    if sample_weight is None or type(sample_weight) in NUMBER_TYPES:
        targets.read_weights(given.pop("sample_weight"), 1, "sample_weight")
    collections = {name: as_collection(values, name, has_labels) for name, values in given.items()}
    found = partitions_of(collections | {"X": predicted})
    refuse_separate_shuffles(found)
    index_hashes = {name: list(map(dask.delayed(hash_index), own)) for name, own in found.items()}
    index_hashes |= {name: [hash_index(own)] for name, own in given.items() if not is_dask(own)}
    check = dask.delayed(checked_partition)
    parts = {"X": list(map(dask.delayed(np.asarray), found.pop("X")))} | {
        name: [check(part, number, name, has_labels) for number, part in enumerate(own)]
        for name, own in found.items()
    }
    # These few columns are kept until their lengths have shown which rows belong together.
    parts, index_hashes = dask.persist(parts, index_hashes)
    sizes = {name: list(map(dask.delayed(len), own)) for name, own in parts.items()}
    sizes, index_hashes = dask.compute(sizes, index_hashes)
    refuse_reordered(index_hashes)
    matching = {name: spans_of(sizes[name], name, sizes["X"], "X") for name in given}
    tasks = []
    for at in np.flatnonzero(sizes["X"]).tolist():
        slices = [[parts[name][part][rows] for part, rows in matching[name][at]] for name in given]
        tasks.append(dask.delayed(_summary)(summarise, parts["X"][at], *slices))
    if not (summaries := list(filter(None, dask.compute(*tasks)))):
        raise ValueError("There is nothing to score: X has no rows, or their weights are all zero.")
    weights, statistics = map(np.array, zip(*summaries, strict=True))
    return weights, statistics


def _summary(
    summarise: Callable[..., Any], predicted: np.ndarray, y: list[Any], weights: Any = None
) -> tuple[float, Any] | None:
    weights = np.ones(len(predicted)) if weights is None else np.concatenate(weights)
    if not weights.any():
        return None
    return weights.sum(), summarise(np.concatenate(y), predicted, weights)
