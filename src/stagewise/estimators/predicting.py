"""The predicting half of each kind of estimator. It needs no scikit-learn.

`predict` and `predict_proba` count nanoseconds on one row. Their `offset` is not keyword-only,
because Python calls such functions more slowly.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from stagewise.data.lazy import is_dask, unsupported_on_dask
from stagewise.data.target_forms import read_times, subset_accuracy
from stagewise.data.targets import accuracy, read_matrix
from stagewise.estimators import lazy
from stagewise.estimators.fitted_base import Predicts, drop_lone_axis
from stagewise.estimators.parameters import PROPER_FRACTION
from stagewise.estimators.state import on_one_model, pinned
from stagewise.inference.intervals import intervals
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.model.survival import SurvivalCurves

_ndarray = np.ndarray


class PredictsNumbers(Predicts):
    @on_one_model
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R². Several quantiles are scored by their middle one."""
        return self._r2(y, self.predict(X, **self._offset_option(offset)), sample_weight)

    @on_one_model
    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Iterator[float]:
        """Yield R² after each round."""
        for predicted in self.staged_predict(X, **self._offset_option(offset)):
            yield self._r2(y, predicted, sample_weight)

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Prepare `predict_interval`, from rows new to the model. See docs/uncertainty.md."""
        from stagewise.training import conformal

        own = pinned(self)
        fitted, model, table = own._state, own.model_, own._read(X)
        targets = read_matrix(y, table.n_rows, "y")
        if targets.shape[1] != model.n_targets:
            raise ValueError(
                f"y has {targets.shape[1]} columns, but the model has {model.n_targets} targets."
            )
        predicted = own._predicted_columns(X, offset)
        calibration = conformal.calibrate(model, table, predicted, targets, self._backend(table))
        calibrated = replace(fitted, model=replace(model, calibration=calibration))
        if self._fitted is fitted:  # a fit that has ended meanwhile must not be undone
            self._fitted = calibrated
        return self

    @on_one_model
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> np.ndarray:
        """Ends that enclose the target for that fraction of new rows.

        It works after a default fit, or after `calibrate`. See docs/uncertainty.md.
        The shape is (rows, 2), or with several targets (rows, targets, 2).
        """
        check_coverage(self.model_, coverage)
        if is_dask(X):
            method = partial(PredictsNumbers.predict_interval, coverage=coverage)
            return self._lazily(method, X, lazy.intervals, offset)
        predicted, table = self._predicted_columns(X, offset), self._read(X)
        return drop_lone_axis(intervals(self.model_, table, predicted, coverage, self._pool))

    def _predicted_columns(self, X: Any, offset: Any) -> np.ndarray:
        predicted = self.predict(X, **self._offset_option(offset))
        return predicted.reshape(len(predicted), -1)

    def _r2(self, y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        has_quantiles = has_several_quantiles(self)
        if is_dask(predicted):
            from stagewise.dask.scoring import r2

            return r2(y, predicted, sample_weight, has_quantiles)
        from sklearn.metrics import r2_score

        middle = np.median(predicted, axis=1) if has_quantiles else predicted
        return r2_score(y, middle, sample_weight=sample_weight)


class PredictsClasses(Predicts):
    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of the columns of `predict_proba`.

        With several labels it has a row of 0 and 1 for each, as scikit-learn's scorers need.
        """
        model = self.model_
        return np.tile([0, 1], (model.n_targets, 1)) if model.classes is None else model.classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row; with several labels, 0 or 1 for each."""
        if type(X) is not _ndarray and is_dask(X):
            return pinned(self)._lazily(PredictsClasses.predict, X, None, offset)
        fitted = self._state
        probabilities = self.predict_proba(X) if offset is None else self.predict_proba(X, offset)
        if self._fitted is not fitted:  # quicker than pinning every call
            return PredictsClasses.predict(pinned(self), X, offset)
        return _likeliest(fitted.model.classes, probabilities)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The probability of each class, for each row. If `fit` had `offset=`, so must this."""
        fitted = self._fitted
        if (
            type(X) is _ndarray
            and fitted is not None
            and X.shape == fitted.row_shape
            and X.dtype.char in "fd"
            and offset is None
        ):
            return fitted.predictor.row_responses(X)
        return self._respond(X, offset)

    @on_one_model
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        if is_dask(X):
            return self._lazily(PredictsClasses.predict_log_proba, X, lazy.responses, offset)
        with np.errstate(divide="ignore"):
            return np.log(self._respond(X, offset))

    @on_one_model
    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The additive score: one for each row with two classes, else for each class or label."""
        if is_dask(X):
            return self._lazily(PredictsClasses.decision_function, X, lazy.scores, offset)
        return drop_lone_axis(self._as_scored(self._scores(X, offset), axis=1))

    @on_one_model
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy. With several labels, a row counts if they are all right."""
        return _accuracy(y, self.predict(X, **self._offset_option(offset)), sample_weight)

    @on_one_model
    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Yield `decision_function(X)` as it stood after each round."""
        for scores in self._staged_scores(X, offset):
            yield drop_lone_axis(self._as_scored(scores, axis=1))

    @on_one_model
    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Yield `predict_proba(X)` as it stood after each round."""
        for scores in self._staged_scores(X, offset):
            yield self._predictor.apply_link(scores)

    @on_one_model
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Yield `predict(X)` as it stood after each round."""
        for probabilities in self.staged_predict_proba(X, offset=offset):
            yield _likeliest(self.model_.classes, probabilities)

    @on_one_model
    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Iterator[float]:
        """Yield the accuracy after each round."""
        for predicted in self.staged_predict(X, offset=offset):
            yield _accuracy(y, predicted, sample_weight)


class PredictsSurvival(Predicts):
    @on_one_model
    def predict_survival_function(self, X: Any, times: Any, *, offset: Any = None) -> np.ndarray:
        """Each row's chance of having had no event by each time, as a matrix of rows by times."""
        times, curves = read_times(times), self._curves
        if is_dask(X):
            method = partial(PredictsSurvival.predict_survival_function, times=times)
            return self._lazily(method, X, lambda model: [times.tolist()], offset)
        return curves.survival(self.predict(X, offset), times)

    @property
    def _curves(self) -> SurvivalCurves:
        if (curves := self.model_.survival) is None:
            raise ValueError(
                "This model is from the middle of a fit, so it has no survival curves yet. "
                "Finish the fit with warm_start=True."
            )
        return curves


