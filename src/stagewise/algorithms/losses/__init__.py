"""The losses of gradient boosting. Each is a thin class around a formula."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.algorithms.losses.classification import Exponential, LogLoss, Multinomial
from stagewise.algorithms.losses.custom import CustomLoss
from stagewise.algorithms.losses.custom_multiclass import CustomMulticlassLoss
from stagewise.algorithms.losses.log_link import Gamma, Poisson, Tweedie
from stagewise.algorithms.losses.multi_output import MultiLabelLoss, MultiOutputLoss
from stagewise.algorithms.losses.ranking import HIGHEST_GRADE, LambdaRank
from stagewise.algorithms.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from stagewise.algorithms.losses.survival import AFT, COX, AcceleratedFailureTime, Cox
from stagewise.backends.protocol import Backend, Dataset
from stagewise.data.row_metadata import check_offset_width
from stagewise.data.training import TrainingSet
from stagewise.model.link import Link

__all__ = ["LOG_LINKED", "RANKING", "Loss", "LossChoice"]

LOG_LINKED, RANKING = ("poisson", "gamma", "tweedie"), "lambdarank"


@dataclass(frozen=True)
class LossChoice:
    """Named as the estimators' parameters. `loss` is a name, or a user's object."""

    loss: Any = RANKING
    alpha: float = 0.9
    quantile: Any = 0.5
    tweedie_power: float = 1.5
    ndcg_at: int = 10
    aft_distribution: str = "normal"
    aft_scale: Any = 1.0

    def make(self, data: Dataset) -> Loss:
        levels = np.ravel(self.quantile).tolist() if self.loss == "quantile" else []
        if data.offsets is not None:
            n_targets = math.prod(data.y.shape[1:])
            n_scores = data.n_classes if data.n_classes > 2 else max(n_targets, len(levels))
            check_offset_width(data.offsets, n_scores, data.n_classes > 0)
        if data.y.ndim == 2 and data.y.dtype.kind == "i":
            labels = [data.of_output(at) for at in range(data.y.shape[1])]
            for label in labels:
                label.n_classes = 2
            return MultiLabelLoss(data, list(map(self._single, labels)))
        if data.y.ndim == 2:
            if len(levels) > 1:
                raise ValueError("A list of quantiles needs a single target, but y has several.")
            parts = [self.make(data.of_output(at)) for at in range(data.y.shape[1])]
            return MultiOutputLoss(data, parts, parts[0].link)
        if len(levels) > 1:
            parts = [
                replace(self, quantile=level).make(data.of_output(at))
                for at, level in enumerate(levels)
            ]
            return MultiOutputLoss(data, parts, Link.SORTED)
        return Quantile(data, *levels) if levels else self._single(data)

    def _single(self, data: Dataset) -> Loss:
        if self.loss == "log_loss":
            return LogLoss(data) if data.n_classes == 2 else Multinomial(data)
        if data.n_classes > 2 and not isinstance(self.loss, str):
            return CustomMulticlassLoss(data, self.loss)
        if data.n_classes not in (0, 2):
            raise ValueError(
                f"loss={self.loss!r} needs two classes, but y has {data.n_classes} "
                f"{'class' if data.n_classes == 1 else 'classes'}. Use loss='log_loss'."
            )
        if not isinstance(self.loss, str):
            return CustomLoss(data, self.loss)
        makers: dict[str, tuple[Any, ...]] = {
            "squared_error": (SquaredError,),
            "absolute_error": (AbsoluteError,),
            "huber": (Huber, self.alpha),
            "poisson": (Poisson, 1),
            "tweedie": (Tweedie, self.tweedie_power),
            "gamma": (Gamma, 2),
            "exponential": (Exponential,),
            COX: (Cox,),
            AFT: (AcceleratedFailureTime, self.aft_distribution, self.aft_scale),
            RANKING: (LambdaRank, self.ndcg_at),
        }
        kind, *parameters = makers[self.loss]
        return kind(data, *parameters)

    def check_targets(self, rows: TrainingSet, argument: str, backend: Backend) -> None:
        if self.loss in (COX, AFT):
            return self._check_events(rows, argument, backend)
        y = rows.target_columns
        if self.loss == RANKING:
            is_bad = (y < 0) | (y > HIGHEST_GRADE)
            need = f"Ranking needs grades from 0 to {HIGHEST_GRADE}"
        elif self.loss == "gamma":
            is_bad, need = y <= 0, "loss='gamma' needs targets above 0 ('tweedie' allows zeros)"
        elif self.loss in LOG_LINKED:
            is_bad, need = y < 0, f"loss={self.loss!r} needs targets of at least 0"
        else:
            return
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            raise ValueError(
                f"{need}, but row {rows.given_number(row)} of {argument} is {y[row, column]}."
            )
        if (argument == "y" or self.loss == RANKING) and not all(map(backend.count, y.T)):
            raise ValueError(f"{need}, and some above 0, but {argument} is 0 in every row.")
        largest = backend.bounds(y)[1] if self.loss in ("poisson", "tweedie") else 0
        if largest and not 1e-20 < largest < 1e20:
            raise ValueError(
                f"The largest value of {argument} is {largest:g}, but loss={self.loss!r} needs it "
                "between 1e-20 and 1e20. Change its units."
            )

    def _check_events(self, rows: TrainingSet, argument: str, backend: Backend) -> None:
        is_event = ~np.signbit(rows.y)
        if not backend.count(is_event):
            raise ValueError(f"{argument} has no events: every row that has weight is censored.")
        if self.loss == AFT and (is_bad := is_event & (rows.y == 0)).any():
            raise ValueError(
                f"loss='aft' takes the log of each event's time, but in row "
                f"{rows.given_number(is_bad.argmax())} of {argument} it is 0. Use loss='cox', or "
                "give such rows a small time."
            )
