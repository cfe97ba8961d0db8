"""What `explain` does for an estimator."""

from typing import Any

import numpy as np

from stagewise.estimators.predicting import quantile_levels
from stagewise.explain.sampling import sampled_contributions
from stagewise.export.requirements import require_package


def explain(estimator: Any, X: Any, background: Any) -> Any:
    require_package("shap", "explain", "explain")
    from stagewise.explain.explanation import explanation

    model, table = estimator.model_, estimator._read(X)
    if not estimator._predictor.sums_trees:
        values = _sampled(estimator, table, background)
    elif background is None:
        values = estimator.predict_contributions(X)
    else:
        raise ValueError(
            "This model is explained exactly, from its trees, and takes no background. To compare "
            "with background rows, use shap_explainer."
        )
    names = list(map(str, output_labels(estimator)))
    return explanation(model, estimator._flat(X), table, values, names)


def _sampled(estimator: Any, table: Any, background: Any) -> np.ndarray:
    if background is None and table.n_rows == 1:
        raise ValueError(
            "This model is not a sum of built-in trees, so a row is explained by comparing it "
            "with others. Pass more rows, or typical ones as background=."
        )
    others = table if background is None else estimator._read(background)
    model, pool = estimator.model_, estimator._pool
    values = sampled_contributions(model, estimator._predictor, table, others, pool)
    return estimator._as_scored(values, axis=1) if values.shape[1] > 1 else values[:, 0]


def output_labels(estimator: Any) -> list[Any]:
    """The class, target, label or quantile that each of several scores belongs to."""
    model = estimator.model_
    if model.classes is not None:
        return list(model.classes.tolist())
    count, levels = len(model.forest.baseline), quantile_levels(estimator)
    if len(levels) == count:
        return [f"quantile {level:g}" for level in levels]
    names = estimator.metadata_.get("target")
    is_named = isinstance(names, list) and len(names) == count
    return names if is_named else [f"output {at}" for at in range(count)]