def responses(model: Any, X: Any, offset: np.ndarray | None = None) -> np.ndarray:
    """A classifier's probabilities, or any other model's predictions."""
    method = model.predict_proba if isinstance(model, PredictsClasses) else model.predict
    return method(X) if offset is None else method(X, offset=offset)


def check_coverage(model: Model, coverage: Any) -> None:
    if not PROPER_FRACTION.accepts(coverage):
        raise ValueError(f"coverage must be {PROPER_FRACTION.description}, not {coverage!r}.")
    if model.calibration is None:
        raise ValueError(
            "Intervals need a regressor with held-out rows, which gradient boosting has at its "
            "defaults on all but tiny tables. Call 'calibrate' first, with rows that 'fit' has "
            "not seen."
        )


def quantile_levels(model: Any) -> list[float]:
    is_quantile = getattr(model, "loss", None) == "quantile"
    return np.ravel(model.quantile).tolist() if is_quantile else []


def has_several_quantiles(model: Any) -> bool:
    """Of one target. Imported ones are not sorted, so the link alone does not tell."""
    fitted = model.model_
    return fitted.link is Link.SORTED or 1 < len(quantile_levels(model)) == fitted.n_targets


def count_targets(model: Any) -> int:
    """The columns of the y that a model is scored on."""
    is_single = model.model_.classes is not None or has_several_quantiles(model)
    return 1 if is_single else model.model_.n_targets


def _likeliest(classes: Any, probabilities: np.ndarray) -> np.ndarray:
    if classes is None:
        return (probabilities > 0.5).astype(np.int64)
    return classes[probabilities.argmax(axis=1)]


def _accuracy(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
    if predicted.ndim == 2:
        if is_dask(predicted):
            raise unsupported_on_dask("The score of several labels", "Score a sample in memory")
        return subset_accuracy(y, predicted, sample_weight)
    if is_dask(predicted):
        from stagewise.dask import scoring

        return scoring.accuracy(y, predicted, sample_weight)
    return accuracy(y, predicted, sample_weight)
