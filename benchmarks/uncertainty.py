"""How much of the test rows the default 80% quantile band and the default 90% interval cover.

    python benchmarks/uncertainty.py FOLDER/abalone.parquet FOLDER/wages.parquet:group=id
    python benchmarks/uncertainty.py FOLDER/air.parquet:time --seed 1

Each Parquet file needs a column `target`. Figures are means over three splits, each of which tests
on a quarter of the rows: any rows, those of a quarter of the groups, or the latest of a table that
is in time order. The last is the same each time, and only `random_state` changes. The fit is never
told of groups or time. Pinball loss is the mean for the 10, 50 and 90% quantiles.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ABSENT, print_header, print_row
from sklearn.metrics import mean_pinball_loss

from stagewise import GradientBoostingRegressor

LEVELS, COVERAGE, N_SPLITS = [0.1, 0.5, 0.9], 0.9, 3


def rows_to_test(frame, kind, rng):
    if kind == "time":
        return frame.get("is_test", np.arange(len(frame)) >= 0.75 * len(frame))
    units = pd.factorize(frame[kind.removeprefix("group=")])[0] if kind else np.arange(len(frame))
    return rng.permutation(units.max() + 1)[units] % 4 == 0


def measure(frame, kind, seed, options):
    rng = np.random.default_rng(seed)
    frame = frame if kind else frame.sample(frac=1, random_state=seed)
    is_test = rows_to_test(frame, kind, rng)
    X, y = frame.drop(columns=["target", "is_test"], errors="ignore"), frame["target"]
    training, X_test, y_test = (X[~is_test], y[~is_test]), X[is_test], y[is_test]
    settings = {"random_state": seed, "n_jobs": options.threads}

    model = GradientBoostingRegressor("quantile", quantile=LEVELS, **settings).fit(*training)
    columns = model.predict(X_test).T
    pairs = zip(columns, LEVELS, strict=True)
    pinball = np.mean([mean_pinball_loss(y_test, column, alpha=level) for column, level in pairs])
    band = y_test.between(columns[0], columns[-1]).mean()
    if options.quantiles_only:
        return band, pinball, np.nan, np.nan
    model = GradientBoostingRegressor(**settings).fit(*training)
    low, high = model.predict_interval(X_test, COVERAGE).T
    return band, pinball, y_test.between(low, high).mean(), np.median(high - low)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", help="FILE, FILE:time or FILE:group=COLUMN")
    parser.add_argument("--seed", type=int, default=0, help="draws the splits")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--quantiles-only", action="store_true")
    options = parser.parse_args()
    print_header(["table"], ["80% band", "pinball loss", "90% interval", "median width"])
    for table in options.tables:
        path, _, kind = table.partition(".parquet:")
        path = Path(path + ".parquet" if kind else path)
        frame, seeds = pd.read_parquet(path), N_SPLITS * options.seed + np.arange(N_SPLITS)
        figures = np.mean([measure(frame, kind, int(seed), options) for seed in seeds], axis=0)
        cells = map(format, figures, [".1%", ".5g", ".1%", ".4g"])
        print_row(path.stem, *(ABSENT if "nan" in cell else cell for cell in cells))


if __name__ == "__main__":
    main()
