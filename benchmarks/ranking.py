"""NDCG at 10 beside CatBoost's YetiRank, at the defaults and with 100 rounds of depth 4.

    python benchmarks/ranking.py FOLDER/mq2008.parquet --seeds 0 1 2 3

The file needs the columns `target` and `qid`. Each seed deals the queries to five folds. Queries
with no relevant row are left out. The error is that of the mean difference from the first row,
over the queries, so it says what another sample of queries might give.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostRanker
from harness import print_header, print_row
from sklearn.metrics import ndcg_score

from stagewise import GradientBoostingRanker

N_FOLDS, CUTOFF = 5, 10
FIXED = {"n_estimators": 100, "max_depth": 4, "learning_rate": 0.1}


def stagewise(X, y, queries, seed, is_fixed):
    settings = FIXED | {"l2_regularization": 1} if is_fixed else {}
    return GradientBoostingRanker(random_state=seed, **settings).fit(X, y, qid=queries)


def catboost(X, y, queries, seed, is_fixed):
    own = {"l2_leaf_reg": 1, "border_count": 254, "bootstrap_type": "No"}
    model = CatBoostRanker(verbose=0, allow_writing_files=False, **FIXED | own if is_fixed else {})
    return model.fit(X, y, group_id=queries)


def ndcg_of_each_query(frame, fit, is_fixed, seed):
    X, y = frame.drop(columns=["target", "qid"]).to_numpy(float), frame["target"].to_numpy(float)
    queries, scores = pd.factorize(frame["qid"])[0], np.empty(len(y))
    folds = np.random.default_rng(seed).permutation(queries.max() + 1)[queries] % N_FOLDS
    for is_test in folds == np.arange(N_FOLDS)[:, None]:
        model = fit(X[~is_test], y[~is_test], queries[~is_test], seed, is_fixed)
        scores[is_test] = model.predict(X[is_test])
    relevant = (queries == query for query in np.unique(queries[y > 0]))
    return [ndcg_score([2 ** y[rows] - 1], [scores[rows]], k=CUTOFF) for rows in relevant]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    options = parser.parse_args()
    frame, first = pd.read_parquet(options.table).sort_values("qid", kind="stable"), None
    print_header(["library", "settings"], ["NDCG", "standard error"])
    for is_fixed in False, True:
        for fit in stagewise, catboost:
            found = [ndcg_of_each_query(frame, fit, is_fixed, seed) for seed in options.seeds]
            ndcgs = np.mean(found, axis=0)
            first = ndcgs if first is None else first
            error = np.std(ndcgs - first, ddof=1) / np.sqrt(len(ndcgs))
            settings = "fixed" if is_fixed else "defaults"
            print_row(fit.__name__, settings, f"{ndcgs.mean():.3f}", f"{error:.3f}")


if __name__ == "__main__":
    main()
