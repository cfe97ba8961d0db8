"""Test loss with every library left at its defaults, on bundled and generated tables or yours.

    python benchmarks/defaults.py --seed 7
    python benchmarks/defaults.py --data FOLDER adult letter --libraries stagewise --set n_models=1

Without --data the tables are bundled or generated. A Parquet file needs a column `target`, which is
taken for classes if it has at most 26 values. Loss is log loss or RMSE on a quarter of the rows,
averaged over three splits for tables of under 10,000 rows. A table with a boolean column `is_test`
keeps its order, and is split by that.
"""

import argparse
import ast
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from harness import duration, print_header, print_row
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

MOST_ROWS, MOST_CLASSES = 60_000, 26
LIBRARIES = ["stagewise", "catboost", "lightgbm"]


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


def tables_in(folder, names, seed):
    for path in [folder / f"{name}.parquet" for name in names] or sorted(folder.glob("*.parquet")):
        table = pd.read_parquet(path)
        if "is_test" not in table:
            table = table.sample(min(len(table), MOST_ROWS), random_state=seed)
        yield path.stem, table.drop(columns="target"), table["target"].to_numpy()


def fitted(library, classify, X, y, changes):
    """The model's prediction function."""
    kind, prepare, arguments = "Classifier" if classify else "Regressor", lambda X: X, {}
    if library == "stagewise":
        import stagewise

        model = getattr(stagewise, f"GradientBoosting{kind}")(random_state=0)
        model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params()})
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


def splits(X, y, classify, seed):
    if "is_test" in X:
        is_test, X = X["is_test"].to_numpy(), X.drop(columns="is_test")
        yield X[~is_test], X[is_test], y[~is_test], y[is_test]
        return
    for split in range(3 if len(y) < 10_000 else 1):
        yield train_test_split(
            X, y, random_state=3 * seed + split, stratify=y if classify else None
        )


def measure(library, X, y, seed, changes):
    classify = len(np.unique(y)) <= MOST_CLASSES
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    X, losses, seconds = pd.DataFrame(X).rename(columns=str), [], []
    for X_train, X_test, y_train, y_test in splits(X, y, classify, seed):
        start = perf_counter()
        predict = fitted(library, classify, X_train, y_train, changes)
        seconds.append(perf_counter() - start)
        losses.append((log_loss if classify else root_mean_squared_error)(y_test, predict(X_test)))
    return np.mean(losses), min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="files in the folder, without .parquet")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files")
    parser.add_argument("--seed", type=int, default=0, help="draws the tables and the splits")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, for Stagewise")
    options = parser.parse_args()
    pairs = (setting.split("=", 1) for setting in options.set)
    changes = {name: ast.literal_eval(value) for name, value in pairs}
    if options.data:
        tables = tables_in(options.data, options.names, options.seed)
    else:
        tables = [*bundled_tables(), *generated_tables(np.random.default_rng(options.seed))]

    def show(name, losses, seconds):
        print_row(name, *(f"{loss:.5g}" for loss in losses), *map(duration, seconds))

    print_header(["table"], [*options.libraries, *(f"{who} fit" for who in options.libraries)])
    rows = []
    for name, X, y in tables:
        figures = [measure(who, X, y, options.seed, changes) for who in options.libraries]
        rows.append(np.transpose(figures))
        show(name, *rows[-1])
    show("geometric mean", *np.exp(np.log(rows).mean(axis=0)))


if __name__ == "__main__":
    main()
