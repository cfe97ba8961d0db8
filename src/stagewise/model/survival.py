"""What turns a survival model's risks into curves."""

from dataclasses import dataclass

import numpy as np

from stagewise.model.file import Arrays, damaged

DISTRIBUTIONS = "normal", "logistic", "extreme"
_PREFIX, _HAZARD = "survival.", "hazard"


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """Cox's model: a row's cumulative hazard is this step function times exp(risk)."""

    times: np.ndarray
    log_hazards: np.ndarray  # cumulative, from each time on

    def survival(self, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
        steps = np.append(-np.inf, self.log_hazards)[self.times.searchsorted(times, "right")]
        return _beyond_extreme(risks[:, None] + steps)

    def to_arrays(self) -> Arrays:
        return {_PREFIX + _HAZARD: np.array([self.times, self.log_hazards])}


@dataclass(frozen=True, eq=False)
class TimeDistribution:
    """Accelerated failure time: `(log(time) + risk + shift) / scale` has the named distribution."""

    name: str
    shift: float
    scale: float

    def survival(self, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
        from scipy.special import expit, ndtr  # slow to import, and `predict` does without it

        with np.errstate(divide="ignore"):
            errors = (np.log(times) + risks[:, None] + self.shift) / self.scale
        if self.name == "extreme":
            return _beyond_extreme(errors)
        return ndtr(-errors) if self.name == "normal" else expit(-errors)

    def to_arrays(self) -> Arrays:
        return {_PREFIX + self.name: np.array([self.shift, self.scale])}


SurvivalCurves = BaselineHazard | TimeDistribution


def curves_from_arrays(arrays: Arrays) -> SurvivalCurves | None:
    parts = {n.removeprefix(_PREFIX): a for n, a in arrays.items() if n.startswith(_PREFIX)}
    if not parts:
        return None
    name, values = parts.popitem()
    if not parts and values.dtype == np.float64 and values.shape[:1] == (2,):
        is_finite = np.isfinite(values).all()
        if is_finite and name == _HAZARD and values.ndim == 2 and (np.diff(values) >= 0).all():
            return BaselineHazard(*values)
        if is_finite and name in DISTRIBUTIONS and values.ndim == 1 and values[1] > 0:
            return TimeDistribution(name, *values.tolist())
    raise damaged("its survival curves cannot be read")


def _beyond_extreme(log_hazards: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(-np.exp(log_hazards))
