"""Stagewise's start-up, a fit on a busy machine, and the serial fraction of large fits.

    python benchmarks/conditions.py first_run serial_tall

The serial fraction is measured in two ways. A probe checks each millisecond whether the thread
pool has a job of several tasks in hand; all other time is serial, in Python or in compiled code.
Amdahl's law gives it from the times on one thread and on two. That figure is the higher one,
since it also counts threads that wait for memory or for the last task of a job.
"""

import ctypes
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import harness
import numba
import numpy as np
from harness import duration, ratio, run_python, seconds
from libraries import LIBRARIES
from shapes import WORKLOADS, warmed_up

from stagewise.runtime import threads

STAGEWISE = LIBRARIES["stagewise"]
TABLE = "import numpy; X = numpy.random.default_rng(0).normal(size=(2000, 20))\n"
FIT = """from stagewise import GradientBoostingClassifier
model = GradientBoostingClassifier(n_estimators=100).fit(X, X[:, 0] > X[:, 1] * X[:, 2])
model.predict_proba(X)
"""


def first_run(options):
    def run():
        with TemporaryDirectory() as cache:
            run_python("-c", TABLE + FIT, NUMBA_CACHE_DIR=cache)

    return {"import, compile, fit and predict": duration(seconds(run, options.repeats))}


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
    """A function that fits the workload, with any changes to its settings."""
    shape, settings = WORKLOADS[workload]
    X, y, _, _ = warmed_up(STAGEWISE, shape.scaled(options.scale), settings, options.seed)
    return lambda **changes: STAGEWISE.fit(replace(settings, **changes), X, y)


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


def serial_fraction(workload, options):
    fit = fit_of(workload, options)
    one, two = (seconds(partial(fit, threads=n), options.repeats) for n in (1, 2))
    serial = two * fraction_outside_jobs(partial(fit, threads=2))
    return {
        "fit on one thread, on two": f"{duration(one)}, {duration(two)}",
        "time outside parallel jobs": f"{duration(serial)} ({serial / one:.1%} of one thread's)",
        "serial fraction by Amdahl's law": f"{2 * two / one - 1:.1%}",
    }


def fraction_outside_jobs(call):
    usleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(("usleep", ctypes.CDLL(None)))

    # Compiled, because a Python thread could look only while the fit lets go of the GIL.
    @numba.njit("void(int64[:], int64[:], boolean[:])", nogil=True)
    def watch(has_job, looks, finished):
        while not finished[0]:
            usleep(1000)
            looks[int(has_job[0] != 0)] += 1

    has_job = threads._board[threads._JOB, threads._TAKEN :]
    looks, finished = np.zeros(2, np.int64), np.zeros(1, bool)
    watcher = threading.Thread(target=watch, args=(has_job, looks, finished), daemon=True)
    watcher.start()
    call()
    finished[0] = True
    watcher.join()
    return looks[0] / looks.sum()


LARGE = ["tall", "deep", "wide", "multiclass", "categorical", "sparse"]
CONDITIONS = {
    "first_run": first_run,
    "later_run": later_run,
    **{f"busy_{name}": partial(busy_core, name) for name in ["small", "medium", "tall"]},
    **{f"serial_{name}": partial(serial_fraction, name) for name in LARGE},
}


def main():
    options = harness.argument_parser(__doc__, CONDITIONS).parse_args()
    harness.print_header(["Condition", "Measure"], ["Result"])
    for row in options.rows:
        for label, result in harness.in_new_process(CONDITIONS[row], options).items():
            harness.print_row(row, label, result)


if __name__ == "__main__":
    main()
