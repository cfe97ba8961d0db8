"""Each library behind one interface, at settings as equal as it allows.

All use every core, a learning rate of 0.1, 255 bins, an L2 penalty of 1 and at least 20 rows a
leaf. XGBoost bounds a leaf's hessian sum and not its rows, and CatBoost's trees are symmetric.
A library is imported only when it is asked for a model.
"""

import os
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar

import numpy as np

RATE, BINS, L2, LEAF_ROWS, QUANTILE = 0.1, 255, 1.0, 20, 0.8
CORES = len(os.sched_getaffinity(0))


class Unsupported(Exception):
    """The library lacks this feature."""


@dataclass(frozen=True)
class Settings:
    classify: bool
    rounds: int = 100
    depth: int | None = 6
    leaves: int = 64
    loss: str = "usual"  # log loss or squared error
    line_search: bool = False  # for a loss whose leaves would otherwise take one Newton step
    subsample: float = 1.0
    max_features: float = 1.0
    patience: int | None = None
    adaboost: bool = False
    defaults: bool = False  # the library's own choices, in place of all the above
    threads: int = CORES


class PseudoHuber:
    """A custom loss."""

    def value(self, y, score):
        return np.sqrt(1 + (score - y) ** 2) - 1

    def gradient(self, y, score):
        return (score - y) / np.sqrt(1 + (score - y) ** 2)

    def hessian(self, y, score):
        square = 1 + (score - y) ** 2
        return 1 / (square * np.sqrt(square))


def pseudo_huber(y, score):
    """`PseudoHuber` as an objective for LightGBM and XGBoost."""
    root = np.sqrt(1 + (score - y) ** 2)
    return (score - y) / root, 1 / (root * root * root)


def exponential(y, score):
    """Only scikit-learn's slow exact booster has this loss built in, so faster peers stand in."""
    sign = 2 * y - 1
    loss = np.exp(-sign * score)
    return -sign * loss, loss


class Library:
    module: str
    prefix: str  # of its estimators' names
    losses: ClassVar[dict]  # the parameters that choose each loss
    quiet: ClassVar = {}  # the parameters that silence it
    has_line_search = has_adaboost = False
    takes_sparse = takes_categories = True

    def make(self, settings):
        if (
            (settings.loss != "usual" and settings.loss not in self.losses)
            or (settings.adaboost and not self.has_adaboost)
            # No peer searches other smooth losses, so those rows face the peers' Newton steps.
            or (settings.line_search and settings.loss == "usual" and not self.has_line_search)
        ):
            raise Unsupported
        if settings.defaults:
            return self.estimator(self.prefix, settings.classify)(**self.quiet)
        if settings.adaboost:
            parameters = self.adaboost_parameters(depth=1 if settings.classify else 3)
            parameters |= {"n_estimators": settings.rounds, "learning_rate": 1.0, "random_state": 0}
            return self.estimator("AdaBoost", settings.classify)(**parameters)
        parameters = self.parameters(settings) | self.losses.get(settings.loss, {})
        return self.estimator(self.prefix, settings.classify)(learning_rate=RATE, **parameters)

    def estimator(self, prefix, classify):
        name = prefix + ("Classifier" if classify else "Regressor")
        return getattr(import_module(self.module), name)

    def fit(self, settings, X, y, weights=None, validation=None):
        if (hasattr(X, "tocsr") and not self.takes_sparse) or (
            not self.takes_categories and columns_of_type(X, "category")
        ):
            raise Unsupported
        options = self.fit_options(X) | (self.watching(*validation) if validation else {})
        return self.make(settings).fit(X, y, sample_weight=weights, **options)

    def fit_options(self, X):
        return {}

    def watching(self, X, y):
        return {"X_val": X, "y_val": y}

    def accept_strings(self, frame):
        """What a user has to do to text columns before the library takes them."""
        if hasattr(frame, "iloc"):
            return frame.astype(dict.fromkeys(columns_of_type(frame, "str"), "category"))
        import polars

        return frame.cast({polars.String: polars.Categorical})

    def stages(self, model, X):
        return model.staged_predict(X)

    def save(self, model, path):
        model.save(path)


