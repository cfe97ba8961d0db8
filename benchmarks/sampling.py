"""Each library's quickest way to a test loss, when it may draw rows by gradient and add rounds.

    python benchmarks/sampling.py tall --libraries stagewise xgboost

The loss to reach is that of LightGBM's 100 plain rounds, plus 0.2%. Trees and the learning rate are
those of shapes.py. A plain fit of 100 rounds always counts.
"""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import harness
from harness import duration, print_row, ratio
from libraries import LIBRARIES, Unsupported
from shapes import WORKLOADS, warmed_up
from sklearn.metrics import log_loss

SHAPES = "tall", "deep", "multiclass", "categorical"
FRACTIONS, ROUNDS, SLACK = (0.2, 0.08), range(100, 141, 10), 1.002


def goss(fraction):
    return {"top_rate": fraction / 2, "other_rate": fraction / 2}


def in_lightgbm(fraction):
    return {"data_sample_strategy": "goss", **goss(fraction)}


SAMPLERS = {
    "stagewise": lambda fraction: {"sampling": "gradient", "subsample": fraction},
    "lightgbm": in_lightgbm,
    "lightgbm_quantized": in_lightgbm,
    "xgboost": lambda fraction: {"sampling_method": "gradient_based", "subsample": fraction},
    "catboost": lambda fraction: {"bootstrap_type": "MVS", "subsample": fraction},
    "bonsai": lambda fraction: {"sampler": "goss"},
}


class Fit(NamedTuple):
    seconds: float
    loss: float
    fraction: float
    rounds: int


def fit(name, settings, sample, fraction=1.0):
    library = LIBRARIES[name]
    model = library.make(settings)
    if fraction < 1:
        model.set_params(**SAMPLERS[name](fraction))
        if name == "bonsai":
            rates = {f"sampler.{rate}": value for rate, value in goss(fraction).items()}
            model.set_params(params=model.params | rates)
    start = perf_counter()
    model.fit(sample.X, sample.y, **library.fit_options(sample.X))
    seconds = perf_counter() - start
    loss = log_loss(sample.y_test, model.predict_proba(sample.X_test))
    return Fit(seconds, loss, fraction, settings.rounds)


def quickest(name, row, options, target):
    """Without a target, the plain fit."""
    shape, settings = WORKLOADS[row]
    sample = warmed_up(LIBRARIES[name], shape.scaled(options.scale), settings, options.seed)
    best = fit(name, settings, sample)
    if target is None or (name == "catboost" and shape.classes > 2):  # MVS takes one score
        return best
    fit(name, replace(settings, rounds=2), sample, FRACTIONS[0])  # loads the sampler's code
    for fraction in FRACTIONS:
        for rounds in ROUNDS:
            tried = fit(name, replace(settings, rounds=rounds), sample, fraction)
            if tried.loss <= target or tried.seconds > best.seconds:
                best = min(best, tried)
                break
    return best


def main():
    options = harness.argument_parser(__doc__, SHAPES, SAMPLERS).parse_args()
    harness.print_header(["Shape", "Library"], ["Fit", "Rows drawn", "Rounds", "Test loss"])
    for row in options.rows:
        plain = harness.in_new_process(quickest, "lightgbm", row, options, None)
        target, times = SLACK * plain.loss, {}
        for name in options.libraries:
            try:
                best = harness.in_new_process(quickest, name, row, options, target)
            except Unsupported:
                continue
            times[name], drawn = best.seconds, f"{best.fraction:.0%}"
            print_row(row, name, duration(best.seconds), drawn, best.rounds, f"{best.loss:.4f}")
        if (ours := times.pop("stagewise", None)) and times:
            print_row(row, "**best peer / stagewise**", ratio(min(times.values()), ours), *"---")


if __name__ == "__main__":
    main()
