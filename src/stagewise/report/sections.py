"""The report's sections, each of which yields HTML fragments."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from stagewise import plot
from stagewise.estimators.metrics import Truth, model_scores
from stagewise.estimators.predicting import responses
from stagewise.plot.inputs import labelled_rows
from stagewise.plot.text import format_value
from stagewise.report.markup import element, page, paragraph, picture, table
from stagewise.training.leaks import leak_message

_MOST_CLASSES, _MOST_COLUMNS, _MOST_EFFECTS, _MOST_SUSPECTS = 30, 15, 6, 15
_LARGE, _SMALL = (5.2, 3.5), (3.5, 2.8)  # inches


def html_report(
    model: Any, X: Any, y: Any, *, title: str = "Model report", row_names: Any = None
) -> str:
    """A page of scores, curves, calibration, importances, effects and suspect rows.

    It needs no network and holds no script. Write it to a file as UTF-8. `row_names` has a name
    for each row, to list the suspects by; the default is their positions, from 0.
    """
    report = _Report(model, X, y, row_names)
    sections = {
        "Scores": report.scores,
        "Curves": report.curves,
        "Calibration": report.calibration,
        "Importances": report.importances,
        "Effects": report.effects,
        "Suspect rows": report.suspects,
    }
    parts = [report.summary()]
    if model.model_.leaks:
        parts += [element("h2", "Possible leak"), paragraph(leak_message(model.model_))]
    for heading, section in sections.items():
        parts += [element("h2", heading), *section()]
    return page(title, parts)


class _Report:
    def __init__(self, model: Any, X: Any, y: Any, row_names: Any) -> None:
        self.model, self.X, self.y = model, X, y
        self.targets = labelled_rows(model, X, y).y
        n_rows = len(self.targets)
        self.row_names = np.arange(n_rows) if row_names is None else np.asarray(row_names)
        if self.row_names.shape != (n_rows,):
            raise ValueError(f"row_names must hold one name for each of the {n_rows:,} rows.")
        self.classes = getattr(model, "classes_", None)
        self.predicted = responses(model, X)

    def summary(self) -> str:
        model = self.model
        task = "regression" if self.classes is None else f"{len(self.classes):,} classes"
        return paragraph(
            f"{type(model).__name__}; {task}; rounds: {model.n_estimators_:,}; "
            f"columns: {model.n_features_in_:,}; rows in this table: {len(self.targets):,}."
        )

    def scores(self) -> Iterator[str]:
        truth = Truth(self.targets, np.ones(len(self.targets)))
        scores = model_scores(self.model, self.predicted, truth)
        yield paragraph(
            "On every row of this table. If the model was fitted on these rows, "
            "it will do worse than this on new ones."
        )
        rows = [(name, *map(format_value, pair)) for name, pair in scores.items()]
        yield table(["measure", "model", "best constant"], rows)
        if self.classes is not None:
            yield from self._each_class(self.classes)

    def _each_class(self, classes: np.ndarray) -> Iterator[str]:
        chosen = self.predicted.argmax(axis=1)
        actual, n_predicted, right = (
            np.bincount(codes, minlength=len(classes))
            for codes in (self.targets, chosen, chosen[chosen == self.targets])
        )
        if len(classes) > _MOST_CLASSES:
            yield paragraph(f"The {_MOST_CLASSES} commonest classes:")
        precisions, recalls = map(_rate, right, n_predicted), map(_rate, right, actual)
        rows = list(zip(classes, map("{:,}".format, actual), precisions, recalls, strict=True))
        commonest = np.argsort(-actual, kind="stable")[:_MOST_CLASSES]
        yield table(["class", "rows", "precision", "recall"], [rows[k] for k in commonest])

    def curves(self) -> Iterator[str]:
        yield paragraph("As they were recorded in the fit, not from this table.")
        yield self._draw("Learning curves", plot.learning_curves)
        if hasattr(self.model, "estimator_errors_"):
            yield self._draw("Each round's error and weight", plot.errors_and_says)

    def calibration(self) -> Iterator[str]:
        yield paragraph(
            "Rows are put in up to ten groups by their prediction. "
            "A calibrated model's groups lie on the dashed line."
        )
        yield self._draw("Calibration", plot.calibration, self.X, self.y)

    def importances(self) -> Iterator[str]:
        yield paragraph("Each column's share of what the splits gained in the fit.")
        size = 7.0, 1.1 + 0.26 * min(self.model.n_features_in_, _MOST_COLUMNS + 1)
        yield self._draw("Importances", plot.importances, _MOST_COLUMNS, size=size)

    def effects(self) -> Iterator[str]:
        equal = np.ones(self.model.n_features_in_)
        importances = getattr(self.model, "feature_importances_", equal)
        ranked = np.argsort(-importances, kind="stable")[:_MOST_EFFECTS]
        if not importances.any():
            yield paragraph("The model has no splits, so no column has an effect.")
            return
        yield paragraph(
            "Partial dependence: the mean raw score when every row is given the same value in one "
            "column. It describes the model, and does not show what causes what."
        )
        has_legend = self.classes is not None and len(self.classes) > 2
        size = (_LARGE[0], _SMALL[1]) if has_legend else _SMALL
        for at in ranked[importances[ranked] > 0].tolist():
            name = f"Effect of {self.model.schema_.column(at).name}"
            yield self._draw(name, plot.partial_dependence, self.X, at, size=size)

    def suspects(self) -> Iterator[str]:
        rows = self.model.suspect_rows(self.X, self.y)[:_MOST_SUSPECTS]
        names, targets, predicted = self.row_names[rows], self.targets[rows], self.predicted[rows]
        yield paragraph(
            "The rows that the model finds hardest to fit, hardest first. If some targets are "
            "wrong, look here."
        )
        if self.classes is None:
            cells = map(format_value, targets), map(format_value, predicted)
            yield table(["row", "target", "prediction"], zip(names, *cells, strict=True))
            return
        chances = [f"{chance:.1%}" for chance in predicted[np.arange(len(rows)), targets]]
        labels, likeliest = self.classes[targets], self.classes[predicted.argmax(axis=1)]
        yield table(
            ["row", "label", "prediction", "probability of the label"],
            zip(names, labels, likeliest, chances, strict=True),
        )

    def _draw(
        self, name: str, draw: Callable, *arguments: Any, size: tuple[float, float] = _LARGE
    ) -> str:
        """A plot that does not apply to this model gives its reason instead."""
        try:
            return picture(partial(draw, self.model, *arguments), name, size)
        except ValueError as reason:
            return paragraph(f"{name}: not shown. {reason}")


def _rate(count: int, total: int) -> str:
    return f"{count / total:.1%}" if total else "none"
