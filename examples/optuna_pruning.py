"""Tune with Optuna, which abandons a trial whose validation loss falls behind the others'."""

import optuna
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from stagewise import GradientBoostingRegressor

N_ROUNDS = 200


def pruning(trial, every=25):
    """A callback. Asking Optuna can take as long as a round does, so it is not asked each time."""

    def callback(round, metrics):
        if round % every == 0:
            trial.report(metrics["validation_loss"], round)
            if trial.should_prune():
                raise optuna.TrialPruned

    return callback


def tune(X, y, n_trials):
    X, X_val, y, y_val = train_test_split(X, y, random_state=0)

    def objective(trial):
        model = GradientBoostingRegressor(
            n_estimators=N_ROUNDS,
            learning_rate=trial.suggest_float("learning_rate", 0.01, 0.5, log=True),
            max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 4, 64, log=True),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 100, log=True),
            random_state=0,
        )
        model.fit(X, y, X_val=X_val, y_val=y_val, callbacks=[pruning(trial)])
        return model.history_["validation_loss"].min()

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0), pruner=optuna.pruners.MedianPruner()
    )
    study.optimize(objective, n_trials)
    return study


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = tune(*make_friedman1(2000, noise=1.0, random_state=0), n_trials=20)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"{len(pruned)} of {len(study.trials)} trials were pruned.")
    print(f"The best had a loss of {study.best_value:.3f}, with {study.best_params}.")
