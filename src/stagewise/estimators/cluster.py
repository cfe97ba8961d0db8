"""An estimator's side of a fit on Dask: what it refuses, and what each worker runs."""

import copy
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_random_state

from stagewise.data.cells import NUMBER_TYPES
from stagewise.data.lazy import is_dask, unsupported_on_dask
from stagewise.data.row_metadata import RowMetadata
from stagewise.estimators.arguments import Rows, draw_seed
from stagewise.estimators.tasks import takes_several_labels
from stagewise.model.fitted import Model

if TYPE_CHECKING:
    from stagewise.dask.progress import ProgressRecorder

_NAMES, _SUFFIXES = ("X", "y", "sample_weight", "offset", "groups", "time"), ("", "_val")


def has_dask(*sets: Rows) -> bool:
    return any(is_dask(values) for rows in sets for values in (*rows[:3], *rows.row_metadata))


def fit_on_dask(
    estimator: Any,
    given: Rows,
    given_val: Rows,
    previous: Model | None,
    train: Callable[..., Model],
    save: Callable[[Model], None] | None,
) -> Model:
    """`train` runs on each worker, and `save` takes the checkpoints."""
    _refuse_unsupported(estimator, given.y)
    arguments = _by_name(given, given_val)
    _check_arguments(arguments, type(estimator).__name__)
    if find_spec("distributed") is None:
        raise ImportError("A fit on Dask needs its cluster: pip install 'stagewise[dask]'.")
    from stagewise.dask.driver import ProgressListener, fit_on_cluster

    # Every worker, at every attempt, draws the seed from its own copy of one state.
    random_state = check_random_state(estimator.random_state)
    parameters = estimator.get_params(deep=False) | {
        "random_state": copy.deepcopy(random_state),
        "checkpoint": None,
        "verbose": 0,
    }
    if previous is None:
        draw_seed(random_state)
    scalars = {
        name: arguments.pop(name)
        for name in ("sample_weight", "sample_weight_val")
        if type(arguments.get(name)) in NUMBER_TYPES
    }
    fit = partial(_fit_shard, train, parameters, scalars)
    listener = ProgressListener(estimator.verbose, save)
    return fit_on_cluster(fit, arguments, is_classifier(estimator), previous, listener)


def _fit_shard(
    train: Callable[..., Model],
    parameters: dict[str, Any],
    scalars: dict[str, Any],
    arguments: dict[str, Any],
    previous: Model | None,
    recorder: "ProgressRecorder",
    n_threads: int,
) -> Model:
    n_jobs = parameters["n_jobs"] or -1
    n_jobs = n_jobs if n_jobs > 0 else max(n_threads + 1 + n_jobs, 1)
    rows = [_rows(arguments | scalars, suffix) for suffix in _SUFFIXES]
    return train(parameters | {"n_jobs": n_jobs}, *rows, previous, recorder)


def _by_name(*sets: Rows) -> dict[str, Any]:
    return {
        name + suffix: values
        for rows, suffix in zip(sets, _SUFFIXES, strict=True)
        for name, values in zip(_NAMES, (*rows[:3], *rows.row_metadata[:3]), strict=True)
        if values is not None
    }


def _rows(arguments: dict[str, Any], suffix: str) -> Rows:
    X, y, sample_weight, offset, groups, time = (arguments.get(name + suffix) for name in _NAMES)
    return Rows(X, y, sample_weight, RowMetadata(offset, groups, time))


def _check_arguments(arguments: dict[str, Any], owner: str) -> None:
    if not is_dask(arguments.get("X")):
        name = next(name for name, values in arguments.items() if is_dask(values))
        raise ValueError(
            f"{name} is a Dask collection, but X is not. Pass X as one to fit on the cluster, "
            f"or {name}.compute() to fit here."
        )
    if "X_val" not in arguments and any(name.endswith("_val") for name in arguments):
        raise ValueError("y_val and the other arguments that end in _val need X_val.")
    for suffix in _SUFFIXES:
        if f"X{suffix}" in arguments and f"y{suffix}" not in arguments:
            raise ValueError(f"{owner} requires y{suffix} to be passed, but the target y is None.")


def _refuse_unsupported(estimator: Any, y: Any) -> None:
    is_scored = getattr(estimator, "scoring", None) not in (None, "loss")
    compares_rows = not (is_classifier(estimator) or is_regressor(estimator))
    has_labels = takes_several_labels(estimator) and getattr(y, "shape", ())[1:] > (1,)
    for is_asked, subject, advice in (
        (compares_rows, type(estimator).__name__, "Fit it in memory"),
        (has_labels, "A y of several labels", "Fit each label by itself"),
        (estimator.time_limit is not None, "time_limit=", "Set n_estimators"),
        (bool(getattr(estimator, "blend", None)), "blend=", "Fit it in memory"),
        (is_scored, "scoring= other than 'loss'", "Let early stopping use the loss"),
    ):
        if is_asked:
            raise unsupported_on_dask(subject, advice)
