"""Test loss with every library left at its defaults, on bundled, generated and your own tables.

    python benchmarks/defaults.py --data FOLDER --seed 7

Each Parquet file in the folder needs a column `target`. Loss is log loss or RMSE, shown as a
ratio to the best peer's on that table.
"""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from harness import duration, print_header, print_row
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

MOST_ROWS, MOST_CLASSES = 20_000, 26


def bundled_tables():
    for name in ["breast_cancer", "diabetes", "digits", "wine"]:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, X, y


def generated_tables(rng):
    X = rng.normal(size=(8_000, 12))
    a, b, c, d = X.T[:4]
    signal, chance = a + np.sin(2 * b) + c * (d > 0), rng.logistic(size=len(X))
    yield "pure noise", X, chance > 1
    yield "rare positives", X, 2 * signal + chance > 7
    yield "sharp steps", X, (a > 0.3) + 2.0 * (b > 1) * (c < 0) + 0.05 * chance
    yield (
        "few of many columns",
        np.hstack([X, rng.normal(size=(8_000, 150))])[:2_000],
        (signal + chance / 2)[:2_000],
    )
    shop = (rng.random(len(X)) ** 3 * 1_500).astype(int)
    frame = pd.DataFrame(X).add_prefix("x")
    yield (
        "an id column",
        frame.assign(id=pd.Categorical(frame.index.astype(str))),
        2 * signal + chance > 0,
    )
    with_shop = frame.assign(shop=pd.Categorical(shop.astype(str)))
    yield "many categories", with_shop, signal + rng.normal(size=1_500)[shop] + chance / 2
    yield "friedman", *datasets.make_friedman1(4_000, noise=1.0, random_state=rng.integers(2**31))


def tables_in(folder, seed):
    for path in sorted(folder.glob("*.parquet")) if folder else []:
        table = pd.read_parquet(path)
        table = table.sample(min(len(table), MOST_ROWS), random_state=seed)
        yield path.stem, table.drop(columns="target"), table["target"].to_numpy()


def fitted(library, classify, X, y):
    """The model's prediction function."""
    kind, prepare, arguments = "Classifier" if classify else "Regressor", lambda X: X, {}
    if library == "stagewise":
        import stagewise

        model = getattr(stagewise, f"GradientBoosting{kind}")(random_state=0)
    elif library == "lightgbm":
        import lightgbm

        model = getattr(lightgbm, f"LGBM{kind}")(verbose=-1)
    else:
        import catboost

        model = getattr(catboost, f"CatBoost{kind}")(verbose=0, allow_writing_files=False)
        arguments["cat_features"] = categories = list(X.select_dtypes("category"))

        def prepare(X):
            return X.assign(**{name: X[name].cat.codes for name in categories})

    model.fit(prepare(X), y, **arguments)
    return lambda X: (model.predict_proba if classify else model.predict)(prepare(X))


def measure(library, X, y, seed):
    classify = len(np.unique(y)) <= MOST_CLASSES
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    X_train, X_test, y_train, y_test = train_test_split(
        pd.DataFrame(X).rename(columns=str), y, random_state=seed, stratify=y if classify else None
    )
    start = perf_counter()
    predict = fitted(library, classify, X_train, y_train)
    seconds = perf_counter() - start
    return (log_loss if classify else root_mean_squared_error)(y_test, predict(X_test)), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of Parquet files")
    parser.add_argument("--seed", type=int, default=0, help="draws the tables and the split")
    options, libraries = parser.parse_args(), ["stagewise", "catboost", "lightgbm"]
    generated = generated_tables(np.random.default_rng(options.seed))
    print_header(["table"], [*libraries, *(f"{name} fit" for name in libraries)])
    rows = []
    for name, X, y in [*bundled_tables(), *generated, *tables_in(options.data, options.seed)]:
        losses, seconds = np.transpose([measure(who, X, y, options.seed) for who in libraries])
        rows.append([losses / losses[1:].min(), seconds])
        print_row(name, *(f"{ratio:.3f}" for ratio in rows[-1][0]), *map(duration, seconds))
    ratios, seconds = np.exp(np.log(rows).mean(axis=0))
    print_row("geometric mean", *(f"{ratio:.3f}" for ratio in ratios), *map(duration, seconds))


if __name__ == "__main__":
    main()
