"""The rows of features.py. Each takes a `Trial`, prepares, and returns the call to be timed."""

from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import run_python
from libraries import LIBRARIES, RATE, Settings, Unsupported, columns_of_type
from sklearn.model_selection import GridSearchCV, train_test_split
from tables import Shape, categories, named, numbers, words

MODEL_ROWS = 20_000  # a model that is only there to predict is fitted on no more than these


@dataclass(frozen=True)
class Trial:
    name: str
    rows: int
    seed: int
    scratch: Path
    data: Path | None
    is_large: bool = False

    @property
    def library(self):
        return LIBRARIES[self.name]

    def table(self, classes=0, features=numbers):
        X, y, _, _ = _draw(Shape(self.rows, classes=classes, features=features), self.seed)
        return X, y

    def fitted(self, X, y, **settings):
        return self.library.fit(Settings(False, **settings), X[:MODEL_ROWS], y[:MODEL_ROWS])


_draw = cache(Shape.draw)


def as_float64(X):
    return X.astype(np.float64)


def with_gaps(X):
    """Every tenth cell is missing, the first among them."""
    return np.where(np.add(*np.indices(X.shape)) % 10, X, np.nan)


def as_polars(X):
    return pl.from_pandas(X if hasattr(X, "columns") else named(X))


def as_strings(frame):
    return frame.astype(dict.fromkeys(columns_of_type(frame, "category"), "str"))


def as_polars_strings(frame):
    return as_polars(as_strings(frame))


def fit(trial, classes=0, features=numbers, form=lambda X: X, weighted=False, **settings):
    X, y = trial.table(classes, features)
    weights = np.random.default_rng(trial.seed).exponential(size=len(y)) if weighted else None
    return partial(trial.library.fit, Settings(classes > 0, **settings), form(X), y, weights)


def fit_strings(trial, form):
    X, y = trial.table(2, categories)
    X, library = form(X), trial.library
    return lambda: library.fit(Settings(True), library.accept_strings(X), y)


def fit_until_stopped(trial, splits_itself):
    """At most 100 rounds, watching a tenth of the rows."""
    X, y = trial.table(classes=2)
    run = partial(trial.library.fit, Settings(True, patience=10))
    split = partial(train_test_split, X, y, test_size=0.1, random_state=0)

    def fit_parts(X_train, X_val, y_train, y_val):
        return run(X_train, y_train, validation=(X_val, y_val))

    if not splits_itself:
        return partial(fit_parts, *split())
    return (
        partial(run, X, y)
        if trial.name in ("stagewise", "sklearn")
        else lambda: fit_parts(*split())
    )


def fit_real(trial, name, classify, rounds=100):
    """The whole set at the large size, and a sample of it at the small."""
    if trial.data is None:
        raise Unsupported
    frame = pd.read_parquet(trial.data / f"{name}.parquet")
    X = frame.sample(len(frame) if trial.is_large else trial.rows, random_state=trial.seed)
    y = X.pop("target").to_numpy()
    if classify:
        y = np.unique(y, return_inverse=True)[1]
    return partial(trial.library.fit, Settings(classify, rounds), X, y)


def grid_search(trial):
    """Two learning rates, three folds and the refit, at 30 rounds."""
    model = trial.library.make(Settings(True, rounds=30))
    search = GridSearchCV(model, {"learning_rate": [RATE, 2 * RATE]}, cv=3, error_score="raise")
    return partial(search.fit, *trial.table(classes=2))


def predict(trial, form=lambda X: X, **settings):
    X, y = trial.table()
    X = form(X)
    return partial(trial.fitted(X, y, **settings).predict, X)


def predict_strings(trial, form):
    X, y = trial.table(features=categories)
    X, library = form(X), trial.library
    model = trial.fitted(library.accept_strings(X), y)
    return lambda: model.predict(library.accept_strings(X))


def predict_classes(trial, classes):
    X, y = trial.table(classes)
    model = trial.library.fit(Settings(True, rounds=10), X[:MODEL_ROWS], y[:MODEL_ROWS])
    return partial(model.predict_proba, X)


def predict_stages(trial):
    X, y = trial.table()
    model = trial.fitted(X, y)
    return lambda: deque(trial.library.stages(model, X), maxlen=0)


def predict_one_row(trial, form=lambda X: X, features=numbers, as_dict=False, n_rows=1, **settings):
    """No peer takes a dict, so in that row they are given the frame."""
    X, y = trial.table(features=features)
    X = form(X)
    row = X.iloc[0].to_dict() if as_dict and trial.name == "stagewise" else X[:n_rows]
    return partial(trial.fitted(X, y, **settings).predict, row)


def predict_sparse_row(trial):
    X, y, _, _ = _draw(Shape(min(trial.rows, MODEL_ROWS), 5_000, 0, words), trial.seed)
    return partial(trial.fitted(X, y).predict, X[:1])


