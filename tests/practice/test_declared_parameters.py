"""The constructors that are written from declared parameters, and where a fit's warnings point."""

import dataclasses
import inspect

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import stagewise

POSITIONAL = {
    "AdaBoostClassifier": ["estimator"],
    "AdaBoostRegressor": ["estimator"],
    "LogitBoostClassifier": ["estimator"],
    "GradientBoostingClassifier": ["loss"],
    "GradientBoostingRegressor": ["loss"],
    "GradientBoostingRanker": [],
}


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_constructor_stores_exactly_its_parameters(name):
    kind = getattr(stagewise, name)
    parameters = inspect.signature(kind.__init__).parameters.values()
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    assert positional == ["self", *POSITIONAL[name]]
    assert vars(kind()) == {p.name: p.default for p in parameters if p.name != "self"}
    assert not dataclasses.is_dataclass(kind)  # Dask would rebuild it without its fitted state


def test_a_warning_points_at_the_line_that_called_fit():
    with pytest.warns(ConvergenceWarning) as caught:
        stagewise.AdaBoostClassifier().fit(np.ones((10, 1)), [0, 1] * 5)
    assert caught[0].filename == __file__
