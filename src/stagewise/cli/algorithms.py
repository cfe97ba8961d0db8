"""From `--algorithm` and the other flags to an estimator."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import stagewise
from stagewise.cli.roles import Roles


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    RANKING = "ranking"
    SURVIVAL = "survival"


class AlgorithmName(StrEnum):
    GRADIENT = "gradient"
    DISCRETE = "discrete"
    REAL = "real"
    GENTLE = "gentle"
    LOGITBOOST = "logitboost"
    R2 = "r2"


# For each algorithm, the estimator of each task that it can do.
ESTIMATORS = {
    AlgorithmName.GRADIENT: {
        Task.CLASSIFICATION: "GradientBoostingClassifier",
        Task.REGRESSION: "GradientBoostingRegressor",
        Task.RANKING: "GradientBoostingRanker",
        Task.SURVIVAL: "GradientBoostingSurvival",
    },
    AlgorithmName.DISCRETE: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    AlgorithmName.REAL: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    AlgorithmName.GENTLE: {Task.CLASSIFICATION: "AdaBoostClassifier"},
    AlgorithmName.LOGITBOOST: {Task.CLASSIFICATION: "LogitBoostClassifier"},
    AlgorithmName.R2: {Task.REGRESSION: "AdaBoostRegressor"},
}

# The task of each loss, for the algorithms that have a choice of loss.
LOSSES = {
    AlgorithmName.GRADIENT: {
        **dict.fromkeys(["squared_error", "absolute_error", "huber", "quantile"], Task.REGRESSION),
        **dict.fromkeys(["poisson", "gamma", "tweedie"], Task.REGRESSION),
        **dict.fromkeys(["log_loss", "exponential"], Task.CLASSIFICATION),
        **dict.fromkeys(["cox", "aft"], Task.SURVIVAL),
    },
    AlgorithmName.R2: dict.fromkeys(["linear", "square", "exponential"], Task.REGRESSION),
}


@dataclass(frozen=True)
class EstimatorSpec:
    """An algorithm and its estimator's parameters."""

    algorithm: AlgorithmName
    parameters: dict[str, Any]

    @property
    def learns_from_time(self) -> bool:
        """Whether a fit can take a time's calendar parts or trend, and not just split on it."""
        is_plain = all(
            self.parameters.get(name, "auto") != "auto"
            for name in ("n_estimators", "learning_rate")
        )
        is_asked = any(
            self.parameters.get(name) not in (None, "auto")
            for name in ("derived_features", "trend_column")
        )
        return self.algorithm is AlgorithmName.GRADIENT and (is_asked or not is_plain)

    def required_task(self, asked: Task | None, roles: Roles) -> tuple[Task, str] | None:
        """The task that the flags call for, if they do, and the flag."""
        implied = list(self._implied_tasks(asked, roles))
        for task, flag in implied:
            if task != implied[0][0]:
                raise ValueError(f"{flag} is for {task}, which does not go with {implied[0][1]}")
        if asked is Task.RANKING and "query" not in roles.columns:
            raise ValueError("--task ranking needs --query")
        if len(roles.targets) > 1:
            implied.append((Task.REGRESSION, "a second --target"))
            self._check_several_targets(*implied[0])
        if implied and implied[0][0] is Task.SURVIVAL and "event" not in roles.columns:
            raise ValueError(f"{implied[0][1]} needs --event")
        return implied[0] if implied else None

    def _check_several_targets(self, task: Task, flag: str) -> None:
        has_labels = task is Task.CLASSIFICATION and self.algorithm is AlgorithmName.GRADIENT
        if not (has_labels or task is Task.REGRESSION):
            raise ValueError(
                "a second --target is for regression, or for gradient boosting of several labels, "
                f"which does not go with {flag}"
            )

    def _implied_tasks(self, asked: Task | None, roles: Roles) -> Iterator[tuple[Task, str]]:
        if asked:
            yield asked, f"--task {asked}"
        if len(tasks := list(ESTIMATORS[self.algorithm])) == 1:
            yield tasks[0], f"--algorithm {self.algorithm}"
        if loss := str(self.parameters.get("loss", "")):
            losses = LOSSES.get(self.algorithm, {})
            if loss not in losses:
                choices = ", ".join(losses) or "none"
                raise ValueError(
                    f"--algorithm {self.algorithm} has no loss {loss!r}; it has {choices}"
                )
            yield losses[loss], f"--loss {loss}"
        if "quantile" in self.parameters and loss != "quantile":
            raise ValueError("--quantile needs --loss quantile")
        if "query" in roles.columns:
            yield Task.RANKING, "--query"
        if "event" in roles.columns:
            yield Task.SURVIVAL, "--event"

    def estimator(self, task: Task) -> Any:
        name = ESTIMATORS[self.algorithm][task]
        variant = {"algorithm": self.algorithm.value} if name == "AdaBoostClassifier" else {}
        return getattr(stagewise, name)(**variant).set_params(**self.parameters)
