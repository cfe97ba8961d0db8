"""Scores, probabilities and leaves of a forest whose trees add up."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import empty

from stagewise.inference.trees.blocks import BLOCK_ROWS, count_blocks
from stagewise.inference.trees.few_rows import bind_row_kernel
from stagewise.inference.trees.leaf_finder import LeafFinder
from stagewise.inference.trees.leaf_sums import LeafAdder
from stagewise.inference.trees.links import IDENTITY, LINKS, LOGISTIC, link_blocks
from stagewise.model.forest import Forest
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.forking import cached_property
from stagewise.runtime.threads import ThreadPool, parallel, thread_pool

FEW_ROWS = 64  # up to here, traversal is quicker than bit masks
_ROW_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_STAGED_ROUNDS = 128  # whose leaves are held at once


class Predictor:
    """Cheap to make, and safe to share between threads."""

    def __init__(
        self,
        forest: Forest,
        category_counts: np.ndarray,
        link: str = "identity",
        link_scale: float = 1.0,
    ) -> None:
        if link not in LINKS:
            raise ValueError(f"link must be one of {LINKS}, not {link!r}.")
        self._n_outputs = len(forest.baseline)
        if link == "logistic" and self._n_outputs != 1:
            raise ValueError(f"The logistic link takes one score, not {self._n_outputs}.")
        self._arguments = forest, category_counts, link, link_scale
        self._forest, self._finder = forest, LeafFinder(forest, category_counts)
        self._link, self._link_scale = LINKS.index(link), float(link_scale)
        self._n_responses = 2 if self._link == LOGISTIC else self._n_outputs
        self._responds_flat = self._link == IDENTITY and self._n_outputs == 1
        self._row_kernels: dict[np.dtype, Callable[..., None]] = {}
        self._row_score_kernels = self._row_kernels if self._link == IDENTITY else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def scores(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """Rows by outputs: the baseline plus each tree in turn."""
        scores = empty((table.n_rows, self._n_outputs))
        if (matrix := _few_rows(table)) is not None:
            kernel = self._row_kernel(self._row_score_kernels, IDENTITY, matrix.dtype)
            kernel(matrix, scores.ravel())
            return scores
        return self._add_trees(table, pool, None, scores)

    def continued(self, scores: np.ndarray, table: Table, pool: ThreadPool) -> np.ndarray:
        """`scores`, with these in place of the baseline."""
        scores = np.array(scores, order="C")
        return self._add_trees(table, pool, scores, scores)

    def responses(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """The scores through the link."""
        if (matrix := _few_rows(table)) is not None:
            return self.row_responses(matrix).reshape(table.n_rows, self._n_responses)
        return self._linked(self.scores(table, pool), pool, overwrite=True)

    def row_responses(self, X: np.ndarray) -> np.ndarray:
        """Responses for a matrix of a few rows; flat if they are one plain score each."""
        n_rows, _ = X.shape
        try:
            kernel = self._row_kernels[X.dtype]
        except KeyError:
            X = _as_floats(X)
            kernel = self._row_kernel(self._row_kernels, self._link, X.dtype)
        if self._responds_flat:
            kernel(X, responses := empty(n_rows))
        else:
            kernel(X, (responses := empty((n_rows, self._n_responses))).ravel())
        return responses

    def apply_link(self, scores: np.ndarray) -> np.ndarray:
        """Responses for scores that are rows by outputs. The scores are left as they are."""
        if scores.shape[1:] != (self._n_outputs,):
            raise ValueError(f"scores must be rows by {self._n_outputs}, not {scores.shape}.")
        return self._linked(
            np.require(scores, np.float64, ["C", "A", "W"]), thread_pool(1), overwrite=False
        )

    def staged_scores(self, table: Table, pool: ThreadPool) -> Iterator[np.ndarray]:
        """A new array of scores after each round."""
        per_round, scratch = self._forest.trees_per_round, self._adder.scratch(pool)
        before, scores = np.array([self._forest.baseline]), empty((table.n_rows, self._n_outputs))
        for batch in self._finder.tree_batches(table, pool, _STAGED_ROUNDS * per_round):
            for first in batch.trees[::per_round]:
                self._adder.add(
                    batch, range(first, first + per_round), before, scores, scratch, pool
                )
                before = scores
                yield scores.copy()

    def leaves(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """Rows by trees: the node reached, counted from the tree's root."""
        numbering, roots = self._finder.numbering, self._forest.tree_starts[:-1]
        nodes = numbering.leaf_nodes - roots.repeat(numbering.leaf_counts)
        reached = empty((table.n_rows, len(roots)), np.int32)
        for batch in self._finder.row_batches(table, pool):
            rows = reached[batch.rows]
            _name_leaves(pool, batch.n_blocks, batch.leaves, numbering.leaf_starts, nodes, rows)
        return reached

    @cached_property
    def _adder(self) -> LeafAdder:
        return LeafAdder(self._forest, self._finder.numbering)

    def _add_trees(
        self, table: Table, pool: ThreadPool, before: np.ndarray | None, scores: np.ndarray
    ) -> np.ndarray:
        trees, scratch = range(self._forest.n_trees), self._adder.scratch(pool)
        baseline = np.array([self._forest.baseline])
        for batch in self._finder.row_batches(table, pool):
            start = baseline if before is None else before[batch.rows]
            self._adder.add(batch, trees, start, scores[batch.rows], scratch, pool)
        return scores

    def _row_kernel(self, kernels: dict[np.dtype, Any], link: int, dtype: np.dtype) -> Any:
        if dtype not in kernels:
            traversal, n_features = self._finder.traversal, len(self._finder.category_counts)
            kernels[dtype] = bind_row_kernel(
                self._forest, traversal, n_features, link, self._link_scale, dtype
            )
        return kernels[dtype]

    def _linked(self, scores: np.ndarray, pool: ThreadPool, overwrite: bool) -> np.ndarray:
        if self._link == IDENTITY:
            return scores
        shape = len(scores), self._n_responses
        responses = scores if overwrite and scores.shape == shape else empty(shape)
        settings = self._link, self._link_scale, self._n_outputs
        link_blocks(pool, count_blocks(len(scores)), *settings, scores.ravel(), responses.ravel())
        return responses


def _few_rows(table: Table) -> np.ndarray | None:
    """A short dense table as a matrix of floats."""
    if table.n_rows > FEW_ROWS or not isinstance(table, DenseTable):
        return None
    return _as_floats(np.asarray(table.columns).reshape(len(table.columns), table.n_rows).T)


def _as_floats(matrix: np.ndarray) -> np.ndarray:
    return matrix if matrix.dtype in _ROW_TYPES else matrix.astype(np.float64)


@parallel
def _name_leaves(
    block: int,
    thread: int,
    leaves: np.ndarray,
    leaf_starts: np.ndarray,
    nodes: np.ndarray,
    reached: np.ndarray,
) -> None:
    start = block * BLOCK_ROWS
    for row in range(min(BLOCK_ROWS, len(reached) - start)):
        for tree in range(reached.shape[1]):
            leaf = leaf_starts[tree] + leaves[block, tree * BLOCK_ROWS + row]
            reached[start + row, tree] = nodes[np.uint64(leaf)]
