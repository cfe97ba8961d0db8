"""Insurance losses, quantiles, constraints and ranking, beside the peers that have them.

    python benchmarks/practice.py frequency quantiles --data FOLDER

The folder holds Parquet files with a `target` column. Settings are those of libraries.py. Small
tables are cross-validated in five folds, and large ones tested on the first. The loss of a ranking
is 1 - NDCG at 10. `intervals` has no peer.
"""

from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from harness import argument_parser, duration, in_new_process, print_header, print_row, ratio
from libraries import LIBRARIES, RATE, Settings, Unsupported
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance, ndcg_score
from tables import Shape, named

LEVELS, N_FOLDS, CUTOFF = [0.1, 0.5, 0.9], 5, 10
OBJECTIVES = {
    "poisson": {
        "stagewise": {"loss": "poisson"},
        "lightgbm": {"objective": "poisson"},
        "xgboost": {"objective": "count:poisson"},
        "catboost": {"loss_function": "Poisson"},
        "bonsai": {"objective": "poisson"},
        "sklearn": {"loss": "poisson"},
    },
    "gamma": {
        "stagewise": {"loss": "gamma"},
        "lightgbm": {"objective": "gamma"},
        "xgboost": {"objective": "reg:gamma"},
        "sklearn": {"loss": "gamma"},
    },
    "tweedie": {
        "stagewise": {"loss": "tweedie"},
        "lightgbm": {"objective": "tweedie"},
        "xgboost": {"objective": "reg:tweedie"},
        "catboost": {"loss_function": "Tweedie:variance_power=1.5"},
    },
    "quantiles": {
        "stagewise": {"loss": "quantile", "quantile": LEVELS},
        "lightgbm": {"objective": "quantile"},
        "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": LEVELS},
        "catboost": {"loss_function": "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))},
        "bonsai": {"objective": "quantile"},
    },
    "ranking": {
        "stagewise": {},
        "lightgbm": {},
        "xgboost": {"objective": "rank:ndcg"},
        "catboost": {},
    },
}
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
OFFSET_NAMES = {
    "stagewise": "offset",
    "lightgbm": "init_score",
    "xgboost": "base_margin",
    "catboost": "baseline",
}


@dataclass(frozen=True)
class Task:
    table: str | None  # None is generated
    objective: str
    rounds: int
    depth: int
    n_folds: int = 1
    monotone: dict = field(default_factory=dict)
    has_statistics: bool = False  # in place of a column of many categories, as CatBoost always has


TASKS = {
    "frequency": Task("fremtpl2_frequency", "poisson", 100, 6),
    "monotone": Task(
        "fremtpl2_frequency", "poisson", 100, 6, monotone={"BonusMalus": 1, "Density": 1}
    ),
    "severity": Task("fremtpl2_severity", "gamma", 30, 3, N_FOLDS),
    "amount": Task("bemtpl97_amount", "tweedie", 50, 3, N_FOLDS),
    "amount_encoded": Task("bemtpl97_amount", "tweedie", 50, 3, N_FOLDS, has_statistics=True),
    "quantiles": Task("california_housing", "quantiles", 200, 6),
    "mq2008": Task("mq2008", "ranking", 100, 4, 4 * N_FOLDS),
    "ranking": Task(None, "ranking", 100, 6),
}


