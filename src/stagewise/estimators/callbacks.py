"""Callbacks: plain functions of a round and its metrics, and those of `sklearn.callback`."""

import inspect
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stagewise.estimators.arguments import Rows
from stagewise.estimators.peer_names import advice_on_callback
from stagewise.model.fitted import Model
from stagewise.training.rounds import Observer

Callback = Callable[[int, dict[str, float]], object]

if TYPE_CHECKING or find_spec("sklearn.callback"):
    from stagewise.estimators.sklearn_callbacks import TaskReporter
else:

    class TaskReporter:
        def set_callbacks(self, *callbacks: Any) -> None:
            if callbacks:
                raise TypeError("Callbacks other than functions need scikit-learn 1.9 or later.")

        def _has_task_callbacks(self) -> bool:
            return False

        def _run_as_task(self, fit: Callable[[Observer], None], given: Rows) -> None:
            fit(Observer())


class WithCallbacks(TaskReporter):
    _functions: tuple[Callback, ...] = ()

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Replace the callbacks that every fit of this estimator, or of a clone, calls.

        Each is a function `callback(round, metrics)` or a callback of `sklearn.callback`.
        See docs/control.md.
        """
        functions = checked([each for each in callbacks if not _is_sklearns(each)])
        super().set_callbacks(*filter(_is_sklearns, callbacks))
        self._functions = functions
        return self

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()  # type: ignore[misc]
        if self._functions:
            clone._functions = self._functions
        return clone


def checked(callbacks: Any) -> tuple[Callback, ...]:
    """From None, a function, or a list of them."""
    if callbacks is None:
        return ()
    functions = tuple(callbacks) if isinstance(callbacks, list | tuple) else (callbacks,)
    for function in functions:
        if _is_sklearns(function):
            raise TypeError("Give the callbacks of sklearn.callback to set_callbacks, not to fit.")
        if (advice := advice_on_callback(function)) or not _takes_two_arguments(function):
            raise TypeError(
                f"A callback is a function of (round, metrics), which {function!r} is not. "
                f"{advice}See docs/control.md."
            )
    return functions


def _is_sklearns(callback: Any) -> bool:
    return hasattr(callback, "on_fit_task_end")


def _takes_two_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind(1, {})
    except TypeError:
        return False
    except ValueError:  # a built-in function need not have a signature
        pass
    return True


def with_functions(observer: Observer, functions: Sequence[Callback]) -> Observer:
    return _FunctionCaller(observer, functions) if functions else observer


class _FunctionCaller(Observer):
    """The functions follow the first run alone. A refit would repeat its rounds, unvalidated."""

    def __init__(self, inner: Observer, functions: Sequence[Callback]) -> None:
        self.inner, self.functions = inner, functions
        self.n_runs = self.round = 0
        self.stops = False

    def before_run(self, n_rounds_done: int) -> None:
        self.n_runs, self.round, self.stops = self.n_runs + 1, n_rounds_done, False

    def before_round(self) -> None:
        self.inner.before_round()

    def note(self, record: dict[str, float]) -> None:
        self.round += 1
        for function in self.functions if self.n_runs == 1 else ():
            answer = function(self.round, dict(record))
            # Not any true value: `lambda round, metrics: file.write(...)` returns a count.
            self.stops |= answer is True or answer is np.True_

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        stops = self.inner.after_round(model_so_far) or self.stops
        self.has_stopped |= stops
        return stops
