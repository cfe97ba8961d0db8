"""Imported models beside the libraries that fitted them: batch predictions and explanations.

    python benchmarks/importing.py [ROW ...]

Each library fits 100 rounds at its own defaults. Its answers are checked against ours before it is
timed. scikit-learn has no explanations of its own, so shap's TreeExplainer stands in.
"""

from functools import partial

import harness
import numpy as np
import pandas as pd
import scipy.sparse
import shap
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from xgboost import XGBClassifier, XGBRegressor

from stagewise import import_model

N_FITTED, N_PREDICTED, N_EXPLAINED = 10_000, 100_000, 1_000
ROWS = {
    "lightgbm": (LGBMRegressor(verbose=-1), "numbers"),
    "lightgbm_classes": (LGBMClassifier(verbose=-1), "numbers"),
    "lightgbm_categories": (LGBMRegressor(verbose=-1), "categories"),
    "lightgbm_sparse": (LGBMRegressor(verbose=-1), "sparse"),
    "xgboost": (XGBRegressor(), "numbers"),
    "xgboost_classes": (XGBClassifier(), "numbers"),
    "xgboost_categories": (XGBRegressor(enable_categorical=True), "categories"),
    "xgboost_sparse": (XGBRegressor(), "sparse"),
    "sklearn_histogram": (HistGradientBoostingRegressor(early_stopping=False), "numbers"),
    "sklearn_exact": (GradientBoostingRegressor(), "numbers"),
}


def make_table(kind, n_rows, rng):
    """30 columns, of which 10 may be categories; or 300 with a twentieth of the cells stored."""
    if kind == "sparse":
        X = scipy.sparse.csr_matrix(scipy.sparse.random_array((n_rows, 300), density=0.05, rng=rng))
    else:
        X = rng.normal(size=(n_rows, 30)).astype(np.float32)
    y = np.sin(X @ rng.normal(size=(X.shape[1], 8)) / 4).sum(axis=1)
    if kind == "categories":
        X, labels = pd.DataFrame(X).add_prefix("x"), [f"level {at}" for at in range(20)]
        for name in X.columns[:10]:
            X[name] = pd.qcut(X[name], 20, rng.permutation(labels)).cat.as_unordered()
    return X, y


def own_explainer(model):
    if hasattr(model, "booster_"):
        return partial(model.predict, pred_contrib=True)
    if hasattr(model, "get_booster"):
        predict = partial(model.get_booster().predict, pred_contribs=True)
        return lambda X: predict(xgboost.DMatrix(X, enable_categorical=True))
    return partial(shap.TreeExplainer(model).shap_values, check_additivity=False)


def compare(ours, theirs, X, repeats):
    """Their time, ours, and the lead."""
    expected = theirs(X[:100])
    expected = expected.toarray() if scipy.sparse.issparse(expected) else expected
    found, expected = (each.reshape(100, -1) for each in (ours(X[:100]), expected))
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-5)
    times = [harness.seconds(partial(call, X), repeats) for call in (theirs, ours)]
    return *map(harness.duration, times), harness.ratio(*times)


def main():
    options = harness.argument_parser(__doc__, ROWS).parse_args()
    harness.print_header(
        ["Model"], ["Import", "Predict: source", "ours", "lead", "Explain: source", "ours", "lead"]
    )
    for name in options.rows:
        (source, kind), rng = ROWS[name], np.random.default_rng(options.seed)
        X, y = make_table(kind, max(N_FITTED, round(N_PREDICTED * options.scale)), rng)
        method = "predict_proba" if is_classifier(source) else "predict"
        y = pd.qcut(y, 3, labels=False) if is_classifier(source) else y
        model = import_model(source.fit(X[:N_FITTED], y[:N_FITTED]))
        explainers = model.predict_contributions, own_explainer(source)
        harness.print_row(
            name,
            harness.duration(harness.seconds(partial(import_model, source))),
            *compare(getattr(model, method), getattr(source, method), X, options.repeats),
            *compare(*explainers, X[:N_EXPLAINED], options.repeats),
        )


if __name__ == "__main__":
    main()
