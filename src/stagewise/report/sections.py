"""The report's sections, each of which yields HTML fragments."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from stagewise import plot
from stagewise.data.sources import open_source
from stagewise.data.target_forms import events_and_times
from stagewise.data.targets import read_matrix
from stagewise.estimators.explaining import output_labels
from stagewise.estimators.metrics import Truth, model_scores
from stagewise.estimators.predicting import quantile_levels, responses
from stagewise.estimators.state import pinned
from stagewise.estimators.tasks import is_ranker, is_survival
from stagewise.plot.inputs import labelled_rows, n_scores, query_numbers
from stagewise.plot.text import format_value
from stagewise.report.markup import element, page, paragraph, picture, table
from stagewise.training.leaks import leak_message

_MOST_CLASSES, _MOST_COLUMNS, _MOST_EFFECTS, _MOST_SUSPECTS = 30, 15, 6, 15
_MOST_TARGETS = 6
_LARGE, _SMALL = (5.2, 3.5), (3.5, 2.8)  # inches


def html_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    offset: Any = None,
    qid: Any = None,
    title: str = "Model report",
    row_names: Any = None,
) -> str:
    """A page of scores, curves, calibration, importances, effects and suspect rows.

    It needs no network and holds no script. Write it to a file as UTF-8. `row_names` has a name
    for each row, to list the suspects by; the default is their positions, from 0. A model that
    was fitted with `offset` or `qid` needs it here too.
    """
    report = _Report(pinned(model), X, y, offset, qid, row_names)
    sections = {
        "Scores": report.scores,
        "Curves": report.curves,
        "Ranking" if is_ranker(model) else "Calibration": report.calibration,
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
    def __init__(self, model: Any, X: Any, y: Any, offset: Any, qid: Any, row_names: Any) -> None:
        self.model, self.X, self.y, self.offset = model, X, y, offset
        self.targets = labelled_rows(model, X, y).y
        n_rows = len(self.targets)
        self.row_names = np.arange(n_rows) if row_names is None else np.asarray(row_names)
        if self.row_names.shape != (n_rows,):
            raise ValueError(f"row_names must hold one name for each of the {n_rows:,} rows.")
        if qid is not None and not is_ranker(model):
            raise ValueError("qid is for rankers.")
        self.queries = query_numbers(qid, n_rows) if is_ranker(model) else None
        self.classes, self.has_labels = model.model_.classes, model.model_.is_multilabel
        self.predicted = responses(model, X, offset)
        if self.targets.ndim == 2 and (names := open_source(y, "y").blank_schema().names):
            model.metadata_ = model.metadata_ | {"target": list(names)}  # for the plots' legends

    def summary(self) -> str:
        model = self.model
        return paragraph(
            f"{type(model).__name__}; {self._task()}; rounds: {model.n_estimators_:,}; "
            f"columns: {model.n_features_in_:,}; rows in this table: {len(self.targets):,}."
        )

    def _task(self) -> str:
        if self.queries is not None:
            return f"ranking; queries in this table: {self.queries.max() + 1:,}"
        if is_survival(self.model):
            return f"survival; events in this table: {events_and_times(self.targets)[0].sum():,}"
        if self.targets.ndim == 2:
            return f"{self.targets.shape[1]:,} {'labels' if self.has_labels else 'targets'}"
        return "regression" if self.classes is None else f"{len(self.classes):,} classes"

    def scores(self) -> Iterator[str]:
        n_rows, offset = len(self.targets), None
        if self.offset is not None:
            offset = read_matrix(self.offset, n_rows, "offset")
            offset = offset if offset.shape == self.targets.shape else offset.mean(axis=1)
        truth = Truth(self.targets, np.ones(n_rows), offset, self.queries)
        scores = model_scores(self.model, self.predicted, truth, None, output_labels(self.model))
        yield paragraph(
            "On every row of this table. If the model was fitted on these rows, "
            "it will do worse than this on new ones."
        )
        rows = [(name, *map(format_value, pair)) for name, pair in scores.items()]
        rival = "best constant" if self.queries is None else "random order"
        yield table(["measure", "model", rival], rows)
        if self.has_labels:
            has, chosen = self.targets == 1, self.predicted > 0.5
            yield from self._each(
                "label", *(flags.sum(axis=0) for flags in (has, chosen, has & chosen))
            )
        elif self.classes is not None:
            chosen = self.predicted.argmax(axis=1)
            codes = self.targets, chosen, chosen[chosen == self.targets]
            yield from self._each(
                "class", *(np.bincount(c, minlength=len(self.classes)) for c in codes)
            )

    def _each(self, kind: str, *counts: np.ndarray) -> Iterator[str]:
        """From the rows that have each class or label, are predicted to, and both."""
        (actual, n_predicted, right), names = counts, output_labels(self.model)
        if len(names) > _MOST_CLASSES:
            yield paragraph(f"The {_MOST_CLASSES} commonest:")
        precisions, recalls = map(_rate, right, n_predicted), map(_rate, right, actual)
        rows = list(zip(names, map("{:,}".format, actual), precisions, recalls, strict=True))
        commonest = np.argsort(-actual, kind="stable")[:_MOST_CLASSES]
        yield table([kind, "rows", "precision", "recall"], [rows[k] for k in commonest])

    def curves(self) -> Iterator[str]:
        yield paragraph("As they were recorded in the fit, not from this table.")
        yield self._draw("Learning curves", plot.learning_curves)
        if hasattr(self.model, "estimator_errors_"):
            yield self._draw("Each round's error and weight", plot.errors_and_says)

    def calibration(self) -> Iterator[str]:
        rows, offset = (self.X, self.y), self.offset
        if self.queries is not None:
            yield paragraph(
                "The mean grade of the rows that the model puts first, second and so on."
            )
            yield self._draw(
                "Grades by place", plot.grades_by_place, *rows, self.queries, offset=offset
            )
            return
        grouping = "Rows are put in up to ten groups by their prediction. "
        yield paragraph(
            f"{'' if quantile_levels(self.model) else grouping}"
            "A calibrated model's points lie on the dashed line."
        )
        if self.targets.ndim == 1 or self.has_labels:
            yield self._draw("Calibration", plot.calibration, *rows, offset=offset)
        else:  # each target has its own units
            for at, name in enumerate(output_labels(self.model)[:_MOST_TARGETS]):
                options: dict[str, Any] = {"size": _SMALL, "offset": offset, "output": at}
                yield self._draw(f"Calibration of {name}", plot.calibration, *rows, **options)
        if is_survival(self.model):
            yield self._draw("Risk groups", plot.risk_groups, *rows, offset=offset)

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
        has_legend = n_scores(self.model) > 1
        size = (_LARGE[0], _SMALL[1]) if has_legend else _SMALL
        for at in ranked[importances[ranked] > 0].tolist():
            name = f"Effect of {self.model.schema_.column(at).name}"
            yield self._draw(name, plot.partial_dependence, self.X, at, size=size)

    def suspects(self) -> Iterator[str]:
        try:
            rows = self.model.suspect_rows(self.X, self.y, offset=self.offset)[:_MOST_SUSPECTS]
        except ValueError as reason:
            yield paragraph(f"Not shown: {reason}")
            return
        names, targets, predicted = self.row_names[rows], self.targets[rows], self.predicted[rows]
        yield paragraph(
            "The rows that the model finds hardest to fit, hardest first. If some targets are "
            "wrong, look here."
        )
        if self.has_labels:
            worst = np.arange(len(rows)), np.abs(targets - predicted).argmax(axis=1)
            cells = np.array(output_labels(self.model))[worst[1]], targets[worst]
            lines = zip(names, *cells, map("{:.1%}".format, predicted[worst]), strict=True)
            yield table(["row", "least likely label", "given as", "probability of 1"], lines)
            return
        if self.classes is None:
            values = map(_listed, targets), map(_listed, predicted)
            yield table(["row", "target", "prediction"], zip(names, *values, strict=True))
            return
        chances = [f"{chance:.1%}" for chance in predicted[np.arange(len(rows)), targets]]
        labels, likeliest = self.classes[targets], self.classes[predicted.argmax(axis=1)]
        yield table(
            ["row", "label", "prediction", "probability of the label"],
            zip(names, labels, likeliest, chances, strict=True),
        )

    def _draw(
        self,
        name: str,
        draw: Callable,
        *arguments: Any,
        size: tuple[float, float] = _LARGE,
        **options: Any,
    ) -> str:
        """A plot that does not apply to this model gives its reason instead."""
        try:
            return picture(partial(draw, self.model, *arguments, **options), name, size)
        except ValueError as reason:
            return paragraph(f"{name}: not shown. {reason}")


def _listed(values: Any) -> str:
    return ", ".join(map(format_value, np.ravel(values)))


def _rate(count: int, total: int) -> str:
    return f"{count / total:.1%}" if total else "none"
