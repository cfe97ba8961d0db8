"""Fit time, test loss and workers' memory on a local Dask cluster of two one-thread workers.

    python benchmarks/cluster.py tall --libraries stagewise xgboost

The tables are arrays that the workers already hold, except "parquet": the tall table in files,
which the fit has to read. Memory is the most that a fit adds to any worker's resident memory.
"one machine" is Stagewise on arrays in this process, with as many threads as there are workers.
Run `stagewise warmup` first, so that no timing includes compilation.
"""

import logging
import statistics
import tempfile
from dataclasses import replace
from importlib import import_module
from logging.handlers import BufferingHandler
from time import perf_counter

import dask
import dask.array as da
import dask.dataframe as dd
import harness
import numpy as np
from distributed import Client, LocalCluster
from harness import ABSENT, duration, print_row, ratio
from libraries import LIBRARIES, RATE, Settings
from sklearn.metrics import log_loss
from tables import Shape, flags, named

N_WORKERS, N_PARTITIONS = 2, 20
SETTINGS = Settings(classify=True, threads=1)
TABLES = {
    "tall": (Shape(5_000_000, 28), SETTINGS),
    "parquet": (Shape(5_000_000, 28), SETTINGS),
    "small": (Shape(20_000, 28), SETTINGS),
    "wide": (Shape(50_000, 500), SETTINGS),
    "deep": (Shape(1_000_000, 28), replace(SETTINGS, leaves=255, depth=None)),
    "multiclass": (Shape(200_000, 54, classes=7, features=flags), SETTINGS),
}
CLASSIFIERS = {
    "stagewise": ("stagewise", "GradientBoostingClassifier"),
    "xgboost": ("xgboost.dask", "DaskXGBClassifier"),
    "lightgbm": ("lightgbm.dask", "DaskLGBMClassifier"),
}


def classifier(name, settings):
    module, kind = CLASSIFIERS[name]
    parameters = LIBRARIES[name].parameters(settings)
    return getattr(import_module(module), kind)(learning_rate=RATE, **parameters)


def in_memory(client, values):
    """Each worker holds every other partition."""
    workers, blocks = list(client.nthreads()), []
    for number, part in enumerate(np.array_split(values, N_PARTITIONS)):
        held = client.scatter(part, workers=[workers[number % N_WORKERS]], hash=False)
        blocks.append(da.from_delayed(held, part.shape, part.dtype))
    return da.concatenate(blocks)


def in_files(folder, X, y):
    for number, rows in enumerate(np.array_split(np.arange(len(y)), N_PARTITIONS)):
        named(X[rows]).assign(y=y[rows]).to_parquet(f"{folder}/part.{number}.parquet")
    # Dask would join the partitions of the narrow y, and the peers need them to match those of X.
    dask.config.set({"optimization.tune.active": False})
    frame = dd.read_parquet(folder)
    return frame.drop(columns="y"), frame["y"]


def held_out_loss(model, X, y):
    if hasattr(model, "get_booster"):
        return log_loss(y, model.get_booster().inplace_predict(X))
    if hasattr(model, "booster_"):
        return log_loss(y, model.booster_.predict(X))
    return log_loss(y, model.predict_proba(X))


def measure(client, name, settings, X, y, repeats):
    """The fitted model, the median time, and the memory."""
    times, added = [], []
    for _ in range(repeats):
        resident = client.run(harness.reset_peak_megabytes)
        start = perf_counter()
        model = classifier(name, settings).fit(X, y)
        times.append(perf_counter() - start)
        peaks = client.run(harness.peak_megabytes)
        added += [peaks[worker] - resident[worker] for worker in peaks]
    return model, statistics.median(times), max(added)


def traffic(log):
    sent = log.buffer[-1].args
    return (
        f"{sent['exchanges'] / sent['rounds']:.1f}",
        f"{sent['bytes'] / sent['rounds'] / 1e6:.2f} MB",
    )


def compare(client, row, sample, folder, options, log):
    if row == "parquet":
        X, y = in_files(folder, sample.X, sample.y)
    else:
        X, y = in_memory(client, sample.X), in_memory(client, sample.y)
    few = [in_memory(client, values[:20_000]) for values in (sample.X, sample.y)]
    times, settings = {}, TABLES[row][1]
    for name in options.libraries:
        classifier(name, replace(settings, rounds=2)).fit(*few)  # loads the code
        model, times[name], megabytes = measure(client, name, settings, X, y, options.repeats)
        loss = held_out_loss(model, sample.X_test, sample.y_test)
        sent = traffic(log) if name == "stagewise" else (ABSENT, ABSENT)
        print_row(row, name, duration(times[name]), f"{loss:.4f}", f"{megabytes:.0f} MB", *sent)
    if ours := times.pop("stagewise", None):
        alone = classifier("stagewise", replace(settings, threads=N_WORKERS))
        alone.fit(sample.X[:20_000], sample.y[:20_000])
        time = harness.seconds(lambda: alone.fit(sample.X, sample.y), options.repeats)
        loss = held_out_loss(alone, sample.X_test, sample.y_test)
        print_row(row, "one machine", duration(time), f"{loss:.4f}", *[ABSENT] * 3)
        fastest = min(times.values(), default=None)
        print_row(row, "fastest peer / stagewise", ratio(fastest, ours), *[ABSENT] * 4)
        print_row(row, "stagewise / one machine", ratio(ours, time), *[ABSENT] * 4)


def main():
    options = harness.argument_parser(__doc__, TABLES, CLASSIFIERS).parse_args()
    log = BufferingHandler(10_000)
    logging.getLogger("stagewise.dask").addHandler(log)
    logging.getLogger("stagewise.dask").setLevel(logging.INFO)
    figures = ["Fit", "Test loss", "Extra memory", "Exchanges a round", "Sent a round"]
    with (
        LocalCluster(
            n_workers=N_WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        harness.print_header(["Table", "Library"], figures)
        for row in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                sample = TABLES[row][0].scaled(options.scale).draw(options.seed)
                compare(client, row, sample, folder, options, log)


if __name__ == "__main__":
    main()
