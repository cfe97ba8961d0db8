"""`protocol.Objective`: losses and their derivatives over the rows, at the current scores."""

from typing import Any

import numpy as np

from stagewise.backends.cpu import multinomial
from stagewise.backends.cpu.pointwise import loss_pass, scored_rows
from stagewise.backends.protocol import Part
from stagewise.formulas.losses import Formula
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.forking import cached_property
from stagewise.runtime.sums import settle
from stagewise.runtime.threads import ThreadPool

_NO_STATISTICS = np.empty(0, np.float32)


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
        self._statistics = _NO_STATISTICS if statistics is None else statistics.ravel()
        self._training = scored_rows(y, scores, weights, 0, n_training, pool)
        self._validation = scored_rows(y, scores, weights, n_training, len(y), pool)
        self.log_totals = np.empty(len(y))  # takes no memory unless it is used
        # The first arguments of every kernel for the training rows of several classes.
        self._classes = pool, len(self._training.losses), self._training, self.log_totals
        self._has_complements = False

    def loss(
        self, part: Part, formula: Formula, parameter: float, unit: float, use_hessian: bool
    ) -> float:
        rows = self._training if part.is_training else self._validation
        statistics = self._statistics if part.is_training else _NO_STATISTICS
        settings = parameter, unit, use_hessian
        loss_pass(formula)(self._pool, len(rows.losses), rows, *settings, statistics)
        return settle(rows.losses, self._comm).item()

    def softmax_loss(self, part: Part) -> float:
        rows = self._training if part.is_training else self._validation
        multinomial.normalise(self._pool, len(rows.losses), rows, self.log_totals)
        self._has_complements = False
        return settle(rows.losses, self._comm).item()

    def write_class_statistics(self, label: int, hessian_factor: float) -> None:
        multinomial.class_statistics(*self._classes, label, hessian_factor, self._statistics)

    def write_subset_statistics(self, is_raised: np.ndarray, use_hessian: bool) -> None:
        outputs = self._probabilities, self._statistics
        multinomial.subset_statistics(*self._classes, is_raised, use_hessian, *outputs)

    def class_sums(self, grower: Any, n_nodes: int) -> np.ndarray:
        n_classes = len(self._probabilities)
        partials = np.zeros((1, 2, n_classes * n_nodes * 2))
        rows = self._training, self._probabilities, grower.leaf_of_row, grower.in_bag
        multinomial.sum_class(self._pool, n_classes, *rows, partials[0])
        return settle(partials, self._comm).reshape(n_classes, n_nodes, 2)

    def working_responses(self, label: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
        complements, z, w = self._logitboost_buffers
        if not self._has_complements:  # once a round, before any class's score moves
            multinomial.sum_wrong_classes(*self._classes, complements)
            self._has_complements = True
        multinomial.write_responses(*self._classes, complements, label, limit, z, w)
        return z, w

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return np.empty((len(self._training.scores), self._training.stop), np.float32)

    @cached_property
    def _logitboost_buffers(self) -> list[np.ndarray]:
        return list(np.empty((3, self._training.stop)))