def save(trial):
    model = trial.fitted(*trial.table())
    return partial(trial.library.save, model, str(trial.scratch / "model"))


def load(trial):
    save(trial)()
    return partial(trial.library.load, str(trial.scratch / "model"))


def command(trial, action, suffix):
    """A whole process, from a file to a file. A peer runs as peer_command.py."""
    X, y = trial.table()
    frame = as_polars(X).with_columns(target=y)
    table, model, output = (trial.scratch / name for name in (f"in.{suffix}", "model", "out.csv"))
    (frame.write_csv if suffix == "csv" else frame.write_parquet)(table)
    if action == "predict":
        trial.library.save(trial.fitted(X, y), str(model))
    if trial.name != "stagewise":
        script = Path(__file__).with_name("peer_command.py")
        return partial(run_python, script, trial.name, action, table, model, output)
    if action == "predict":
        trial.fitted(frame.drop("target"), y).save(model)  # it finds columns by name
        return partial(run_python, "-m", "stagewise", "predict", model, table, "--output", output)
    settings = Settings(False)
    flags = (
        f"--target target --holdout 0 --learning-rate {RATE} --rounds {settings.rounds} "
        f"--depth {settings.depth} --leaves {settings.leaves}"
    )
    return partial(run_python, "-m", "stagewise", "fit", table, "--model", model, *flags.split())


CALLS = {
    "squared_error": fit,
    "absolute_error": partial(fit, loss="absolute_error"),
    "huber": partial(fit, loss="huber"),
    "quantile": partial(fit, loss="quantile"),
    "log_loss": partial(fit, classes=2),
    "log_loss_line_search": partial(fit, classes=2, line_search=True),
    "exponential": partial(fit, classes=2, loss="exponential"),
    "exponential_line_search": partial(fit, classes=2, loss="exponential", line_search=True),
    "custom_loss": partial(fit, loss="custom"),
    "custom_loss_line_search": partial(fit, loss="custom", line_search=True),
    "weights": partial(fit, classes=2, weighted=True),
    "weighted_absolute_error": partial(fit, loss="absolute_error", weighted=True),
    "subsample": partial(fit, subsample=0.5),
    "max_features": partial(fit, max_features=0.5),
    "early_stopping": partial(fit_until_stopped, splits_itself=True),
    "early_stopping_given_rows": partial(fit_until_stopped, splits_itself=False),
    "1000_trees": partial(fit, rounds=1000),
    "26_classes": partial(fit, classes=26, rounds=10),
    "grid_search": grid_search,
    "float64": partial(fit, form=as_float64),
    "fortran": partial(fit, form=np.asfortranarray),
    "pandas": partial(fit, form=named),
    "polars": partial(fit, form=as_polars),
    "pandas_strings": partial(fit_strings, form=as_strings),
    "polars_strings": partial(fit_strings, form=as_polars_strings),
    "covertype": partial(fit_real, name="covertype", classify=True, rounds=20),
    "fremtpl2_frequency": partial(fit_real, name="fremtpl2_frequency", classify=False),
    "predict": predict,
    "predict_float64": partial(predict, form=as_float64),
    "predict_fortran": partial(predict, form=np.asfortranarray),
    "predict_pandas": partial(predict, form=named),
    "predict_polars": partial(predict, form=as_polars),
    "predict_pandas_strings": partial(predict_strings, form=as_strings),
    "predict_polars_strings": partial(predict_strings, form=as_polars_strings),
    "predict_1000_trees": partial(predict, rounds=1000),
    "predict_defaults": partial(predict, defaults=True),
    "predict_26_classes": partial(predict_classes, classes=26),
    "staged_predict": predict_stages,
    "row_numpy": predict_one_row,
    "row_pandas": partial(predict_one_row, form=named),
    "row_polars": partial(predict_one_row, form=as_polars),
    "row_categories": partial(predict_one_row, features=categories),
    "row_dict": partial(predict_one_row, form=named, as_dict=True),
    "row_gaps": partial(predict_one_row, form=with_gaps),
    "row_sparse": predict_sparse_row,
    "row_adaboost_r2": partial(predict_one_row, adaboost=True),
    "row_defaults": partial(predict_one_row, defaults=True),
    "row_defaults_categories": partial(predict_one_row, features=categories, defaults=True),
    "ten_rows_pandas": partial(predict_one_row, form=named, n_rows=10),
    "ten_rows_polars": partial(predict_one_row, form=as_polars, n_rows=10),
    "ten_rows_categories": partial(predict_one_row, features=categories, n_rows=10),
    "save": save,
    "load": load,
    "command_fit_csv": partial(command, action="fit", suffix="csv"),
    "command_fit_parquet": partial(command, action="fit", suffix="parquet"),
    "command_predict_csv": partial(command, action="predict", suffix="csv"),
}
