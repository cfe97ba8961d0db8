"""Nearest neighbours by mass-based dissimilarity (Aryal, Ting, Washio and Haffari 2017).

In each column, two rows are as far apart as the fraction of all rows that lie between them, their
own values included. The dissimilarity is the product of those fractions: the chance that a row with
independent columns would be as close. It needs no scaling, and a rare match counts for much.
"""

import numpy as np

from stagewise.runtime.compiling import inlined, kernel, subroutine
from stagewise.runtime.scalars import float32
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel

SCALE = 1e37  # products start here, to use float32's whole range
_BLOCK = 256
_N_PASSES, _KEY_BITS = 8, 40

Ranks = tuple[np.ndarray, np.ndarray, np.ndarray]  # `codes`, `spans`, `is_category` of RankedRows


class _Search(Struct):
    codes: np.ndarray
    spans: np.ndarray
    is_category: np.ndarray
    ignores_best_category: bool = False
    scratch: np.ndarray  # for each thread: a block's spans by column, then two rows of products
    neighbours: np.ndarray  # a list for each row that is searched from, nearest first
    masses: np.ndarray  # their dissimilarities


def nearest_to(
    ranks: Ranks, anchors: np.ndarray, count: int, pool: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's nearest other rows, and their dissimilarities times SCALE.

    A pair's best match of categories is ignored: sharing one id does not make two rows alike.
    """
    search, n_tasks = _new_search(ranks, len(anchors), count, pool), min(pool.size, len(anchors))
    search.ignores_best_category = True
    _search_all(pool, n_tasks, search, np.arange(search.codes.shape[1]), anchors, n_tasks)
    return search.neighbours, search.masses


def likely_nearest(ranks: Ranks, count: int, pool: ThreadPool) -> tuple[np.ndarray, np.ndarray]:
    """The same for every row, approximately: only rows in the same random tree's leaf are met."""
    codes, random = ranks[0], np.random.default_rng(0)
    n_columns, n_rows = codes.shape
    search = _new_search(ranks, n_rows, count, pool)
    for _ in range(_N_PASSES if n_rows > _BLOCK else 1):
        keys = np.zeros(n_rows, np.int64)
        for column in random.integers(n_columns, size=_KEY_BITS):
            keys <<= 1
            keys |= codes[column] > codes[column, random.integers(n_rows)]
        _search_block(pool, -(-n_rows // _BLOCK), search, keys.argsort(kind="stable"))
    return search.neighbours, search.masses


def _new_search(ranks: Ranks, n_lists: int, count: int, pool: ThreadPool) -> _Search:
    codes, spans, is_category = map(np.ascontiguousarray, ranks)
    scratch = aligned_empty((pool.size, len(codes) + 1, 2, _BLOCK), np.float32)
    scratch[:] = 1
    return _Search(
        codes=codes,
        spans=spans,
        is_category=is_category,
        scratch=scratch,
        neighbours=np.full((n_lists, count), -1, np.int32),
        masses=np.full((n_lists, count), np.inf, np.float32),
    )


@parallel
def _search_all(
    task: int, thread: int, search: _Search, rows: np.ndarray, anchors: np.ndarray, n_parts: int
) -> None:
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        _load(search, thread, block)
        for at in range(task * len(anchors) // n_parts, (task + 1) * len(anchors) // n_parts):
            _compare(search, thread, block, anchors[at], at)


@parallel
def _search_block(number: int, thread: int, search: _Search, order: np.ndarray) -> None:
    block = order[number * _BLOCK : number * _BLOCK + _BLOCK]
    _load(search, thread, block)
    for row in block:
        _compare(search, thread, block, row, row)


@subroutine
def _load(search: _Search, thread: int, block: np.ndarray) -> None:
    codes, spans, scratch = search.codes, search.spans, search.scratch
    for column in range(len(codes)):
        for at in range(len(block)):
            code = codes[column, block[at]]
            scratch[thread, column, 0, at] = spans[column, code, 0]
            scratch[thread, column, 1, at] = spans[column, code, 1]


@subroutine
def _compare(search: _Search, thread: int, block: np.ndarray, row: int, own_list: int) -> None:
    """Update one row's sorted list of neighbours from a loaded block."""
    codes, spans, scratch = search.codes, search.spans, search.scratch
    products, best, one = scratch[thread, len(codes), 0], scratch[thread, len(codes), 1], float32(1)
    for at in range(_BLOCK):
        products[at], best[at] = SCALE, one
    for column in range(len(codes)):
        low, high = spans[column, codes[column, row], 0], spans[column, codes[column, row], 1]
        lows, highs = scratch[thread, column, 0], scratch[thread, column, 1]
        if search.is_category[column]:
            for at in range(_BLOCK):
                mass = high - low if (lows[at] == low) & (highs[at] == high) else one
                products[at] *= mass if mass > best[at] else best[at]
                best[at] = mass if mass < best[at] else best[at]
        else:
            for at in range(_BLOCK):
                top = high if high > highs[at] else highs[at]
                products[at] *= top - (low if low < lows[at] else lows[at])
    neighbours, masses = search.neighbours[own_list], search.masses[own_list]
    ignores_best_category = search.ignores_best_category
    for at in range(len(block)):
        product = products[at] if ignores_best_category else products[at] * best[at]
        if product < masses[len(masses) - 1] and block[at] != row:
            _insert(neighbours, masses, block[at], product)


@inlined
def _insert(neighbours: np.ndarray, masses: np.ndarray, row: int, mass: float) -> None:
    place = len(masses) - 1
    while place and masses[place - 1] > mass:
        place -= 1
    for tied in range(place - 1, -1, -1):  # an earlier pass may have found it
        if masses[tied] < mass:
            break
        if neighbours[tied] == row:
            return
    for later in range(len(masses) - 1, place, -1):
        neighbours[later], masses[later] = neighbours[later - 1], masses[later - 1]
    neighbours[place], masses[place] = row, mass


def clusters(neighbours: np.ndarray, masses: np.ndarray, largest: int) -> np.ndarray:
    """Join neighbours, the closest first, into clusters of limited size. Label each by a row."""
    parents, links = np.arange(len(neighbours)), masses.ravel().argsort(kind="stable")
    _join(neighbours, links, largest, parents, np.ones(len(parents), np.int64))
    return parents


@kernel
def _join(
    neighbours: np.ndarray, links: np.ndarray, largest: int, parents: np.ndarray, sizes: np.ndarray
) -> None:
    for link in links:
        row, rank = divmod(link, neighbours.shape[1])
        first, second = _root(parents, row), _root(parents, max(neighbours[row, rank], 0))
        is_link = neighbours[row, rank] >= 0 and first != second
        if is_link and sizes[first] + sizes[second] <= largest:
            parents[second], sizes[first] = first, sizes[first] + sizes[second]
    for row in range(len(parents)):
        parents[row] = _root(parents, row)


@inlined
def _root(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        row = parents[row]
    return row
