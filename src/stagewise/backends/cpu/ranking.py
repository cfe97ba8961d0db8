"""Ranking each query's rows by score: its NDCG, and LambdaMART's pseudo-residuals."""

import numpy as np

from stagewise.backends.cpu.pointwise import write_pair
from stagewise.formulas.elementary import exp, log
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool, parallel

PLACES_PAST_CUTOFF = 20  # a pair counts if its upper row is no further down than this
_QUERIES_IN_A_TASK = 16
_LANES = 16  # the loop over pairs is padded to a multiple of this, so that it is all vectors
_GAIN, _SCORE, _STRENGTH, _IS_ROW, _RESIDUAL, _HESSIAN = range(6)


class Queries(Struct):
    """The rows may lie in any order."""

    ranking: np.ndarray  # the rows, query by query, as they were last ranked
    starts: np.ndarray
    gains: np.ndarray  # of each row, as a fraction of its query's best DCG
    weights: np.ndarray
    discounts: np.ndarray  # float32, for each place
    query_weights: np.ndarray  # 0 for a query with no relevant row
    ndcgs: np.ndarray
    cutoff: int
    keys: np.ndarray  # thread, place
    scratch: np.ndarray  # thread, one of _GAIN to _HESSIAN, place


def new_queries(
    groups: np.ndarray, grades: np.ndarray, weights: np.ndarray, cutoff: int, pool: ThreadPool
) -> Queries:
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ideal, starts = np.lexsort((-grades, groups)), np.append(0, sizes.cumsum())
    places = np.arange(len(groups)) - starts[:-1].repeat(sizes)
    gains, room = np.exp2(grades) - 1, int(sizes.max(initial=0)) + 2 * _LANES
    terms = gains[ideal] / np.log2(places + 2) * (places < cutoff)
    best = np.bincount(groups[ideal], terms, len(sizes))
    return Queries(
        ranking=ideal,
        starts=starts,
        gains=gains / np.where(best > 0, best, 1.0)[groups],
        weights=weights,
        discounts=(1 / np.log2(np.arange(room) + 2)).astype(np.float32),
        query_weights=np.bincount(groups, weights, len(sizes)) / sizes * (best > 0),
        ndcgs=np.zeros(len(sizes)),
        cutoff=min(cutoff, room),
        keys=np.empty((pool.size, room)),
        scratch=np.zeros((pool.size, 6, room), np.float32),
    )


