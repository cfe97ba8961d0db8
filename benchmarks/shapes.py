"""Fit time, extra memory, prediction time and test loss on tables of many shapes.

    python benchmarks/shapes.py tall wide --libraries stagewise lightgbm

Test loss is log loss or mean squared error, and the error rate for AdaBoost's classifiers.
The last line of each shape is the best peer's figure divided by Stagewise's.
Run `stagewise warmup` first, so that no timing includes compilation.
"""

from dataclasses import replace
from typing import NamedTuple

import harness
from harness import duration, print_row, ratio, seconds
from libraries import LIBRARIES, Settings, Unsupported
from sklearn.metrics import log_loss, mean_squared_error, zero_one_loss
from tables import Shape, categories, flags, words


def workload(shape, **settings):
    return shape, Settings(classify=shape.classes > 0, **settings)


WORKLOADS = {
    "small": workload(Shape(2_000)),
    "medium": workload(Shape(50_000, classes=0)),
    "tall": workload(Shape(1_000_000, 28)),
    "deep": workload(Shape(1_000_000, 28), leaves=255, depth=None),
    "wide": workload(Shape(50_000, 500, classes=0)),
    "multiclass": workload(Shape(200_000, 54, classes=7, features=flags)),
    "categorical": workload(Shape(500_000, 16, features=categories)),
    "sparse": workload(Shape(100_000, 5_000, features=words)),
    "tall_defaults": workload(Shape(1_000_000, 28), defaults=True),
    "adaboost_small": workload(Shape(2_000), adaboost=True),
    "adaboost_medium": workload(Shape(50_000), adaboost=True),
    "adaboost_regression": workload(Shape(50_000, classes=0), adaboost=True),
    "adaboost_multiclass": workload(Shape(50_000, 54, classes=7, features=flags), adaboost=True),
}


class Figures(NamedTuple):
    fit: float
    megabytes: float
    batch: float
    one_row: float
    loss: float


def warmed_up(library, shape, settings, seed):
    """A sample of the shape, once a short fit has loaded the code and started the threads."""
    library.make(settings)  # refuses before any rows are drawn
    sample = shape.draw(seed)
    library.fit(replace(settings, rounds=2), sample.X[:20_000], sample.y[:20_000])
    return sample


def measure(name, shape, settings, options):
    library = LIBRARIES[name]
    X, y, X_test, y_test = warmed_up(library, shape.scaled(options.scale), settings, options.seed)
    model = None

    def fit():
        nonlocal model
        model = None  # or the last model would count as memory of this fit
        model = library.fit(settings, X, y)

    fit_time, megabytes = harness.seconds_and_megabytes(fit, options.repeats)
    predict = model.predict_proba if settings.classify else model.predict
    if settings.adaboost and settings.classify:
        loss = zero_one_loss(y_test, model.predict(X_test))
    else:
        loss = (log_loss if settings.classify else mean_squared_error)(y_test, predict(X_test))
    row = X_test[:1]
    batch, one_row = seconds(lambda: predict(X_test), 3), seconds(lambda: predict(row), 5)
    return Figures(fit_time, megabytes, batch, one_row, loss)


def compare(row, options):
    results = {}
    for name in options.libraries:
        try:
            results[name] = harness.in_new_process(measure, name, *WORKLOADS[row], options)
        except Unsupported:
            continue
        fit, megabytes, batch, one_row, loss = results[name]
        times = duration(fit), f"{megabytes:.0f} MB", duration(batch), duration(one_row)
        print_row(row, name, *times, f"{loss:.4f}")
    ours = results.pop("stagewise", None)
    if ours and results:
        best = map(min, zip(*results.values(), strict=True))
        print_row(row, "**best peer / stagewise**", *map(ratio, best, ours))


def main():
    options = harness.argument_parser(__doc__, WORKLOADS, LIBRARIES).parse_args()
    figures = ["Fit", "Extra memory", "Predict test rows", "Predict one row", "Test loss"]
    harness.print_header(["Shape", "Library"], figures)
    for row in options.rows:
        compare(row, options)


if __name__ == "__main__":
    main()
