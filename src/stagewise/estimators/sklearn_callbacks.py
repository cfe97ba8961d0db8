"""Telling the callbacks of `sklearn.callback` about a fit, with a subtask for each round.

That module is experimental, and scikit-learn has it only from version 1.9.
"""

from collections.abc import Callable
from typing import Any

from sklearn.callback import CallbackSupportMixin, FitCallback, with_callbacks

from stagewise.estimators.arguments import Rows
from stagewise.model.fitted import Model
from stagewise.training.rounds import Observer


class TaskReporter(CallbackSupportMixin):
    def _has_task_callbacks(self) -> bool:
        lists = [value for value in vars(self).values() if type(value) is list and value]
        return any(isinstance(first, FitCallback) for first, *_ in lists)

    @with_callbacks
    def _run_as_task(self: Any, fit: Callable[[Observer], None], given: Rows) -> None:
        n_rounds = None if self.n_estimators == "auto" else self.n_estimators
        task = self._init_callback_context(max_subtasks=n_rounds)
        routed = {} if given.sample_weight is None else {"sample_weight": given.sample_weight}
        arguments = {"estimator": self, "X": given.X, "y": given.y, "metadata": routed}
        task.call_on_fit_task_begin(**arguments)
        # Rounds can be so quick that a subtask which nobody hears of would slow them.
        is_heard = self._has_task_callbacks()
        fit(_Subtasks(task, arguments, self._snapshot) if is_heard else Observer())
        task.call_on_fit_task_end(**arguments, reconstruction_attributes={})


class _Subtasks(Observer):
    def __init__(
        self, task: Any, arguments: dict[str, Any], snapshot: Callable[[Model], Any]
    ) -> None:
        self.task, self.arguments, self.snapshot = task, arguments, snapshot

    def before_round(self) -> None:
        self.round = self.task.subcontext(task_name="round")
        self.round.call_on_fit_task_begin(**self.arguments)

    def after_round(self, model_so_far: Callable[[], Model]) -> bool:
        def attributes() -> dict[str, Any]:
            return vars(self.snapshot(model_so_far()))

        stops = self.round.call_on_fit_task_end(
            **self.arguments, reconstruction_attributes=attributes
        )
        self.has_stopped |= bool(stops)
        return bool(stops)
