"""Losses for counts and amounts, whose score is the logarithm of the mean."""

import numpy as np
from scipy.special import xlogy

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.derivatives import Sweep
from stagewise.backends.cpu.sums import add_up, average
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula
from stagewise.model.link import Link


class Tweedie(Loss):
    """Half the deviance where the variance is the mean to the power `parameter`."""

    formula: Formula = staticmethod(losses.tweedie)
    link = Link.LOG
    step_limit = 2.0  # a leaf of zeros has no best step, and Newton's overshoots a large count

    def __init__(self, problem: Problem, power: float) -> None:
        super().__init__(problem)
        self.parameter = float(power)
        # The formula leaves out what depends on y alone, so that is added up once.
        terms = self.term_of_target(problem.y) * problem.weights_of(0, problem.n_rows)
        self._constants = [add_up(part, self.comm) for part in np.split(terms, [problem.n_train])]

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return y ** (2 - self.parameter) / ((1 - self.parameter) * (2 - self.parameter))

    def total(self, sweep: Sweep) -> float:
        return super().total(sweep) + self._constants[sweep is not self.training]

    def baseline(self) -> np.ndarray:
        y, offsets, weights = self.one_leaf(0.0).columns
        centre = average(offsets, None, self.comm)
        exposures = np.exp(offsets - centre)
        weights *= exposures ** (1 - self.parameter)
        # A fold may have left out the only positive targets.
        observed = add_up(weights * y, self.comm) or add_up(self.problem.y, self.comm)
        return np.log([observed / add_up(weights * exposures, self.comm)]) - centre


class Poisson(Tweedie):
    formula: Formula = staticmethod(losses.poisson)

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return xlogy(y, y) - y


class Gamma(Tweedie):
    formula: Formula = staticmethod(losses.gamma)

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return -np.log(y) - 1
