"""What LightGBM, XGBoost, CatBoost and scikit-learn call our parameters and their values."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from numbers import Integral
from typing import Any, TypeVar, cast

Fit = TypeVar("Fit", bound=Callable[..., Any])

SEE_DOCS = "See docs/from-other-libraries.md."


def _inverted(theirs_by_ours: dict[str, str]) -> dict[str, str]:
    return {theirs: ours for ours, names in theirs_by_ours.items() for theirs in names.split()}


_THEIRS = {
    "n_estimators": "max_iter iterations num_iterations num_boost_round num_round num_trees",
    "learning_rate": "eta shrinkage_rate",
    "max_leaf_nodes": "num_leaves max_leaves",
    "max_depth": "depth",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_child_weight min_samples_split",
    "l2_regularization": "reg_lambda lambda lambda_l2 l2_leaf_reg",
    "l1_regularization": "reg_alpha lambda_l1",
    "min_split_gain": "gamma min_split_loss min_gain_to_split min_impurity_decrease",
    "subsample": "bagging_fraction",
    "max_features": "colsample_bytree colsample_bylevel colsample_bynode feature_fraction "
    "feature_fraction_bynode rsm",
    "max_bins": "max_bin border_count",
    "loss": "objective loss_function",
    "quantile": "quantile_alpha",
    "tweedie_power": "tweedie_variance_power variance_power power",
    "aft_distribution": "aft_loss_distribution",
    "aft_scale": "aft_loss_distribution_scale",
    "scoring": "metric metrics eval_metric custom_metric feval",
    "ndcg_at": "eval_at ndcg_eval_at",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round od_wait",
    "n_jobs": "num_threads nthread thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent logging_level verbose_eval",
    "device": "device_type task_type",
    "estimator": "base_estimator",
}
OUR_NAMES = _inverted(_THEIRS)

_PARAMETER_ADVICE = _inverted(
    {
        "leave it out": "boosting boosting_type booster tree_method grow_policy bagging_freq "
        "subsample_freq subsample_for_bin importance_type num_class use_label_encoder "
        "force_col_wise force_row_wise deterministic allow_writing_files use_best_model "
        "first_metric_only od_type",
        "put NaN in the cells that are missing": "missing",
        "pass it to fit or to set_callbacks": "callbacks",
    }
)
_FIT_ADVICE = _inverted(
    {
        "use X_val= and y_val=": "eval_set evals valid_sets validation_data eval_X eval_y",
        "use sample_weight=": "weight weights",
        "use sample_weight_val=": "eval_sample_weight sample_weight_eval_set",
        "use offset=": "init_score base_margin baseline",
        "use offset_val=": "eval_init_score base_margin_eval_set",
        "use qid=, with a query for each row, in GradientBoostingRanker": "group group_id",
        "use qid_val=, with a query for each row": "eval_group eval_qid",
        "set warm_start=True on the fitted model, and fit again": "init_model xgb_model",
        "give X as a table with column names": "feature_name feature_names",
        "use callbacks=": "monitor callback",
        "set checkpoint= in the constructor": "save_snapshot snapshot_file",
        "use stagewise.plot after the fit": "plot",
        "leave it out": "eval_names use_best_model",
    }
)

_LOSSES = _inverted(
    {
        "loss='squared_error'": "regression regression_l2 l2 ls mse rmse l2_root multirmse "
        "mean_squared_error root_mean_squared_error reg:squarederror reg:linear",
        "loss='absolute_error'": "regression_l1 l1 lad mae mean_absolute_error reg:absoluteerror",
        "loss='huber'": "huber reg:pseudohubererror",
        "loss='quantile', with quantile=": "quantile multiquantile reg:quantileerror",
        "loss='poisson'": "poisson count:poisson",
        "loss='gamma'": "gamma reg:gamma",
        "loss='tweedie', with tweedie_power=": "tweedie reg:tweedie",
        "loss='log_loss' in GradientBoostingClassifier": "binary multiclass softmax logloss "
        "deviance crossentropy cross_entropy xentropy binary_crossentropy "
        "categorical_crossentropy binary:logistic binary:logitraw multi:softprob multi:softmax",
        "GradientBoostingRanker": "lambdarank rank_xendcg yetirank pairlogit rank:ndcg "
        "rank:pairwise rank:map",
        "loss='cox' in GradientBoostingSurvival": "cox coxph survival:cox",
        "loss='aft' in GradientBoostingSurvival": "aft survivalaft survival:aft",
    }
)
_SCORERS = _inverted(
    {
        "scoring='roc_auc'": "auc",
        "scoring='roc_auc_ovo'": "auc_mu",
        "scoring='average_precision'": "aucpr prauc",
        "scoring='accuracy'": "accuracy error merror binary_error multi_error",
        "scoring='balanced_accuracy'": "balancedaccuracy",
        "scoring='neg_log_loss'": "logloss log_loss mlogloss binary_logloss multi_logloss "
        "multiclass crossentropy cross_entropy",
        "scoring='neg_brier_score'": "brierscore",
        "scoring='f1'": "f1",
        "scoring='f1_weighted'": "totalf1",
        "scoring='precision'": "precision",
        "scoring='recall'": "recall",
        "scoring='matthews_corrcoef'": "mcc",
        "scoring='r2'": "r2",
        "scoring='neg_mean_squared_error'": "l2 mse mean_squared_error",
        "scoring='neg_root_mean_squared_error'": "rmse l2_root root_mean_squared_error",
        "scoring='neg_root_mean_squared_log_error'": "rmsle",
        "scoring='neg_mean_absolute_error'": "l1 mae mean_absolute_error",
        "scoring='neg_mean_absolute_percentage_error'": "mape",
        "scoring='neg_mean_poisson_deviance'": "poisson poisson-nloglik",
        "scoring='neg_mean_gamma_deviance'": "gamma gamma_deviance gamma-deviance gamma-nloglik",
        "scoring='loss'": "quantile huber tweedie tweedie-nloglik",
        "GradientBoostingRanker, with ndcg_at=": "ndcg map",
    }
)
_WORDS = {
    "loss": _LOSSES,
    "scoring": _SCORERS,
    "class_weight": {"balanced": "class_weight='balanced'"},
    "verbose": {"silent": "verbose=0", "verbose": "verbose=1"},
}
# What the peers mean by 0 or a negative number.
_NOT_POSITIVE = {
    "max_depth": "max_depth=None",
    "max_leaf_nodes": "max_leaf_nodes=None",
    "n_iter_no_change": "early_stopping=False",
    "n_jobs": "n_jobs=None",
    "verbose": "verbose=0",
}
_LIBRARIES = "lightgbm", "xgboost", "catboost", "optuna_integration"
_CALLBACKS = {
    "earlystop": "Set n_iter_no_change to stop early.",
    "logevaluation": "Set verbose=1 to show the losses.",
    "evaluationmonitor": "Set verbose=1 to show the losses.",
    "recordevaluation": "The losses are in history_ after the fit.",
    "checkpoint": "Set checkpoint to save as the fit goes.",
    "pruning": "For pruning, see examples/optuna_pruning.py.",
}


def our_spelling(parameter: str, value: Any) -> str | None:
    """What to write for a value that another library would take."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return _NOT_POSITIVE.get(parameter) if int(value) <= 0 else None
    if not isinstance(value, str):
        return None
    words, word = _WORDS.get(parameter, {}), value.lower()
    # Settings may follow the name, as in "Quantile:alpha=0.9" and "ndcg@5".
    return words.get(word) or words.get(word.partition(":")[0].partition("@")[0])


