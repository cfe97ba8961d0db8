"""Stagewise's start-up, and a fit on a busy machine.

python benchmarks/conditions.py later_run busy_tall
"""

import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import harness
from harness import duration, ratio, run_python, seconds
from libraries import LIBRARIES
from shapes import WORKLOADS, warmed_up

STAGEWISE = LIBRARIES["stagewise"]
TABLE = "import numpy; X = numpy.random.default_rng(0).normal(size=(2000, 20))\n"
FIT = """from stagewise import GradientBoostingClassifier
model = GradientBoostingClassifier(n_estimators=100).fit(X, X[:, 0] > X[:, 1] * X[:, 2])
model.predict_proba(X)
"""


def later_run(options):
    programs = {
        "import, load and predict": TABLE + "import stagewise; stagewise.load('m').predict(X)",
        "`import stagewise`": "import stagewise",
        "`import sklearn.ensemble`": "import sklearn.ensemble",
        "`import sklearn`": "import sklearn",
    }
    with TemporaryDirectory() as folder:
        run_python("-c", TABLE + FIT + "model.save('m')", cwd=folder)
        return {
            label: duration(seconds(partial(run_python, "-c", program, cwd=folder), 3))
            for label, program in programs.items()
        }


def fit_of(workload, options):
    shape, settings = WORKLOADS[workload]
    X, y, _, _ = warmed_up(STAGEWISE, shape.scaled(options.scale), settings, options.seed)
    return partial(STAGEWISE.fit, settings, X, y)


def busy_core(workload, options):
    fit = fit_of(workload, options)
    alone = seconds(fit, options.repeats)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            disturbed = seconds(fit, options.repeats)
        finally:
            rival.kill()
    return {
        "fit alone": duration(alone),
        "fit beside a busy process": f"{duration(disturbed)} ({ratio(disturbed, alone)})",
    }


CONDITIONS = {
    "later_run": later_run,
    **{f"busy_{name}": partial(busy_core, name) for name in ["small", "medium", "tall"]},
}


def main():
    options = harness.argument_parser(__doc__, CONDITIONS).parse_args()
    harness.print_header(["Condition", "Measure"], ["Result"])
    for row in options.rows:
        for label, result in harness.in_new_process(CONDITIONS[row], options).items():
            harness.print_row(row, label, result)


if __name__ == "__main__":
    main()
