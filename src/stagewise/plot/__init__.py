"""Plots of boosting and of fitted models. Each takes `ax=` and returns it. See docs/plots.md."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Plots and reports need Matplotlib. Install it with: pip install 'stagewise[plot]'",
        name="matplotlib",
    ) from error

from stagewise.plot.effects import partial_dependence, shape_functions
from stagewise.plot.importance import contributions, importances
from stagewise.plot.losses import margin_losses, residual_losses
from stagewise.plot.ranking import grades_by_place
from stagewise.plot.reliability import calibration
from stagewise.plot.stages import residuals, row_weights, staged_fit
from stagewise.plot.style import panels
from stagewise.plot.survival import risk_groups, survival_curves
from stagewise.plot.training import errors_and_says, learning_curves, margins
from stagewise.plot.trees import tree

__all__ = [
    "calibration",
    "contributions",
    "errors_and_says",
    "grades_by_place",
    "importances",
    "learning_curves",
    "margin_losses",
    "margins",
    "panels",
    "partial_dependence",
    "residual_losses",
    "residuals",
    "risk_groups",
    "row_weights",
    "shape_functions",
    "staged_fit",
    "survival_curves",
    "tree",
]