def columns_of_type(X, kind):
    """The names of a pandas or Polars frame's "category" or "str" columns."""
    spellings = {"category": ("category", "Categorical"), "str": ("str", "String")}[kind]
    columns = zip(X.columns, X.dtypes, strict=True) if hasattr(X, "columns") else []
    return [name for name, dtype in columns if str(dtype).startswith(spellings)]


class Stagewise(Library):
    module, prefix = "stagewise", "GradientBoosting"
    has_line_search = has_adaboost = True
    losses: ClassVar = {
        "absolute_error": {"loss": "absolute_error"},
        "huber": {"loss": "huber"},
        "quantile": {"loss": "quantile", "quantile": QUANTILE},
        "exponential": {"loss": "exponential"},
        "custom": {"loss": PseudoHuber(), "method": "newton"},
    }

    def parameters(self, settings):
        is_smooth = settings.loss in ("usual", "exponential", "custom")
        return {
            "n_estimators": settings.rounds,
            "max_depth": settings.depth,
            "max_leaf_nodes": settings.leaves,
            "min_samples_leaf": LEAF_ROWS,
            "l2_regularization": L2,
            "max_bins": BINS,
            "leaf_fit": "newton" if is_smooth and not settings.line_search else "exact",
            "subsample": settings.subsample,
            "max_features": settings.max_features,
            "early_stopping": bool(settings.patience),
            "n_iter_no_change": settings.patience or 1,
            "n_jobs": settings.threads,
            "random_state": 0,
            "verbose": 0,
        }

    def adaboost_parameters(self, depth):
        return {"max_depth": depth, "early_stopping": False, "verbose": 0}

    def accept_strings(self, frame):
        return frame

    def load(self, path):
        return import_module(self.module).load(path)


class LightGBM(Library):
    module, prefix = "lightgbm", "LGBM"
    quiet: ClassVar = {"verbose": -1}
    losses: ClassVar = {
        "absolute_error": {"objective": "l1"},
        "huber": {"objective": "huber"},
        "quantile": {"objective": "quantile", "alpha": QUANTILE},
        "exponential": {"objective": exponential},
        "custom": {"objective": pseudo_huber},
    }

    def parameters(self, settings):
        return {
            "n_estimators": settings.rounds,
            "max_depth": settings.depth or -1,
            "num_leaves": settings.leaves,
            "min_child_samples": LEAF_ROWS,
            "reg_lambda": L2,
            "max_bin": BINS,
            "subsample": settings.subsample,
            "subsample_freq": int(settings.subsample < 1),
            "feature_fraction_bynode": settings.max_features,
            "early_stopping_round": settings.patience or 0,
            "n_jobs": settings.threads,
            "verbose": -1,
        }

    def watching(self, X, y):
        return {"eval_X": X, "eval_y": y}

    def accept_strings(self, frame):
        frame = super().accept_strings(frame)
        return frame if hasattr(frame, "iloc") else frame.to_pandas()  # no Polars categories

    def stages(self, model, X):
        total = 0.0
        for stage in range(model.n_estimators_):
            total = total + model.booster_.predict(X, start_iteration=stage, num_iteration=1)
            yield total

    def save(self, model, path):
        model.booster_.save_model(path)

    def load(self, path):
        return import_module(self.module).Booster(model_file=path)


class QuantizedLightGBM(LightGBM):
    def parameters(self, settings):
        # With its default of 4 levels, the test loss is no longer LightGBM's.
        quantized = {"use_quantized_grad": True, "num_grad_quant_bins": 16}
        return super().parameters(settings) | quantized


class XGBoost(Library):
    module, prefix = "xgboost", "XGB"
    losses: ClassVar = {
        "absolute_error": {"objective": "reg:absoluteerror"},
        "huber": {"objective": "reg:pseudohubererror"},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
        "exponential": {"objective": exponential},
        "custom": {"objective": pseudo_huber},
    }

    def parameters(self, settings):
        return {
            "n_estimators": settings.rounds,
            "max_depth": settings.depth or 0,
            "max_leaves": settings.leaves,
            "grow_policy": "depthwise" if settings.depth else "lossguide",
            "min_child_weight": 1 if settings.classify else LEAF_ROWS,
            "reg_lambda": L2,
            "max_bin": BINS,
            "subsample": settings.subsample,
            "colsample_bynode": settings.max_features,
            "early_stopping_rounds": settings.patience,
            "enable_categorical": True,
            "n_jobs": settings.threads,
        }

    def watching(self, X, y):
        return {"eval_set": [(X, y)], "verbose": False}

    def stages(self, model, X):
        total = None
        for stage in range(model.n_estimators):
            total = model.predict(X, iteration_range=(stage, stage + 1), base_margin=total)
            yield total

    def save(self, model, path):
        model.save_model(f"{path}.ubj")

    def load(self, path):
        return import_module(self.module).Booster(model_file=f"{path}.ubj")


