"""What the callback of examples/optuna_pruning.py adds to a fit that it does not prune.

The study has 20 finished trials for the pruner to compare with. The kinds of fit take turns.
"""

import runpy
import statistics
from pathlib import Path
from time import perf_counter

import optuna
from harness import argument_parser, duration, print_header, print_row, ratio
from tables import Shape

from stagewise import GradientBoostingRegressor

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/optuna_pruning.py"))
SHAPES = {"small": Shape(2_000, classes=0), "medium": Shape(50_000, classes=0)}
N_ROUNDS, N_FINISHED, FEWEST_REPEATS = EXAMPLE["N_ROUNDS"], 20, 9


def study_of_worse_trials():
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner())
    losses = dict.fromkeys(range(25, N_ROUNDS + 1, 25), 1e9)
    for _ in range(N_FINISHED):
        study.add_trial(optuna.trial.create_trial(value=1e9, intermediate_values=losses))
    return study


def measure(sample, repeats):
    X, y, X_val, y_val = sample
    X_val, y_val = X_val[: len(X) // 4], y_val[: len(X) // 4]
    model = GradientBoostingRegressor(
        n_estimators=N_ROUNDS, learning_rate=0.1, n_iter_no_change=N_ROUNDS, random_state=0
    )
    study = study_of_worse_trials()

    def fit(*callbacks):
        start = perf_counter()
        model.fit(X, y, X_val=X_val, y_val=y_val, callbacks=callbacks)
        return perf_counter() - start

    fit()
    times = [
        (fit(), fit(lambda round, metrics: None), fit(EXAMPLE["pruning"](study.ask())))
        for _ in range(repeats)
    ]
    return [statistics.median(each) for each in zip(*times, strict=True)]


if __name__ == "__main__":
    options = argument_parser(__doc__, SHAPES).parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print_header(["rows"], ["no callback", "an empty one", "pruning"])
    for name in options.rows:
        shape = SHAPES[name].scaled(options.scale)
        plain, *others = measure(shape.draw(options.seed), max(options.repeats, FEWEST_REPEATS))
        print_row(f"{shape.rows:,}", duration(plain), *(ratio(time, plain) for time in others))
