"""From `--algorithm` and the other flags to an estimator."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import stagewise


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class Algorithm(StrEnum):
    GRADIENT = "gradient"
    DISCRETE = "discrete"
    REAL = "real"
    GENTLE = "gentle"
    LOGITBOOST = "logitboost"
    R2 = "r2"


# For each algorithm, the estimator of each task that it can do.
ESTIMATORS = {
    Algorithm.GRADIENT: {
        Task.CLASSIFICATION: "GradientBoostingClassifier",
        Task.REGRESSION: "GradientBoostingRegressor",
    },
    Algorithm.DISCRETE: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    Algorithm.REAL: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    Algorithm.GENTLE: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    Algorithm.LOGITBOOST: {Task.CLASSIFICATION: "LogitBoostClassifier"},
    Algorithm.R2: {Task.REGRESSION: "AdaBoostRegressor"},
}

# The task of each loss, for the algorithms that have a choice of loss.
LOSSES = {
    Algorithm.GRADIENT: {
        **dict.fromkeys(["squared_error", "absolute_error", "huber", "quantile"], Task.REGRESSION),
        **dict.fromkeys(["log_loss", "exponential"], Task.CLASSIFICATION),
    },
    Algorithm.R2: dict.fromkeys(["linear", "square", "exponential"], Task.REGRESSION),
}


@dataclass(frozen=True)
class Recipe:
    """An algorithm and its estimator's parameters, where None stands for the default."""

    algorithm: Algorithm
    parameters: dict[str, Any]

    def required_task(self, asked: Task | None) -> tuple[Task, str] | None:
        """The task that the flags call for, if they do, and the flag."""
        demands = [(asked, f"--task {asked}")] if asked else []
        if len(tasks := list(ESTIMATORS[self.algorithm])) == 1:
            demands.append((tasks[0], f"--algorithm {self.algorithm}"))
        if loss := self.parameters.get("loss"):
            losses = LOSSES.get(self.algorithm, {})
            if loss not in losses:
                choices = ", ".join(losses) or "none"
                raise ValueError(
                    f"--algorithm {self.algorithm} has no loss {loss!r}; it has {choices}"
                )
            demands.append((losses[loss], f"--loss {loss}"))
        if self.parameters.get("quantile") is not None and loss != "quantile":
            raise ValueError("--quantile needs --loss quantile")
        for task, flag in demands:
            if task != demands[0][0]:
                raise ValueError(f"{flag} is for {task}, which does not go with {demands[0][1]}")
        return demands[0] if demands else None

    def estimator(self, task: Task) -> Any:
        name = ESTIMATORS[self.algorithm][task]
        parameters = {key: value for key, value in self.parameters.items() if value is not None}
        if name == "AdaBoostClassifier":
            parameters["algorithm"] = self.algorithm.value
        return getattr(stagewise, name)(**parameters)
