"""Losses for counts and amounts, whose score is the logarithm of the mean."""

import numpy as np
from scipy.special import xlogy

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Dataset, Part
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula
from stagewise.model.link import Link


class Tweedie(Loss):
    """Half the deviance where the variance is the mean to the power `parameter`."""

    formula: Formula = staticmethod(losses.tweedie)
    link = Link.LOG
    step_limit = 2.0  # a leaf of zeros has no best step, and Newton's overshoots a large count

    def __init__(self, data: Dataset, power: float) -> None:
        super().__init__(data)
        self.parameter = float(power)
        # The formula leaves out what depends on y alone, so that is added up once.
        terms = self.term_of_target(data.y) * self.weights_of(slice(None))
        parts = self.parts.values()
        self._constants = {part.is_training: self.backend.sum(terms[part.rows]) for part in parts}

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return y ** (2 - self.parameter) / ((1 - self.parameter) * (2 - self.parameter))

    def total(self, part: Part) -> float:
        return super().total(part) + self._constants[part.is_training]

    def baseline(self) -> np.ndarray:
        y, offsets, weights = self.one_leaf(0.0).columns
        centre = self.backend.mean(offsets)
        exposures = np.exp(offsets - centre)
        weights *= exposures ** (1 - self.parameter)
        # A fold may have left out the only positive targets.
        observed = self.backend.sum(weights * y) or self.backend.sum(self.data.y)
        return np.log([observed / self.backend.sum(weights * exposures)]) - centre


class Poisson(Tweedie):
    formula: Formula = staticmethod(losses.poisson)

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return xlogy(y, y) - y


class Gamma(Tweedie):
    formula: Formula = staticmethod(losses.gamma)

    def term_of_target(self, y: np.ndarray) -> np.ndarray:
        return -np.log(y) - 1