def splits(task, options):
    """Frames to train and to test on. A query's rows stay together, and next to each other."""
    rng = np.random.default_rng(options.seed)
    if task.table:
        frame = pd.read_parquet(options.data / f"{task.table}.parquet")
    else:
        X, merit, *_ = Shape(200_000, 40, 0).scaled(options.scale).draw(options.seed)
        grades = np.digitize(merit, np.quantile(merit, [0.5, 0.8, 0.93, 0.98]))
        frame = named(X).assign(target=grades, qid=rng.integers(len(X) // 80, size=len(X)))
    if "qid" in frame:
        frame = frame.sort_values("qid", kind="stable")
    units = pd.factorize(frame["qid"])[0] if "qid" in frame else np.arange(len(frame))
    shuffles = [rng.permutation(units.max() + 1)[units] for _ in range(0, task.n_folds, N_FOLDS)]
    tested = [shuffles[at // N_FOLDS] % N_FOLDS == at % N_FOLDS for at in range(task.n_folds)]
    return [(frame[~rows], frame[rows]) for rows in tested]


def family(name):
    return name.removesuffix("_quantized")


def features(frame, name):
    X = frame.drop(columns=["target", "exposure", "qid"], errors="ignore")
    return X if LIBRARIES[name].takes_categories else pd.get_dummies(X, dtype=np.float32)


def make(task, name, X, **more):
    if family(name) not in OBJECTIVES[task.objective]:
        raise Unsupported
    library = LIBRARIES[name]
    parameters = library.parameters(Settings(False, task.rounds, task.depth, 2**task.depth))
    parameters |= OBJECTIVES[task.objective][family(name)] | more | {"learning_rate": RATE}
    if task.has_statistics and name == "stagewise":
        parameters["derived_features"] = ["category_statistics"]
    if task.monotone:
        directions = tuple(task.monotone.get(column, 0) for column in X)
        if name == "bonsai":
            parameters["params"]["tree.monotone_constraints"] = list(directions)
        else:
            is_like_ours = name in ("stagewise", "sklearn")
            parameters["monotonic_cst" if is_like_ours else "monotone_constraints"] = directions
    if task.objective != "ranking":
        return library.estimator(library.prefix, False)(**parameters)
    parameters.pop("leaf_fit", None)
    return getattr(import_module(library.module), f"{library.prefix}Ranker")(**parameters)


def timed_fit(model, name, X, y, **options):
    start = perf_counter()
    model.fit(X, y, **LIBRARIES[name].fit_options(X), **options)
    return perf_counter() - start


def deviance(task, name, train, test):
    """Peers find no starting level beside an offset, so all get the overall rate in theirs."""
    X, X_test = features(train, name), features(test, name)
    model, exposures = (
        make(task, name, X),
        [part.get("exposure", part.target * 0 + 1.0) for part in (train, test)],
    )
    offset, test_offset = (
        np.log(e.to_numpy() * train.target.sum() / exposures[0].sum()) for e in exposures
    )
    if family(name) in OFFSET_NAMES:
        time = timed_fit(model, name, X, train.target, **{OFFSET_NAMES[family(name)]: offset})
    else:  # the same problem, as a weighted rate
        weights = np.exp(offset * (2 - POWERS[task.objective]))
        time = timed_fit(model, name, X, train.target / np.exp(offset), sample_weight=weights)
    if name in ("stagewise", "xgboost"):
        predicted = model.predict(X_test, **{OFFSET_NAMES[name]: test_offset})
    else:
        options = {"prediction_type": "Exponent"} if name == "catboost" else {}
        predicted = model.predict(X_test, **options) * np.exp(test_offset)
    return time, mean_tweedie_deviance(test.target, predicted, power=POWERS[task.objective])


def pinball(task, name, train, test):
    """LightGBM and bonsai need a model for each level."""
    X, X_test = features(train, name), features(test, name)
    level_name = {"lightgbm": "alpha", "bonsai": "quantile_alpha"}.get(family(name))
    variants = [{level_name: level} for level in LEVELS] if level_name else [{}]
    models = [make(task, name, X, **variant) for variant in variants]
    time = sum(timed_fit(model, name, X, train.target.to_numpy(float)) for model in models)
    columns = np.column_stack([model.predict(X_test) for model in models]).T
    pairs = zip(columns, LEVELS, strict=True)
    return time, np.mean([mean_pinball_loss(test.target, p, alpha=level) for p, level in pairs])


def lost_ndcg(task, name, train, test):
    X = features(train, name)
    model, sizes = make(task, name, X), train.groupby("qid").size().to_numpy()
    queries = {"lightgbm": {"group": sizes}, "catboost": {"group_id": train.qid}}
    time = timed_fit(model, name, X, train.target, **queries.get(family(name), {"qid": train.qid}))
    scored = test.assign(score=model.predict(features(test, name)), gain=2.0**test.target - 1)
    relevant = [rows for _, rows in scored.groupby("qid") if rows.gain.any()]
    return time, 1 - np.mean([ndcg_score([r.gain], [r.score], k=CUTOFF) for r in relevant])


def measure(task, name, options):
    """The median time of a fit and the mean test loss, or None if the library lacks the feature."""
    trial = {"quantiles": pinball, "ranking": lost_ndcg}.get(task.objective, deviance)
    parts = splits(task, options)
    try:
        trial(replace(task, rounds=2), name, *parts[0])  # loads the library's code
        times, losses = np.array([trial(task, name, *part) for part in parts * options.repeats]).T
    except Unsupported:
        return None
    return np.median(times), losses.mean()


def compare(row, options):
    results = {
        name: in_new_process(measure, TASKS[row], name, options) for name in options.libraries
    }
    ours = results.get("stagewise")
    for name, result in results.items():
        if result:
            against = (
                (ratio(result[0], ours[0]), f"{ours[1] / result[1] - 1:+.2%}")
                if ours and name != "stagewise"
                else ("", "")
            )
            print_row(row, name, duration(result[0]), f"{result[1]:.5g}", *against)


def intervals(options):
    from stagewise import GradientBoostingRegressor

    ((train, test),) = splits(TASKS["quantiles"], options)
    train = train.sample(frac=1, random_state=options.seed)
    fitting, calibrating = train[len(test) :], train[: len(test)]
    print_header(["loss"], ["stated coverage", "test coverage", "median width"])
    for loss in "squared_error", "quantile":
        model = GradientBoostingRegressor(
            loss, quantile=LEVELS, n_estimators=300, learning_rate=0.1, random_state=0
        )
        model.fit(features(fitting, "stagewise"), fitting.target)
        model.calibrate(calibrating, calibrating.target)
        for coverage in 0.5, 0.8, 0.9, 0.95:
            low, high = model.predict_interval(test, coverage).T
            covered = test.target.between(low, high).mean()
            print_row(loss, f"{coverage:.0%}", f"{covered:.1%}", f"{np.median(high - low):,.0f}")


def main():
    parser = argument_parser(__doc__, [*TASKS, "intervals"], LIBRARIES)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    options = parser.parse_args()
    print_header(["task", "library"], ["fit", "test loss", "our speed-up", "our loss against it"])
    for row in options.rows:
        if row in TASKS:
            compare(row, options)
    if "intervals" in options.rows:
        intervals(options)


if __name__ == "__main__":
    main()
