"""Leaving rows to chance. A draw goes by a row's number, not by who holds the row."""

import numpy as np

from stagewise.formulas.draws import mix, shuffled, uniform
from stagewise.runtime.compiling import kernel
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 16_384


def draw_bag(in_bag: np.ndarray, chance: float, key: int, pool: ThreadPool, shard: Shard) -> None:
    """Put each row in the bag with that probability."""
    for rows, first in shard.runs():
        flags = in_bag[rows]
        _draw_block(pool, -(-len(flags) // _BLOCK), flags, first, chance, key)


@parallel
def _draw_block(
    block: int, thread: int, in_bag: np.ndarray, first: int, chance: float, key: int
) -> None:
    flags = in_bag[block * _BLOCK : block * _BLOCK + _BLOCK]
    for row in range(len(flags)):
        flags[row] = uniform(key, first + block * _BLOCK + row) < chance


def shuffle_by_class(
    labels: np.ndarray, n_classes: int, key: int, shard: Shard
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a shuffle that is then sorted by class, and where each class starts."""
    runs = [rows for rows, _ in shard.runs()]
    counts = np.zeros((len(shard.sizes), n_classes), np.int64)
    for partition, rows in zip(shard.own, runs, strict=True):
        counts[partition] = np.bincount(labels[rows], minlength=n_classes)
    counts = shard.comm.sum(counts)
    earlier, starts = counts.cumsum(axis=0) - counts, np.append(0, counts.sum(axis=0).cumsum())
    places = np.empty(len(labels), np.int32)
    for partition, rows in zip(shard.own, runs, strict=True):
        _place_rows(labels[rows], earlier[partition], starts, key, places[rows])
    return places, starts


@kernel
def _place_rows(
    labels: np.ndarray, n_seen: np.ndarray, starts: np.ndarray, key: int, places: np.ndarray
) -> None:
    for row in range(len(labels)):
        label = labels[row]
        size = starts[label + 1] - starts[label]
        places[row] = starts[label] + shuffled(mix(key, label), n_seen[label], size)
        n_seen[label] += 1


def random_order(numbers: np.ndarray, key: int) -> np.ndarray:
    """Shuffled positions in `numbers`. Two numbers keep their order in any company."""
    return draw_lots(numbers, key).argsort()


def draw_lots(numbers: np.ndarray, key: int) -> np.ndarray:
    """A random integer for each number."""
    lots = np.empty(len(numbers), np.int64)
    _draw_lots(numbers, key, lots)
    return lots


@kernel
def _draw_lots(numbers: np.ndarray, key: int, lots: np.ndarray) -> None:
    for row in range(len(numbers)):
        lots[row] = mix(key, numbers[row])
