"""The methods that explain a fitted model, or hand it to other tools."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from stagewise.data.lazy import is_dask
from stagewise.data.tables import read_table
from stagewise.data.training import read_labelled_set
from stagewise.estimators import lazy
from stagewise.estimators.state import on_one_model
from stagewise.export.nodes import centred
from stagewise.export.requirements import require_package, require_plain_columns
from stagewise.model.fitted import Model

if TYPE_CHECKING:
    from stagewise.explain.scoring import Scorer


class Explaining:
    _centres_scores = False  # whether `decision_function` makes several scores add up to 0

    if TYPE_CHECKING:

        @property
        def _predictor(self) -> Any: ...
        @property
        def model_(self) -> Model: ...
        @property
        def _pool(self) -> Any: ...
        def _read(self, X: Any) -> Any: ...
        def _read_offset(self, offset: Any, table: Any) -> np.ndarray | None: ...

    @on_one_model
    def predict_contributions(self, X: Any) -> np.ndarray:
        """Each column's exact TreeSHAP value for each row, then the base value.

        They add up to the raw score before any offset. The shape is (rows, columns + 1), or with
        several scores (rows, scores, columns + 1). See docs/explaining.md.
        """
        from stagewise.explain.contributions import contributions

        model = self._sum_of_trees("predict_contributions")
        if is_dask(X):
            return lazy.mapped(self, Explaining.predict_contributions, X, lazy.contributions)
        return self._as_scored(contributions(model, self._read(X), self._pool), axis=1)

    @on_one_model
    def partial_dependence(
        self, X: Any, column: Any, grid: Any = None, *, max_rows: int | None = 2000
    ) -> tuple[Any, np.ndarray]:
        """The mean raw score of the rows of X, with a column set to each value of a grid.

        Parameters
        ----------
        X : the rows to average over
        column : a name or position, or a pair of them
        grid : the values to try, or a pair of such lists, optional
            By default up to 50 quantiles, or the 50 commonest categories; 20 each for a pair.
        max_rows : whole number or None
            A larger X is sampled down to this many rows, always the same ones.

        Returns
        -------
        grid : array, or a pair of arrays
        values : array with an axis for each column, and a last one if there are several scores
        """
        from stagewise.explain.dependence import partial_dependence

        table = read_table(self._flat(X), self.model_.schema, owner=type(self).__name__)
        grid, values = partial_dependence(self._scorer(), X, table, column, grid, max_rows)
        return grid, self._as_scored(values, axis=-1)

    @on_one_model
    def suspect_rows(self, X: Any, y: Any, *, offset: Any = None) -> np.ndarray:
        """The positions of all the rows, from the likeliest to have a wrong label to the least."""
        from stagewise.explain.suspects import suspect_rows

        model, owner = self.model_, type(self).__name__
        if not (is_classifier(self) or is_regressor(self)):
            raise ValueError(
                "suspect_rows compares predictions with labels, but a ranker's scores only order "
                "the rows of a query."
            )
        given = self._flat(X), y, None, model.schema, model.classes
        rows = read_labelled_set(*given, "", multi_output=model.n_targets > 1, owner=owner)
        return suspect_rows(
            self._scorer(), rows.whole_table, rows.y, self._read_offset(offset, rows.whole_table)
        )

    @on_one_model
    def trees_to_frame(self) -> dict[str, np.ndarray]:
        """A table with a row for each node, as a dict of columns. See docs/export.md."""
        from stagewise.export.dump import node_table

        return node_table(self._of_trees("trees_to_frame"))

    @on_one_model
    def to_json(self) -> str:
        """The columns, the link and every tree, for reading. `save` writes what `load` opens."""
        from stagewise.export.dump import to_json

        return to_json(self._of_trees("to_json"))

    @on_one_model
    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` that predicts from the user's own columns. See docs/export.md."""
        model = self._of_trees("to_onnx")
        require_package("onnx")
        from stagewise.export.onnx.model import to_onnx

        return to_onnx(self._with_our_scores(model))

    @on_one_model
    def to_treelite(self, *, encoded: bool = False) -> Any:
        """A `treelite.Model`. With `encoded`, it takes `encode(X)` in place of X."""
        model = self._bare_trees("to_treelite", "Treelite", encoded)
        require_package("treelite")
        from stagewise.export.treelite import to_treelite

        return to_treelite(model)

    @on_one_model
    def to_shap(self, *, encoded: bool = False) -> dict[str, Any]:
        """A dict for `shap.TreeExplainer`. With `encoded`, it takes `encode(X)` in place of X."""
        from stagewise.export.shap import to_shap

        return to_shap(self._with_our_scores(self._bare_trees("to_shap", "shap", encoded)))

    @on_one_model
    def shap_explainer(self, background: Any, *, encoded: bool = False, **options: Any) -> Any:
        """A `shap.TreeExplainer` on background rows, whatever the size of their values.

        With `encoded`, it takes `encode(X)` in place of X, here too. `options` go to shap.
        """
        from stagewise.export.shap_explainer import ExactTreeExplainer

        model = self._with_our_scores(self._bare_trees("shap_explainer", "shap", encoded))
        return ExactTreeExplainer(model, background, **options)

    @on_one_model
    def encode(self, X: Any) -> np.ndarray:
        """The float64 matrix that the trees see: the columns as numbers, then derived features."""
        from stagewise.export.matrix import feature_matrix

        if is_dask(X):
            return lazy.mapped(self, Explaining.encode, X, lazy.features)
        return feature_matrix(self.model_, self._read(X))

    def _flat(self, X: Any) -> Any:
        return X

    def _scorer(self) -> "Scorer":
        from stagewise.explain.scoring import Scorer

        return Scorer(self.model_, self._predictor, self._pool)

    def _is_centred(self) -> bool:
        return self._centres_scores and len(self.model_.forest.baseline) > 1

    def _as_scored(self, values: np.ndarray, axis: int) -> np.ndarray:
        return values - values.mean(axis, keepdims=True) if self._is_centred() else values

    def _with_our_scores(self, model: Model) -> Model:
        return replace(model, forest=centred(model.forest)) if self._is_centred() else model

    def _of_trees(self, method: str) -> Model:
        if self.model_.external:
            learner = type(self.model_.external[0].learner).__name__
            raise ValueError(
                f"{method} reads the built-in trees, but this model's learners are {learner} "
                "objects. Leave out estimator= to use it."
            )
        return self.model_

    def _sum_of_trees(self, method: str) -> Model:
        if self.model_.is_median:
            raise ValueError(
                f"{method} needs a model that is a sum of trees, but AdaBoost.R2 predicts the "
                "weighted median of its learners, which is not a sum."
            )
        return self._of_trees(method)

    def _bare_trees(self, method: str, target: str, encoded: bool) -> Model:
        model = self._sum_of_trees(method)
        if not encoded:
            require_plain_columns(model, target)
        return model
