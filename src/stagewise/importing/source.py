"""What every library's reader gives, and the estimator that it becomes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from stagewise.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.estimators.ranker import GradientBoostingRanker
from stagewise.estimators.state import IMPORTED_FROM
from stagewise.importing.columns import SourceColumns, to_schema
from stagewise.importing.trees import SourceTree, to_tree
from stagewise.model.file import ModelFileError
from stagewise.model.fitted import Model
from stagewise.model.link import Aggregation, Link
from stagewise.model.trees import assemble


@dataclass(frozen=True)
class Objective:
    """What a library's objective comes to here."""

    kind: type
    link: Link = Link.IDENTITY
    parameters: dict[str, Any] = field(default_factory=dict)  # reports choose measures by these
    link_scale: float = 1.0
    aggregation: Aggregation = Aggregation.SUM


LOGISTIC = Objective(GradientBoostingClassifier, Link.LOGISTIC)
SOFTMAX = Objective(GradientBoostingClassifier, Link.SOFTMAX)
MULTILABEL = Objective(GradientBoostingClassifier, Link.MULTILABEL)
RANKING = Objective(GradientBoostingRanker)


def regression(loss: str = "squared_error", link: Link = Link.IDENTITY) -> Objective:
    return Objective(GradientBoostingRegressor, link, {"loss": loss})


@dataclass(frozen=True)
class SourceModel:
    library: str
    objective: Objective
    columns: SourceColumns
    trees: list[SourceTree]
    baseline: np.ndarray
    trees_per_round: int
    classes: np.ndarray | None = None  # a classifier without them gets 0, 1, 2...
    history: dict[str, np.ndarray] = field(default_factory=dict)


def check_wrapper(wrapper: Any, objective: Objective, name: str, booster: str) -> None:
    """A scikit-learn wrapper may be given an objective for the other task."""
    if is_classifier(wrapper) != is_classifier(objective.kind()):
        raise ValueError(
            f"An {type(wrapper).__name__} with the objective {name!r} has no counterpart. Import "
            f"its {booster}, which becomes a {objective.kind.__name__}."
        )


def to_estimator(source: SourceModel) -> Any:
    if not source.trees:
        raise ValueError(f"This {source.library} model has no trees yet. Train it first.")
    objective, classes = source.objective, source.classes
    estimator = objective.kind(**objective.parameters)
    if objective.link is Link.MULTILABEL:
        classes = None
    elif classes is None and is_classifier(estimator):
        classes = np.arange(max(2, len(source.baseline)))
    schema, category_codes = to_schema(source.columns, source.trees)
    trees = [to_tree(tree, category_codes) for tree in source.trees]
    model = Model(
        schema,
        classes,
        seed=0,
        forest=assemble(trees, source.baseline.astype(np.float64), source.trees_per_round),
        link=objective.link,
        link_scale=float(objective.link_scale),
        aggregation=objective.aggregation,
        history=source.history,
    )
    try:  # the kernels trust a model, so it must pass the checks that a file does
        model = Model.from_state(*model.to_state())
    except ModelFileError as error:
        raise ValueError(f"This {source.library} model cannot be imported. {error}") from None
    estimator._adopt(model, {}, {IMPORTED_FROM: source.library})
    return estimator
