"""`protocol.Objective`: losses and their derivatives over the rows, at the current scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.backends.cpu import multinomial
from stagewise.backends.cpu.pointwise import BLOCK, ScoredRows, count_blocks, loss_pass
from stagewise.backends.protocol import Part
from stagewise.formulas.losses import Formula
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.forking import cached_property
from stagewise.runtime.sums import settle
from stagewise.runtime.threads import ThreadPool


class CpuObjective:
    def __init__(
        self,
        y: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray,
        n_training: int,
        statistics: np.ndarray | None,
        pool: ThreadPool,
        comm: Communicator,
    ) -> None:
        self._pool, self._comm = pool, comm
        self.log_totals = np.empty(len(y))  # takes no memory unless it is used

        def scored_rows(start: int, stop: int, statistics: np.ndarray | None) -> ScoredRows:
            return ScoredRows(
                y=y,
                scores=scores,
                weights=weights,
                statistics=np.empty(0, np.float32) if statistics is None else statistics.ravel(),
                log_totals=self.log_totals,
                start=start,
                stop=stop,
                losses=np.zeros((count_blocks(y[start:stop]), 2, 1)),
                scratch=np.empty((pool.size, BLOCK)),
            )

        self._training = scored_rows(0, n_training, statistics)
        self._validation = scored_rows(n_training, len(y), None)
        self._has_complements = False

    def loss(
        self, part: Part, formula: Formula, parameter: float, unit: float, use_hessian: bool
    ) -> float:
        rows = self._training if part.is_training else self._validation
        loss_pass(formula)(self._pool, len(rows.losses), rows, parameter, unit, use_hessian)
        return settle(rows.losses, self._comm).item()

    def softmax_loss(self, part: Part) -> float:
        rows = self._training if part.is_training else self._validation
        multinomial.normalise(self._pool, len(rows.losses), rows)
        self._has_complements = False
        return settle(rows.losses, self._comm).item()

    def write_class_statistics(self, label: int, hessian_factor: float) -> None:
        self._run(multinomial.class_statistics, label, hessian_factor)

    def write_subset_statistics(self, is_raised: np.ndarray, use_hessian: bool) -> None:
        self._run(multinomial.subset_statistics, is_raised, use_hessian, self._probabilities)

    def class_sums(self, grower: Any, n_nodes: int) -> np.ndarray:
        n_classes = len(self._probabilities)
        partials = np.zeros((1, 2, n_classes * n_nodes * 2))
        rows = self._training, self._probabilities, grower.leaf_of_row, grower.sets_leaf_values
        multinomial.sum_class(self._pool, n_classes, *rows, partials[0])
        return settle(partials, self._comm).reshape(n_classes, n_nodes, 2)

    def working_responses(self, label: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
        complements, z, w = self._logitboost_buffers
        if not self._has_complements:  # once a round, before any class's score moves
            self._run(multinomial.sum_wrong_classes, complements)
            self._has_complements = True
        self._run(multinomial.write_responses, complements, label, limit, z, w)
        return z, w

    def _run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel on each block of the training rows."""
        kernel(self._pool, len(self._training.losses), self._training, *arguments)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return np.empty((len(self._training.scores), self._training.stop), np.float32)

    @cached_property
    def _logitboost_buffers(self) -> list[np.ndarray]:
        return list(np.empty((3, self._training.stop)))
