"""An estimator's parameters, from their own flags and from `--set`."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any


def gather_parameters(flagged: Mapping[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    """`flagged` holds None for each flag that was not passed."""
    parameters = {name: value for name, value in flagged.items() if value is not None}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (equals and name.isidentifier()) or "__" in name or name == "self":
            raise ValueError(f"--set takes a parameter as NAME=VALUE, not {setting!r}")
        if name in parameters:
            raise ValueError(f"the parameter {name!r} is given twice")
        parameters[name] = _value(text)
    return parameters


def quantile_parameter(levels: Sequence[float] | None) -> float | list[float] | None:
    rising = sorted(set(levels or ()))
    return rising[0] if len(rising) == 1 else rising or None


def _value(text: str) -> Any:
    """JSON, else a Python literal, else the text itself."""
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
