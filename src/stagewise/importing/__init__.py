"""Models of LightGBM, XGBoost and scikit-learn as fitted Stagewise estimators."""

import os
import struct
from pathlib import Path
from typing import Any

from stagewise.importing import from_lightgbm, from_sklearn, from_xgboost
from stagewise.importing.source import SourceModel, to_estimator
from stagewise.model.file import MAGIC

_PICKLE = b"\x80"
_SIGNS_OF_DAMAGE = (
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    UnicodeError,
    struct.error,
)


def import_model(model_or_path: Any, *, X: Any = None) -> Any:
    """A Stagewise estimator that predicts what another library's booster does.

    Raises ValueError, naming the cause, if that cannot be done exactly. See docs/importing.md.

    Parameters
    ----------
    model_or_path : a fitted booster of LightGBM, XGBoost or scikit-learn, or a path
        The path is of a file that LightGBM's or XGBoost's `save_model` wrote.
    X : pandas DataFrame, optional
        Rows of the training table, of which only the types are read. It is needed, and asked
        for, only when the model does not record which categories belong to which columns.
    """
    if isinstance(model_or_path, str | os.PathLike):
        return to_estimator(_read_file(Path(model_or_path), X))
    libraries = {kind.__module__.partition(".")[0] for kind in type(model_or_path).__mro__}
    if "lightgbm" in libraries:
        return to_estimator(from_lightgbm.read_object(model_or_path, X))
    if "xgboost" in libraries:
        return to_estimator(from_xgboost.read_object(model_or_path, X))
    return to_estimator(from_sklearn.read_object(model_or_path))


def _read_file(path: Path, X: Any) -> SourceModel:
    data = path.read_bytes()
    try:
        if data.startswith(b"tree"):
            return from_lightgbm.read_text(data.decode().replace("\r\n", "\n"), X)
        if data.lstrip().startswith(b"{"):
            return from_xgboost.read_bytes(data, X)
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(
            f"{path} is damaged, or was not written by LightGBM's or XGBoost's save_model."
        ) from error
    if data.startswith(MAGIC):
        raise ValueError(f"{path} is a Stagewise model already. Open it with stagewise.load.")
    if data.startswith(_PICKLE):
        raise ValueError(
            f"{path} is a pickle, and opening one runs any code in it. If you trust it, load it "
            "with pickle or joblib, and pass the model itself to import_model."
        )
    raise ValueError(
        f"{path} is not a LightGBM text model, nor an XGBoost model in JSON or UBJSON. If it has "
        "XGBoost's old binary format, have XGBoost save it again under a name that ends in .json."
    )