class CatBoost(Library):
    module, prefix = "catboost", "CatBoost"
    quiet: ClassVar = {"verbose": 0, "allow_writing_files": False}
    has_line_search = True  # ten Newton steps a leaf
    losses: ClassVar = {
        "absolute_error": {"loss_function": "MAE"},
        "huber": {"loss_function": "Huber:delta=1"},
        "quantile": {"loss_function": f"Quantile:alpha={QUANTILE}"},
    }

    def parameters(self, settings):
        sampling = {"bootstrap_type": "Bernoulli", "subsample": settings.subsample}
        return (sampling if settings.subsample < 1 else {"bootstrap_type": "No"}) | {
            "n_estimators": settings.rounds,
            "max_depth": settings.depth or (settings.leaves - 1).bit_length(),
            "l2_leaf_reg": L2,
            "border_count": BINS - 1,
            "leaf_estimation_iterations": 10 if settings.line_search else 1,
            "rsm": settings.max_features,
            "early_stopping_rounds": settings.patience,
            "thread_count": settings.threads,
            "allow_writing_files": False,
            "verbose": 0,
        }

    def fit_options(self, X):
        text = columns_of_type(X, "category") + columns_of_type(X, "str")
        return {"cat_features": text} if text else {}

    def watching(self, X, y):
        return {"eval_set": (X, y)}

    def accept_strings(self, frame):
        return frame

    def save(self, model, path):
        model.save_model(path)

    def load(self, path):
        return import_module(self.module).CatBoost().load_model(path)


class Bonsai(Library):
    module, prefix = "bonsai", "Bonsai"
    takes_sparse = takes_categories = False
    losses: ClassVar = {
        "absolute_error": {"objective": "mae"},
        "huber": {"objective": "huber"},
        "quantile": {"objective": "quantile", "quantile_alpha": QUANTILE},
    }

    def parameters(self, settings):
        return {
            "n_iters": settings.rounds,
            "max_depth": settings.depth or 32,
            "max_leaves": settings.leaves,
            "grower": "depthwise" if settings.depth else "leafwise",
            "max_bin": BINS,
            "subsample": settings.subsample if settings.subsample < 1 else None,
            "early_stopping_rounds": settings.patience or 0,
            "n_threads": settings.threads,
            "params": {
                "tree.min_data_in_leaf": LEAF_ROWS,
                "tree.lambda_l2": L2,
                "tree.feature_fraction": settings.max_features,
            },
        }

    def watching(self, X, y):
        return {"eval_set": (X, y)}

    def load(self, path):
        return self.estimator(self.prefix, classify=False).from_file(path)


class ScikitLearn(Library):
    module, prefix = "sklearn.ensemble", "HistGradientBoosting"
    has_adaboost, takes_sparse = True, False
    losses: ClassVar = {name: Stagewise.losses[name] for name in ("absolute_error", "quantile")}

    def parameters(self, settings):
        if settings.subsample < 1:
            raise Unsupported
        return {
            "max_iter": settings.rounds,
            "max_depth": settings.depth,
            "max_leaf_nodes": settings.leaves,
            "min_samples_leaf": LEAF_ROWS,
            "l2_regularization": L2,
            "max_bins": BINS,
            "max_features": settings.max_features,
            "early_stopping": bool(settings.patience),
            "n_iter_no_change": settings.patience or 1,
        }

    def adaboost_parameters(self, depth):
        return {}  # these depths are its defaults

    def save(self, model, path):
        import_module("joblib").dump(model, path)

    def load(self, path):
        return import_module("joblib").load(path)


LIBRARIES = {
    "stagewise": Stagewise(),
    "lightgbm": LightGBM(),
    "lightgbm_quantized": QuantizedLightGBM(),
    "xgboost": XGBoost(),
    "catboost": CatBoost(),
    "bonsai": Bonsai(),
    "sklearn": ScikitLearn(),
}
