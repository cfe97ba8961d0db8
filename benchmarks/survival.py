"""Survival: concordance at each library's defaults, and the time of a fit at equal settings.

The tables come with scikit-survival. "speed" is a made-up table of 200,000 rows by 30 columns.
"""

from functools import partial

import numpy as np
import pandas as pd
import xgboost
from harness import argument_parser, duration, print_header, print_row, ratio, seconds
from sklearn.model_selection import StratifiedKFold
from sksurv import datasets
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from stagewise import GradientBoostingSurvival

TABLES = {
    "gbsg2": datasets.load_gbsg2,
    "whas500": datasets.load_whas500,
    "flchain": datasets.load_flchain,
}
N_FOLDS, N_ROUNDS, RATE, DEPTH = 5, 100, 0.1, 6


def events_and_times(y):
    return [y[name] for name in y.dtype.names]


def as_numbers(X, new_X):
    """scikit-survival takes neither categories nor gaps."""
    X, new_X = (pd.get_dummies(table, dtype=float) for table in (X, new_X))
    return X.fillna(X.median()), new_X.fillna(X.median())


def stagewise_risks(loss, X, y, new_X, seed):
    if loss == "aft":
        y = Surv.from_arrays(*above_zero(y))
    return GradientBoostingSurvival(loss, random_state=seed).fit(X, y).predict(new_X)


def above_zero(y):
    """Neither a logarithm nor XGBoost's sign for censoring can take a time of 0."""
    events, times = events_and_times(y)
    return events, np.maximum(times, times[times > 0].min() / 2)


def fit_xgboost(loss, X, y, **parameters):
    events, times = above_zero(y)
    labels = {"label": np.where(events, times, -times)}
    if loss == "aft":
        labels = {"label_lower_bound": times, "label_upper_bound": np.where(events, times, np.inf)}
    rows = xgboost.QuantileDMatrix(X, enable_categorical=True, **labels)
    return xgboost.train({"objective": f"survival:{loss}", **parameters}, rows, N_ROUNDS)


def xgboost_risks(loss, X, y, new_X, seed):
    scores = fit_xgboost(loss, X, y, seed=seed).inplace_predict(new_X, predict_type="margin")
    return -scores if loss == "aft" else scores


def sksurv_risks(kind, X, y, new_X, seed):
    X, new_X = as_numbers(X, new_X)
    return kind(random_state=seed).fit(X, y).predict(new_X)


LIBRARIES = {
    "stagewise": partial(stagewise_risks, "cox"),
    "stagewise-aft": partial(stagewise_risks, "aft"),
    "xgboost": partial(xgboost_risks, "cox"),
    "xgboost-aft": partial(xgboost_risks, "aft"),
    "sksurv": partial(sksurv_risks, GradientBoostingSurvivalAnalysis),
    "sksurv-forest": partial(sksurv_risks, partial(RandomSurvivalForest, low_memory=True)),
}


def concordance(table, library, seed):
    X, y = TABLES[table]()
    X = X.drop(columns="chapter", errors="ignore")  # the cause of death gives the event away
    figures = []
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    for known, new in folds.split(X, events_and_times(y)[0]):
        risks = LIBRARIES[library](X.iloc[known], y[known], X.iloc[new], seed)
        figures.append(concordance_index_censored(*events_and_times(y[new]), risks)[0])
    return np.mean(figures)


def compare_concordance(tables, libraries, seed):
    print_header(["table"], libraries)
    figures = []
    for table in tables:
        figures.append([concordance(table, library, seed) for library in libraries])
        print_row(table, *(f"{figure:.4f}" for figure in figures[-1]))
    print_row("mean", *(f"{figure:.4f}" for figure in np.mean(figures, axis=0)))


def made_up(n_rows, random):
    """Weibull times, of which about 40% are censored."""
    X = random.normal(size=(n_rows, 30)).astype(np.float32)
    risks = X[:, 0] * X[:, 1] / 2 + np.sin(2 * X[:, 2:10]).sum(axis=1) / 2
    failures = np.sqrt(random.exponential(size=n_rows) / np.exp(risks))
    censorings = random.exponential(1.8, n_rows)
    return X, Surv.from_arrays(failures <= censorings, np.minimum(failures, censorings))


def compare_speed(n_rows, seed, repeats):
    random = np.random.default_rng(seed)
    (X, y), (new_X, new_y) = made_up(n_rows, random), made_up(5000, random)
    print_header(["loss"], ["stagewise", "xgboost", "speed-up", "our concordance", "theirs"])
    for loss, sign in ("cox", 1), ("aft", -1):
        # The rest are XGBoost's defaults.
        settings = {"min_samples_leaf": 1, "l2_regularization": 1.0, "aft_scale": 1.0}
        ours = GradientBoostingSurvival(
            loss, n_estimators=N_ROUNDS, learning_rate=RATE, max_depth=DEPTH, **settings
        )
        ours.fit(X[:2000], y[:2000])  # loads the kernels
        theirs = []

        def fit_theirs(loss=loss, theirs=theirs):
            theirs.append(fit_xgboost(loss, X, y, eta=RATE, max_depth=DEPTH))

        times = seconds(partial(ours.fit, X, y), repeats), seconds(fit_theirs, repeats)
        risks = ours.predict(new_X), sign * theirs[0].inplace_predict(new_X, predict_type="margin")
        scores = [concordance_index_censored(*events_and_times(new_y), own)[0] for own in risks]
        print_row(loss, *map(duration, times), ratio(*times[::-1]), *(f"{s:.4f}" for s in scores))


if __name__ == "__main__":
    options = argument_parser(__doc__, [*TABLES, "speed"], LIBRARIES).parse_args()
    if tables := [row for row in options.rows if row in TABLES]:
        compare_concordance(tables, options.libraries, options.seed)
    if "speed" in options.rows:
        compare_speed(round(200_000 * options.scale), options.seed, options.repeats)
