"""The models that are kept on disk. Run this file to write those that a new format version needs.

Files that exist are never rewritten: every later version must open them as they are.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import stagewise as sw
from stagewise.model.file import FORMAT_VERSION

HERE = Path(__file__).parent
ROWS = np.arange(400)
# Plain arithmetic, so that the table does not depend on any random generator's version.
TABLE = pd.DataFrame(
    {
        "number": np.where(ROWS % 11 == 0, np.nan, (ROWS * 37 % 101) / 10),
        "other": (ROWS * 53 % 97) / 7,
        "large": 2**60 + ROWS % 9,
        "flag": ROWS % 3 == 0,
        "colour": np.array(["red", "green", "青", None], object)[ROWS * 7 % 13 % 4],
        "shop": [f"shop {number}" for number in ROWS * 31 % 70],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS * 29 % 365, unit="D"),
    }
)
# What format 2 added: a time zone, an order, free text and a column with no values.
WIDER = TABLE.assign(
    moment=pd.date_range("2024-03-01", periods=400, freq="137min", tz="Europe/Paris"),
    size=pd.Categorical.from_codes(ROWS * 5 % 7 % 3, ["small", "medium", "large"], ordered=True),
    note=[f"the customer rang about order {number}" for number in ROWS % 5],
    blank=np.nan,
)
AMOUNT = (
    TABLE["number"].fillna(12)
    + TABLE["other"] / 3
    + 4 * (TABLE["colour"] == "red")
    + ROWS * 31 % 70 % 9
).to_numpy() + ROWS % 9 / 2
WIDER_AMOUNT = WIDER["moment"].dt.hour + 9 * WIDER["size"].cat.codes + 4 * (ROWS % 5)
GRADE = np.digitize(AMOUNT, [12, 17])
LABEL = np.array(["low", "middle", "high"])[GRADE]
OFFSET = np.log1p(ROWS % 4)
CHECKED = slice(0, None, 16)


def cases():
    """Each model, with its target and its other arguments to `fit`."""
    small = {"n_estimators": 3, "max_leaf_nodes": 5, "min_samples_leaf": 5, "random_state": 0}
    every_kind = ["calendar", "category_statistics", "components", "pairs"]
    regressor, classifier = sw.GradientBoostingRegressor, sw.GradientBoostingClassifier
    return {
        "squared_error": (regressor(**small), AMOUNT, {}),
        "fold_ensemble": (regressor(n_models=2, derived_features=every_kind, **small), AMOUNT, {}),
        "poisson_offset": (regressor("poisson", **small), AMOUNT.round(), {"offset": OFFSET}),
        "quantiles": (regressor("quantile", quantile=[0.1, 0.9], **small), AMOUNT, {}),
        "two_targets": (regressor(**small), np.column_stack([AMOUNT, GRADE]), {}),
        "calibrated": (regressor(**small), AMOUNT, {}),
        "binary": (classifier(**small), GRADE > 0, {}),
        "exponential": (classifier("exponential", **small), GRADE > 0, {}),
        "multiclass": (classifier(**small), LABEL, {}),
        "vector_leaves": (classifier(vector_leaves=True, **small), LABEL, {}),
        "ranker": (sw.GradientBoostingRanker(**small), GRADE, {"qid": ROWS // 10}),
        "samme": (sw.AdaBoostClassifier(**small), LABEL, {}),
        "real": (sw.AdaBoostClassifier(algorithm="real", **small), LABEL, {}),
        "gentle": (sw.AdaBoostClassifier(algorithm="gentle", **small), GRADE > 0, {}),
        "logitboost": (sw.LogitBoostClassifier(**small), LABEL, {}),
        "r2": (sw.AdaBoostRegressor(**small), AMOUNT, {}),
        "wider": (
            regressor(derived_features=["calendar"], monotonic_cst={"size": 1}, **small).set_params(
                max_leaf_nodes=20
            ),
            WIDER_AMOUNT,
            {},
        ),
    }


def table_for(name):
    return WIDER if name == "wider" else TABLE


def observe(name, model):
    """What a user can see of a model, as JSON."""
    rows = table_for(name)[CHECKED]
    options = {"offset": OFFSET[CHECKED]} if "offset" in name else {}
    seen = {"predict": model.predict(rows, **options), "importances": model.feature_importances_}
    if hasattr(model, "predict_proba"):
        seen["predict_proba"] = model.predict_proba(rows)
    if name == "calibrated":
        seen["predict_interval"] = model.predict_interval(rows)
    seen |= {f"history {key}": values for key, values in model.history_.items()}
    return {key: values.tolist() for key, values in seen.items()}


def write_missing():
    folder = HERE / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, (model, y, arguments) in cases().items():
        if not (folder / f"{name}.model").exists():
            model.fit(table_for(name), y, **arguments)
            if name == "calibrated":
                model.calibrate(TABLE, AMOUNT[::-1] / 10 + AMOUNT)
            model.save(folder / f"{name}.model")
            (folder / f"{name}.json").write_text(json.dumps(observe(name, model)) + "\n")


if __name__ == "__main__":
    write_missing()