def advice_on(given: Mapping[str, Any], parameters: Collection[str], owner: str) -> str:
    """Empty unless some of the given names are another library's, and none of `parameters`."""
    sentences = []
    for name in (name for name in given if name not in parameters):
        if (ours := OUR_NAMES.get(name)) in parameters:
            spelling = our_spelling(OUR_NAMES[name], given[name])
            advice = f"use {ours!r}" + (f", as in {spelling}" if spelling else "")
        else:
            advice = "it has none like it" if ours else _PARAMETER_ADVICE.get(name, "")
        sentences += [f"{owner} has no parameter {name!r}; {advice}."] if advice else []
    return " ".join(sentences)


def has_peer_names(given: Mapping[str, Any]) -> bool:
    return any(name in OUR_NAMES or name in _PARAMETER_ADVICE for name in given)


def advice_on_callback(callback: Any) -> str:
    """Empty unless it is another library's. Otherwise it ends in a space."""
    if not str(getattr(callback, "__module__", "")).startswith(_LIBRARIES):
        return ""
    name = type(callback).__name__.lower()
    found = (advice for word, advice in _CALLBACKS.items() if word in name)
    return next(found, "It needs its own library.") + " "


def refusing_peer_arguments(fit: Fit) -> Fit:
    """Make `fit` answer another library's argument, or a parameter, with what to use instead."""
    own = inspect.signature(fit).parameters

    @functools.wraps(fit)
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if unknown := [name for name in keywords if name not in own]:
            parameters = self.get_params(deep=False)
            advice = (_on_argument(name, keywords[name], own, parameters) for name in unknown)
            raise TypeError(f"{type(self).__name__}.fit {' It '.join(advice)} {SEE_DOCS}")
        return fit(self, *arguments, **keywords)

    return cast(Fit, call)


def _on_argument(name: str, value: Any, own: Collection[str], parameters: Collection[str]) -> str:
    advice, ours = _FIT_ADVICE.get(name, ""), OUR_NAMES.get(name, name)
    if ours in parameters:
        spelling = our_spelling(ours, value)
        advice = f"set {ours!r} in the constructor" + (f", as in {spelling}" if spelling else "")
    elif not advice or (advice.startswith("use offset") and "offset" not in own):
        advice = f"its arguments are {', '.join(list(own)[1:])}"
    return f"has no argument {name!r}; {advice}."