def mean_ndcg(
    queries: Queries,
    pool: ThreadPool,
    scores: np.ndarray,
    use_hessian: bool = False,
    statistics: np.ndarray | None = None,
) -> float:
    """The grower's statistics are written too, if they are given."""
    statistics = np.empty(0, np.float32) if statistics is None else statistics.ravel()
    n_tasks = -(-len(queries.ndcgs) // _QUERIES_IN_A_TASK)
    _sweep(pool, n_tasks, queries, scores, use_hessian, statistics)
    weights = queries.query_weights
    return float(np.average(queries.ndcgs, weights=weights)) if weights.any() else 1.0


@parallel
def _sweep(
    task: int,
    thread: int,
    queries: Queries,
    scores: np.ndarray,
    use_hessian: bool,
    statistics: np.ndarray,
) -> None:
    first, keys, scratch = task * _QUERIES_IN_A_TASK, queries.keys[thread], queries.scratch[thread]
    for query in range(first, min(first + _QUERIES_IN_A_TASK, len(queries.ndcgs))):
        rows = queries.ranking[queries.starts[query] : queries.starts[query + 1]]
        _rank(rows, keys, scores, queries.gains)
        ndcg = 0.0
        for place in range(min(len(rows), queries.cutoff)):
            ndcg += queries.gains[rows[place]] * queries.discounts[place]
        queries.ndcgs[query] = ndcg
        if not len(statistics):
            continue
        _lay_out(rows, keys, queries.gains, scratch)
        is_relevant = queries.query_weights[query] > 0
        n_upper = min(len(rows), queries.cutoff + PLACES_PAST_CUTOFF) if is_relevant else 0
        # Nearly tied pairs get larger lambdas, since they are the easiest to put right.
        softening = np.float32(0.01 if keys[0] > keys[len(rows) - 1] else 1.0)
        lambda_sum = 1e-9
        for upper in range(n_upper):
            lambda_sum += 2 * _add_lambdas(upper, len(rows), scratch, queries.discounts, softening)
        # As in LightGBM's `lambdarank_norm`, which keeps long queries from dominating.
        norm = log(1 + lambda_sum) / (lambda_sum * log(2.0))
        for place in range(len(rows)):
            hessian = norm * scratch[_HESSIAN, place] if use_hessian else 1.0
            residual, row = norm * scratch[_RESIDUAL, place], rows[place]
            write_pair(statistics, row, queries.weights[row], residual, hessian)


@subroutine
def _rank(rows: np.ndarray, keys: np.ndarray, scores: np.ndarray, gains: np.ndarray) -> None:
    """Shell's sort, since last round's ranking is nearly right. Of tied rows the worse leads."""
    for place in range(len(rows)):
        keys[place] = scores[rows[place]]
    gap = 1
    while gap * 128 < len(rows):
        gap = 3 * gap + 1
    while gap:
        step = np.uint64(gap)
        for start in range(step, np.uint64(len(rows))):
            row, key, place = rows[start], keys[start], start
            while place >= step and keys[place - step] <= key:
                other = rows[place - step]
                if keys[place - step] == key and _leads_tie(other, row, gains):
                    break
                rows[place], keys[place] = other, keys[place - step]
                place -= step  # type: ignore[assignment]
            rows[place], keys[place] = row, key
        gap //= 3


@inlined
def _leads_tie(row: int, other: int, gains: np.ndarray) -> bool:
    return gains[row] < gains[other] or (gains[row] == gains[other] and row < other)


@inlined
def _lay_out(rows: np.ndarray, keys: np.ndarray, gains: np.ndarray, scratch: np.ndarray) -> None:
    for place in range(len(rows) + _LANES):
        scratch[_IS_ROW, place], scratch[_STRENGTH, place] = place < len(rows), 1.0
        scratch[_RESIDUAL, place] = scratch[_HESSIAN, place] = 0.0
    for place in range(len(rows)):
        score = keys[place] - keys[0]
        scratch[_GAIN, place], scratch[_SCORE, place] = gains[rows[place]], score
        scratch[_STRENGTH, place] = exp(max(score, -60.0))


@inlined
def _add_lambdas(
    upper: int, n_rows: int, scratch: np.ndarray, discounts: np.ndarray, softening: np.float32
) -> float:
    """Add the lambdas of the pairs of one row with each row below it. Return their total size."""
    gain, score, strength = scratch[_GAIN, upper], scratch[_SCORE, upper], scratch[_STRENGTH, upper]
    first, discount = upper + 1, discounts[upper]
    residuals = hessians = sizes = 0.0
    n_padded = (n_rows - first + _LANES - 1) // _LANES * _LANES
    gains, scores = scratch[_GAIN][first:], scratch[_SCORE][first:]
    strengths = scratch[_STRENGTH][first:]
    is_row, lower_discounts = scratch[_IS_ROW][first:], discounts[first:]
    lower_residuals, lower_hessians = scratch[_RESIDUAL][first:], scratch[_HESSIAN][first:]
    for lower in range(n_padded):
        swap = (gain - gains[lower]) * (discount - lower_discounts[lower]) * is_row[lower]
        swap /= softening + abs(score - scores[lower])
        upset = strengths[lower] / (strength + strengths[lower])  # the chance that the lower wins
        holds = np.float32(1) - upset
        residual, hessian = swap * (upset if swap > 0 else holds), abs(swap) * upset * holds
        lower_residuals[lower] -= residual
        lower_hessians[lower] += hessian
        residuals = add_in_any_order(residuals, residual)
        hessians = add_in_any_order(hessians, hessian)
        sizes = add_in_any_order(sizes, abs(residual))
    scratch[_RESIDUAL, upper] += residuals
    scratch[_HESSIAN, upper] += hessians
    return sizes
