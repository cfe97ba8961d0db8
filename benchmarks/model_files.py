"""The size of default models' files, and how soon the command line predicts from them.

python benchmarks/model_files.py --data FOLDER california_housing letter

A Parquet file needs a column `target`, which is taken for classes unless it is numeric.
Without --data, the table is generated.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import duration, print_header, print_row, ratio, run_python, seconds

import stagewise
from stagewise.model.forest import LEAF

N_PREDICTED_ROWS = 200
REFERENCE = "import pandas, sklearn.ensemble"


def generated_table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((20_000, 8))).add_prefix("x")
    return X.assign(target=X.x0 * X.x1 + np.sin(3 * X.x2) + rng.standard_normal(len(X)) / 3)


def default_model(table, seed):
    is_numeric = table["target"].dtype.kind in "iuf"
    kind = "GradientBoostingRegressor" if is_numeric else "GradientBoostingClassifier"
    estimator = getattr(stagewise, kind)(random_state=seed)
    return estimator.fit(table.drop(columns="target"), table["target"])


def time_commands(folder, repeats):
    """Medians for `stagewise predict` and the reference, which take turns in new processes."""
    predict = "-m", "stagewise", "predict", "model", "new.csv", "--output", "out.csv"
    calls = [partial(run_python, *each, cwd=folder) for each in (predict, ("-c", REFERENCE))]
    calls[0]()  # fills the caches of kernels and bytecode
    times = [list(map(seconds, calls)) for _ in range(repeats)]
    return map(statistics.median, zip(*times, strict=True))


def measure(name, table, model, repeats):
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        saving = seconds(partial(model.save, path), repeats)
        loading = seconds(partial(stagewise.load, path), repeats)
        table.head(N_PREDICTED_ROWS).to_csv(Path(folder, "new.csv"), index=False)
        predicting, reference = time_commands(folder, repeats)
        n_leaves = np.count_nonzero(model.model_.forest.nodes["feature"] == LEAF)
        sizes = f"{n_leaves:,}", f"{path.stat().st_size / 1e6:.2f} MB"
    times = map(duration, (saving, loading, predicting))
    print_row(f"`{name}`", *sizes, *times, ratio(predicting, reference))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="of tables in the folder; by default, all")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if options.data is None:
        tables = {"generated": partial(generated_table, options.seed)}
    else:
        names = options.names or sorted(path.stem for path in options.data.glob("*.parquet"))
        tables = {n: partial(pd.read_parquet, options.data / f"{n}.parquet") for n in names}
    figures = ["leaves", "file", "`save`", "`load`", "`stagewise predict`", f"÷ `{REFERENCE}`"]
    print_header(["table"], figures)
    for name, read in tables.items():
        table = read()
        measure(name, table, default_model(table, options.seed), options.repeats)


if __name__ == "__main__":
    main()
