"""Telling the callbacks of `sklearn.callback` about a fit, with a subtask for each round."""

from collections.abc import Callable
from typing import Any

from sklearn.callback import CallbackContext, FitCallback

from stagewise.model.fitted import Model
from stagewise.training.rounds import Observer


class CallbackObserver(Observer):
    def __init__(
        self,
        estimator: Any,
        context: CallbackContext,
        snapshot: Callable[[Model], Any],
        **data: Any,
    ) -> None:
        self.estimator, self.context, self.snapshot = estimator, context, snapshot
        self.arguments = {"estimator": estimator, **data}

    def before_fit(self) -> None:
        self.context.call_on_fit_task_begin(**self.arguments)

    def before_round(self) -> None:
        self.round = self.context.subcontext(task_name="round")
        self.round.call_on_fit_task_begin(**self.arguments)

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        def attributes() -> dict[str, Any]:
            return vars(self.snapshot(model_so_far()))

        return bool(
            self.round.call_on_fit_task_end(**self.arguments, reconstruction_attributes=attributes)
        )

    def after_fit(self) -> None:
        self.context.call_on_fit_task_end(**self.arguments, reconstruction_attributes={})

    def of_rounds(self) -> Observer:
        """Rounds can be so quick that a subtask which nobody hears of would slow them."""
        return self if has_callbacks(self.estimator) else Observer()


def has_callbacks(estimator: Any) -> bool:
    lists = [value for value in vars(estimator).values() if type(value) is list and value]
    return any(isinstance(first, FitCallback) for first, *_ in lists)
