"""A whole process with an empty kernel cache, against the same process run again.

    python -m venv fresh && fresh/bin/pip install . pandas
    fresh/bin/python benchmarks/first_run.py

It times whatever the interpreter has installed. An editable install has no precompiled kernels,
so there it shows what compiling costs.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import harness
from harness import duration, ratio, run_python

PROGRAM = """
import sys

import numpy as np
import pandas as pd

from stagewise import AdaBoostClassifier, GradientBoostingRegressor

random = np.random.default_rng(int(sys.argv[1]))
X = pd.DataFrame(random.normal(size=(2000, 8)), columns=list("abcdefgh"))
X["shop"] = pd.Categorical(random.choice(list("uvwxyz"), len(X)))
y = X["a"] * X["b"] + X["c"] + (X["shop"] == "u") + random.normal(size=len(X))
for model in GradientBoostingRegressor().fit(X, y), AdaBoostClassifier().fit(X, y > 0):
    model.predict(X)
    model.predict(X[:1])
    model.predict_contributions(X[:100])
    model.save("saved.model")
"""


def two_runs(seed):
    with TemporaryDirectory() as folder:
        for _ in range(2):
            start = perf_counter()
            run_python("-c", PROGRAM, seed, cwd=folder, NUMBA_CACHE_DIR=folder)
            yield perf_counter() - start
        yield len(list(Path(folder).rglob("*.kernel")))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the table")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of runs")
    options = parser.parse_args()
    harness.print_header([], ["First run", "Second run", "Ratio", "Kernels compiled"])
    for _ in range(options.repeats):
        first, second, compiled = two_runs(options.seed)
        harness.print_row(duration(first), duration(second), ratio(first, second), compiled)


if __name__ == "__main__":
    main()
