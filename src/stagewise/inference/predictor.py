"""The one predictor, for sums and medians of built-in trees or of external estimators."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy import empty

from stagewise.inference.links import IDENTITY, LINK_CODES, apply_link
from stagewise.inference.trees.blocks import BLOCK_ROWS
from stagewise.inference.trees.few_rows import bind_row_kernel, with_score_per_tree
from stagewise.inference.trees.leaf_finder import LeafFinder
from stagewise.inference.trees.leaf_sums import LeafAdder
from stagewise.inference.trees.medians import LeafMedians, weighted_medians, write_medians
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest
from stagewise.model.link import Link
from stagewise.model.table import DenseTable, Table
from stagewise.model.trees import Tree, assemble
from stagewise.runtime.forking import cached_property
from stagewise.runtime.threads import ThreadPool, parallel, thread_pool

FEW_ROWS = 64  # up to here, traversing the trees row by row is quicker than bit masks
_ROW_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_STAGED_ROUNDS = 128  # whose leaves are held at once

RowKernel = Callable[[np.ndarray, np.ndarray], None]  # fills a flat array from a few rows


class Predictor:
    """Cheap to make, and safe to share between threads.

    Its tables hold the features that the trees see, derived ones included. Scores are rows by
    outputs, and responses are scores after the link.
    """

    def __init__(
        self,
        forest: Forest,
        category_counts: np.ndarray,
        link: Link = Link.IDENTITY,
        link_scale: float = 1.0,
        median_weights: np.ndarray | None = None,
        external: Sequence[Any] = (),
    ) -> None:
        """With `median_weights`, scores are the learners' weighted median, and not their sum."""
        self._n_outputs = len(forest.baseline)
        if link is Link.LOGISTIC and self._n_outputs != 1:
            raise ValueError(f"The logistic link takes one score, not {self._n_outputs}.")
        self._arguments = forest, category_counts, link, link_scale, median_weights, external
        self._forest, self._finder = forest, LeafFinder(forest, category_counts)
        self._link, self._link_scale = link, float(link_scale)
        self._median_weights, self._external = median_weights, external
        self._n_responses = 2 if link is Link.LOGISTIC else self._n_outputs
        self._is_flat = self._n_outputs == 1 and link not in LINK_CODES
        self._score_kernels: dict[np.dtype, RowKernel] = {}
        self._response_kernels: dict[np.dtype, RowKernel] = {}

    @classmethod
    def of(cls, model: Model) -> Self:
        weights = np.array(model.estimator_weights) if model.is_median and model.n_rounds else None
        counts = model.category_counts
        return cls(model.forest, counts, model.link, model.link_scale, weights, model.external)

    @classmethod
    def of_tree(cls, tree: Tree, model: Model) -> Self:
        """For what one of the model's trees adds to the scores."""
        alone = assemble([tree], np.zeros(len(model.forest.baseline)), 1)
        return cls(alone, model.category_counts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @property
    def sums_trees(self) -> bool:
        return self._median_weights is None and not self._external

    def scores(self, table: Table, pool: ThreadPool, start: np.ndarray | None = None) -> np.ndarray:
        """A sum of trees begins at `start`, if that is given, and otherwise at the baseline."""
        weights, scores = self._median_weights, empty((table.n_rows, self._n_outputs))
        if self._external:
            if weights is None:
                return deque(self._staged_external_sums(table), maxlen=1).pop()
            return weighted_medians(self._external_values(table), weights, pool)[:, None]
        if start is None and (matrix := _few_rows(table)) is not None:
            self._score_kernel(matrix.dtype)(matrix, scores.ravel())
            return scores
        if weights is not None:
            for batch in self._finder.row_batches(table, pool):
                scores[batch.rows] = self._medians.of(batch, weights, pool)
            return scores
        trees, scratch = range(self._forest.n_trees), self._adder.scratch(pool)
        baseline = np.array([self._forest.baseline])
        for batch in self._finder.row_batches(table, pool):
            before = baseline if start is None else np.ascontiguousarray(start[batch.rows])
            self._adder.add(batch, trees, before, scores[batch.rows], scratch, pool)
        return scores

    def responses(self, table: Table, pool: ThreadPool) -> np.ndarray:
        if not self._external and (matrix := _few_rows(table)) is not None:
            return self.row_responses(matrix).reshape(table.n_rows, self._n_responses)
        scores = self.scores(table, pool)
        return apply_link(self._link, self._link_scale, scores, pool, overwrite=True)

    def row_responses(self, X: np.ndarray) -> np.ndarray:
        """The fast path, for a few rows. The result is flat if each has one response."""
        n_rows, _ = X.shape
        try:
            kernel = self._response_kernels[X.dtype]
        except KeyError:
            X = _as_floats(X)
            kernel = self._response_kernels.get(X.dtype) or self._response_kernel(X.dtype)
            self._response_kernels[X.dtype] = kernel
        if self._is_flat:
            kernel(X, responses := empty(n_rows))
        else:
            kernel(X, (responses := empty((n_rows, self._n_responses))).ravel())
        return responses

    def apply_link(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1:] != (self._n_outputs,):
            raise ValueError(f"scores must be rows by {self._n_outputs}, not {scores.shape}.")
        return apply_link(self._link, self._link_scale, scores, thread_pool(1))

    def staged_scores(self, table: Table, pool: ThreadPool) -> Iterator[np.ndarray]:
        """A new array of scores after each round."""
        if self.sums_trees:
            yield from self._staged_tree_sums(table, pool)
        elif (weights := self._median_weights) is None:
            yield from self._staged_external_sums(table)
        elif self._external:
            values = self._external_values(table)
            for count in range(1, len(weights) + 1):
                yield weighted_medians(values[:, :count], weights[:count], pool)[:, None]
        else:
            for batch in self._finder.tree_batches(table, pool, len(weights)):
                for tree in batch.trees:
                    yield self._medians.of(batch, weights[: tree + 1], pool)

    def leaves(self, table: Table, pool: ThreadPool) -> np.ndarray:
        """Rows by trees: the node reached, counted from the tree's root."""
        numbering, roots = self._finder.numbering, self._forest.tree_starts[:-1]
        nodes = numbering.leaf_nodes - roots.repeat(numbering.leaf_counts)
        reached = empty((table.n_rows, len(roots)), np.int32)
        for batch in self._finder.row_batches(table, pool):
            rows = reached[batch.rows]
            _leaves_to_nodes(pool, batch.n_blocks, batch.leaves, numbering.leaf_starts, nodes, rows)
        return reached

    @cached_property
    def _adder(self) -> LeafAdder:
        return LeafAdder(self._forest, self._finder.numbering)

    @cached_property
    def _medians(self) -> LeafMedians:
        return LeafMedians(self._forest, self._finder.numbering)

    def _staged_tree_sums(self, table: Table, pool: ThreadPool) -> Iterator[np.ndarray]:
        per_round, scratch = self._forest.trees_per_round, self._adder.scratch(pool)
        before, scores = np.array([self._forest.baseline]), empty((table.n_rows, self._n_outputs))
        for batch in self._finder.tree_batches(table, pool, _STAGED_ROUNDS * per_round):
            for first in batch.trees[::per_round]:
                trees = range(first, first + per_round)
                self._adder.add(batch, trees, before, scores, scratch, pool)
                before = scores
                yield scores.copy()

    def _staged_external_sums(self, table: Table) -> Iterator[np.ndarray]:
        matrix, rows = self._external[0].to_matrix(table), np.arange(table.n_rows)
        scores = np.tile(self._forest.baseline, (table.n_rows, 1))
        for count, term in enumerate(self._external, 1):
            values, outputs = term.values(matrix)
            scores[rows, outputs] += values
            if count % self._forest.trees_per_round == 0:
                yield scores.copy()

    def _external_values(self, table: Table) -> np.ndarray:
        matrix = self._external[0].to_matrix(table)
        return np.column_stack([term.values(matrix)[0] for term in self._external])

    def _score_kernel(self, dtype: np.dtype) -> RowKernel:
        if dtype not in self._score_kernels:
            self._score_kernels[dtype] = self._compiled(IDENTITY, dtype)
        return self._score_kernels[dtype]

    def _response_kernel(self, dtype: np.dtype) -> RowKernel:
        if not self._external and (self._link is Link.IDENTITY or self._link in LINK_CODES):
            return self._compiled(LINK_CODES.get(self._link, IDENTITY), dtype)

        def linked_by_numpy(matrix: np.ndarray, responses: np.ndarray) -> None:
            self._score_kernel(dtype)(matrix, responses)
            if self._link is Link.LOG:
                np.exp(responses, out=responses)
            elif self._link is Link.SORTED:
                responses.reshape(-1, self._n_outputs).sort()
            else:
                responses[:] = self.apply_link(responses.reshape(-1, self._n_outputs)).ravel()

        def as_a_table(matrix: np.ndarray, responses: np.ndarray) -> None:
            responses[:] = self.responses(DenseTable(matrix.T, len(matrix)), thread_pool(1)).ravel()

        return as_a_table if self._external else linked_by_numpy

    def _compiled(self, link: int, dtype: np.dtype) -> RowKernel:
        traversal, n_features = self._finder.traversal, len(self._finder.category_counts)
        settings = traversal, n_features, link, self._link_scale, dtype
        if (weights := self._median_weights) is None:
            return bind_row_kernel(self._forest, *settings)
        find_votes = bind_row_kernel(with_score_per_tree(self._forest), *settings)

        def find_medians(matrix: np.ndarray, medians: np.ndarray) -> None:
            find_votes(matrix, (votes := empty((len(matrix), len(weights)))).ravel())
            write_medians(votes, weights, medians, thread_pool(1))

        return find_medians


def _few_rows(table: Table) -> np.ndarray | None:
    """A short dense table as a matrix of floats."""
    if table.n_rows > FEW_ROWS or not isinstance(table, DenseTable):
        return None
    return _as_floats(np.asarray(table.columns).reshape(len(table.columns), table.n_rows).T)


def _as_floats(matrix: np.ndarray) -> np.ndarray:
    return matrix if matrix.dtype in _ROW_TYPES else matrix.astype(np.float64)


@parallel
def _leaves_to_nodes(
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
