"""SIMULATED speed-ups on many cores: a fit's measured work, replayed on ideal threads.

    python benchmarks/replay.py medium tall --threads 8 16 --data FOLDER

For each number of threads, `recording.py` times every task and every serial stretch, with and
without the GIL, and `simulation.py` schedules them. Speed-ups are over the real one-thread fit.
The real fit on two cores is there to compare with the simulated one. `adult` is the default fit
on FOLDER/adult.parquet, whose target is the column `target`. It needs Linux and Python 3.11.
"""

import statistics
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
import pandas as pd
from harness import duration, ratio, seconds
from libraries import LIBRARIES
from recording import record
from shapes import WORKLOADS, warmed_up
from simulation import Simulation

from stagewise import GradientBoostingClassifier


def fit_of(row, options):
    """A function that fits the workload on some number of threads."""
    if row == "adult":
        X = pd.read_parquet(options.data / "adult.parquet")
        X = X.sample(frac=min(options.scale, 1), random_state=options.seed)
        y = X.pop("target")
        return lambda n: GradientBoostingClassifier(n_jobs=n, random_state=options.seed).fit(X, y)
    (shape, settings), library = WORKLOADS[row], LIBRARIES["stagewise"]
    X, y, _, _ = warmed_up(library, shape.scaled(options.scale), settings, options.seed)
    return lambda n: library.fit(replace(settings, threads=n), X, y)


def wake_microseconds():
    """How long a thread that sleeps on a lock takes to run once that is released."""
    lock, times = threading.Lock(), []

    def sleep():
        with lock:
            times[-1] += time.perf_counter()

    for _ in range(200):
        sleeper = threading.Thread(target=sleep)
        with lock:
            sleeper.start()
            time.sleep(0.0005)
            times.append(-time.perf_counter())
        sleeper.join()
    return 1e6 * statistics.median(times)


def simulated_seconds(fit, n_threads, wake, repeats):
    plays = (Simulation(n_threads, wake).play(record(fit, n_threads)) for _ in range(repeats))
    return statistics.median(plays) / 1e6


def main():
    parser = harness.argument_parser(__doc__, [*WORKLOADS, "adult"])
    parser.add_argument("--threads", type=int, nargs="+", default=[8, 16, 64])
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of adult.parquet")
    options, wake = parser.parse_args(), wake_microseconds()
    counts = [2, *options.threads]
    print(f"Waking a thread takes {wake:.0f} µs here.")
    harness.print_header(["Fit"], ["1 thread", "2, real", *(f"{n}, simulated" for n in counts)])
    for row in options.rows:
        fit = fit_of(row, options)
        fit(2)
        one, two = (seconds(partial(fit, n), options.repeats) for n in (1, 2))
        times = [two, *(simulated_seconds(fit, n, wake, options.repeats) for n in counts)]
        harness.print_row(row, duration(one), *(ratio(one, each) for each in times))


if __name__ == "__main__":
    main()
