import subprocess
import sys

# A fresh process, because other tests have already loaded kernels into this one.
SCRIPT = """
import gc
import importlib
import pickle
import re
from pathlib import Path

import numba
import numpy as np
import pandas as pd

import stagewise
from stagewise.cli import main
from stagewise.io import files, store


def kernels():
    found = [o for o in gc.get_objects() if type(o) is numba.core.registry.CPUDispatcher]
    return {f"{Path(k.__code__.co_filename).name}: {k.__qualname__}": k.signatures for k in found}


def loaded_kernels():
    return {(name, types) for name, signatures in kernels().items() for types in signatures}


assert main(["warmup"]) == 0
warm = loaded_kernels()

source = Path(stagewise.__file__).parent
for path in source.rglob("*.py"):
    if re.search("runtime.(compiling|threads) import", path.read_text("utf-8")):
        parts = path.relative_to(source.parent).with_suffix("").parts
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
unreached = [name for name, signatures in kernels().items() if not signatures]

random = np.random.default_rng(1)
numbers = random.normal(size=(20_000, 4))
frame = pd.DataFrame(numbers, columns=list("abcd"))
frame["shop"] = (frame.index % 700).astype(str)
y = numbers.sum(axis=1)
for name in [name for name in stagewise.__all__ if name.endswith(("Classifier", "Regressor"))]:
    for target in [y] if name.endswith("Regressor") else [y > 0, np.digitize(y, range(-4, 5))]:
        for X in (frame, np.asfortranarray(numbers, np.float32), (numbers > 0).astype(np.uint8)):
            model = getattr(stagewise, name)(n_estimators=3).fit(X, target)
            model.predict(X)
            model.predict(X[:1])
many = random.normal(size=(400_000, 2))
stagewise.GradientBoostingRegressor(n_estimators=1).fit(many, many[:, 0])
frame, y = frame[:600], y[:600]
grades, queries = np.digitize(y, [-1, 0, 1]), frame.index // 20
for rounds in 3, "auto":
    limits = {"n_estimators": rounds, "monotonic_cst": {"a": 1}, "interaction_cst": [["a", "b"]]}
    for loss in "poisson", "gamma", "tweedie", "quantile":
        model = stagewise.GradientBoostingRegressor(loss, **limits, learning_rate=0.5)
        model.fit(frame, np.exp(y), offset=frame.b, groups=queries).predict(frame, offset=frame.b)
        model.predict_contributions(frame)
    ranker = stagewise.GradientBoostingRanker(**limits).fit(frame, grades, qid=queries)
    ranker.score(frame, grades, qid=queries)
for target in y > 0, grades:
    model = stagewise.GradientBoostingClassifier().fit(frame, target)
    model.predict(frame[:1])
    model.predict_contributions(frame[:9])
typed = frame.astype({"shop": "category", "d": "Float32"}).assign(flag=y > 1)
for model in stagewise.GradientBoostingRegressor(), stagewise.AdaBoostClassifier(n_jobs=3):
    model.fit(typed, grades).save("m")
    for same in model, stagewise.load("m"), pickle.loads(pickle.dumps(model)):
        for rows in typed, typed[:1], typed[:1].to_dict("records")[0]:
            same.predict(rows)
        same.predict_contributions(typed[:9])
noted = frame.assign(note=[f"grade {grade} of item {at}" for at, grade in enumerate(grades)])
for target in y > 0, grades:
    model = stagewise.GradientBoostingClassifier().fit(noted, target, groups=queries)
    assert model.chosen_parameters_["text_features"] == ("note",)
    model.predict(noted[:1])
files.BATCH_ROWS, store.HELD_BYTES = 200, 0
for name, floats in ("narrow.parquet", np.float32), ("wide.parquet", np.float64):
    features = frame.astype(dict.fromkeys("abcd", floats))
    for target in y, y > 0, grades:
        features.assign(y=target).to_parquet(name)
        assert main(["fit", name, "--target", "y", "--learning-rate", "0.5", "--model", "m"]) == 0
assert warm
cold = loaded_kernels() - warm
assert not unreached and not cold, (unreached, {name for name, _ in cold})
"""


def test_no_kernel_is_left_to_compile_after_warmup(tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
