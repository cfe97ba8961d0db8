"""AdaBoost's row weights, in the log domain."""

import math

import numpy as np

from stagewise.backends.cpu import reweighting
from stagewise.backends.cpu.sums import add_up, settle
from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.threads import ThreadPool

_LARGEST_EXPONENT = 700.0


class RowWeights:
    """Weights in proportion to `prior * exp(-margin)`.

    Only the margins are carried from round to round. So nothing overflows, and a row whose weight
    has become too small for a float can still regain it.
    """

    def __init__(
        self, priors: np.ndarray, margins: np.ndarray, pool: ThreadPool, comm: Communicator = LOCAL
    ) -> None:
        """Empty `priors` are all 1. `margins` is changed in place from now on."""
        self._ledger = reweighting.new_ledger(np.log(priors), margins, pool)
        self._run, self._comm = (pool, len(self._ledger.tops), self._ledger), comm
        self._prior_total = add_up(priors, comm) or comm.sum(len(margins))
        self.values = self._ledger.weights  # the largest is 1
        self.multiply(np.zeros(len(margins)), 0.0)

    def mean(self, losses: np.ndarray) -> float:
        reweighting.weigh(*self._run, losses)
        return settle(self._ledger.partials, self._comm).item() / self.total

    def multiply(self, losses: np.ndarray, step: float, credit: float = 0.0) -> None:
        """Multiply each weight by `exp(step * loss - credit)`, and normalise."""
        reweighting.charge(*self._run, losses, step, credit)
        self._top = float(self._comm.max(max(self._ledger.tops.tolist(), default=-math.inf)))
        if not math.isfinite(self._top):
            raise ValueError("The fit diverged: its steps are not finite. Lower learning_rate.")
        reweighting.exponentiate(*self._run, self._top)
        self.total = settle(self._ledger.partials, self._comm).item()

    def exponential_loss(self, offset: float = 0.0) -> float:
        """The mean of `exp(offset - margin)` under the priors."""
        log_loss = offset + self._top + math.log(self.total / self._prior_total)
        return math.exp(min(log_loss, _LARGEST_EXPONENT))

    def shares(self) -> np.ndarray:
        """A new array of the weights, adding up to 1."""
        return self.values / self.total
