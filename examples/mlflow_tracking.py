"""Log a fit's parameters, losses and model with MLflow, and load the model back.

The store is a temporary folder. For a lasting one, give MLflow other paths.
"""

import os
import tempfile
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before the import, which would start it

import mlflow
import mlflow.sklearn
import numpy as np
import pandas as pd

from stagewise import GradientBoostingClassifier

random = np.random.default_rng(0)
X = pd.DataFrame({"plan": random.choice(["basic", "plus"], 500), "calls": random.gamma(2, 1, 500)})
y = X.calls + (X.plan == "basic") + random.normal(size=len(X)) > 3


def log_losses(round, metrics):
    if round % 25 == 0:
        mlflow.log_metrics(metrics, step=round)


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    experiment = mlflow.create_experiment("churn", Path(folder, "artifacts").as_uri())

    with mlflow.start_run(experiment_id=experiment) as run:
        model = GradientBoostingClassifier(random_state=0).fit(X, y, callbacks=[log_losses])
        mlflow.log_params(model.chosen_parameters_)
        logged = mlflow.sklearn.log_model(
            model,
            name="model",
            # MLflow saves with skops, which trusts no class from outside scikit-learn unless told.
            skops_trusted_types=[f"{type(model).__module__}.{type(model).__name__}"],
            # Without this, MLflow loads the model in another process to see what it imports.
            pip_requirements=["stagewise", "skops"],
        )

    losses = mlflow.MlflowClient().get_metric_history(run.info.run_id, "validation_loss")
    loaded = mlflow.sklearn.load_model(logged.model_uri)
    served = mlflow.pyfunc.load_model(logged.model_uri)  # what `mlflow models serve` calls

print("Logged validation losses:", *(f"{loss.value:.3f}" for loss in losses))
print("Same probabilities:", np.array_equal(loaded.predict_proba(X), model.predict_proba(X)))
print("Same labels when served:", np.array_equal(served.predict(X), model.predict(X)))
