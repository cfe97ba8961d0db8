"""What LightGBM, XGBoost, CatBoost and scikit-learn call our parameters."""

from collections.abc import Collection, Iterable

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
    "scoring": "metric eval_metric",
    "ndcg_at": "eval_at ndcg_eval_at",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round od_wait",
    "n_jobs": "num_threads nthread thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent logging_level",
    "device": "device_type task_type",
    "estimator": "base_estimator",
}
OUR_NAMES = {theirs: ours for ours, names in _THEIRS.items() for theirs in names.split()}


def advice_on(given: Iterable[str], parameters: Collection[str], owner: str) -> str:
    """Empty unless some of the given names are another library's for one of `parameters`."""
    return " ".join(
        f"{owner} has no parameter {name!r}; use {OUR_NAMES[name]!r}."
        for name in given
        if name not in parameters and OUR_NAMES.get(name) in parameters
    )
