"""From the arguments of `fit` to training rows, validation rows, and a model to add rounds to."""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import is_classifier
from sklearn.utils import check_random_state, get_tags

from stagewise.data.checksums import checksum, table_checksum
from stagewise.data.row_metadata import RowMetadata
from stagewise.data.target_forms import TargetForm
from stagewise.data.training import (
    TrainingSet,
    read_further_set,
    read_labelled_set,
    read_training_set,
)
from stagewise.estimators.scorers import stopping_scorer
from stagewise.estimators.tasks import target_form
from stagewise.model.fitted import Model
from stagewise.training.warm_start import moved_to_rows


class Rows(NamedTuple):
    """As the user gave them."""

    X: Any
    y: Any
    sample_weight: Any
    row_metadata: RowMetadata = RowMetadata()
    input_form: tuple[tuple[int, ...], bool] = (-1,), False  # see `InputFormat`


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def read_arguments(
    estimator: Any, given: Rows, given_val: Rows, previous: Model | None
) -> tuple[Model, TrainingSet, TrainingSet | None]:
    """`previous` is the model that a warm start continues."""
    start, training = _read_training(estimator, given, previous)
    validation = _read_validation(estimator, given_val, start, training)
    return (
        moved_to_rows(start, *checksums_of(estimator, training, validation)),
        training,
        validation,
    )


def _read_training(
    estimator: Any, given: Rows, previous: Model | None
) -> tuple[Model, TrainingSet]:
    has_offset = given.row_metadata.offset is not None
    options: dict[str, Any] = _options(estimator, target_form(estimator, given.y, previous)) | {
        "categorical_features": estimator.categorical_features,
        "monotonic_cst": getattr(estimator, "monotonic_cst", None),
    }
    if previous is not None:
        if has_offset != previous.has_offset:
            raise ValueError("With warm_start, offset must be given to every fit or to none.")
        max_bins = estimator.max_bins
        options["max_bins"] = (
            previous.chosen.get("max_bins", 255) if max_bins == "auto" else max_bins
        )
        start, training = read_further_set(*given[:3], previous, **options)
        return replace(start, calibration=None), given.row_metadata.added_to(training)
    seed = draw_seed(estimator.random_state)
    options["text_features"] = getattr(estimator, "text_features", None)
    training = read_training_set(*given[:3], classify=is_classifier(estimator), **options)
    start = Model(training.schema, training.classes, seed, has_offset=has_offset)
    return start, given.row_metadata.added_to(training)


def _read_validation(
    estimator: Any, given: Rows, start: Model, training: TrainingSet
) -> TrainingSet | None:
    if given.X is None:
        others = given.y, given.sample_weight, given.row_metadata.offset, given.row_metadata.groups
        if any(argument is not None for argument in others):
            raise ValueError("y_val and the other arguments that end in _val need X_val.")
        return None
    options = _options(estimator, training.form)
    rows = read_labelled_set(*given[:3], start.schema, start.classes, "_val", **options)
    validation = given.row_metadata.added_to(rows, "_val")
    for name, own, theirs in (
        ("y", training.y, validation.y),
        ("offset", training.offsets, validation.offsets),
    ):
        if _row_shape(own) != _row_shape(theirs):
            raise ValueError(f"With X_val, {name} needs {name}_val of its width, and the reverse.")
    return validation


def checksums_of(estimator: Any, *sets: TrainingSet | None) -> tuple[int, int]:
    """Of all that a validation figure depends on; and of the targets and row metadata alone."""
    of_targets = 0
    for rows in filter(None, sets):
        for values in rows.y, rows.weights, rows.offsets, rows.groups:
            if values is not None:
                of_targets = checksum(values, rows.shard, of_targets)
    scoring = stopping_scorer(getattr(estimator, "scoring", None))
    total = of_targets + zlib.crc32(scoring.encode() if isinstance(scoring, str) else b"")
    for rows in filter(None, sets):
        total += table_checksum(rows.table, rows.schema.n_features, total)
    return total % 2**52, of_targets


def _row_shape(array: Any) -> Any:
    return None if array is None else array.shape[1:]


def _options(estimator: Any, form: TargetForm) -> dict[str, Any]:
    class_weight = getattr(estimator, "class_weight", None)
    if class_weight is not None and form is TargetForm.LABELS:
        raise ValueError(
            "class_weight needs one class for each row, but y has several labels. "
            "Use sample_weight, or set your own thresholds on predict_proba."
        )
    return {
        "class_weight": class_weight,
        "form": form,
        "multi_output": get_tags(estimator).target_tags.multi_output,
        "owner": type(estimator).__name__,
    }
