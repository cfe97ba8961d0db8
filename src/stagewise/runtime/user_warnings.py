"""Warnings that point at the caller's own line."""

import inspect
import warnings

_INTERNAL = ("stagewise.", "sklearn.callback.")  # the second wraps every fit


def warn_user(warning: Warning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_INTERNAL):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
