"""`GradientBoostingRanker`."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from stagewise.data.row_metadata import RowMetadata
from stagewise.estimators import parameters as allowed
from stagewise.estimators.arguments import Rows
from stagewise.estimators.gradient_base import RULES, SHARED_PARAMETERS, GradientBooster, suits
from stagewise.estimators.peer_names import refusing_peer_arguments
from stagewise.estimators.persistence import loadable
from stagewise.estimators.state import on_one_model
from stagewise.model.fitted import Model
from stagewise.model.link import Link


def _suits(model: Model) -> bool:
    return suits(model) and (model.link, model.n_targets) == (Link.IDENTITY, 1)


@loadable(_suits)
@allowed.with_constructor
class GradientBoostingRanker(GradientBooster):
    __doc__ = f"""LambdaMART: scores that put each query's most relevant rows first.

    Parameters
    ----------
    ndcg_at : whole number
        How many places of each ranking count, in training, in early stopping and in `score`.
    {SHARED_PARAMETERS}
    """

    _rules = RULES | {"ndcg_at": allowed.whole(1)}

    _: KW_ONLY
    ndcg_at: int = 10

    @refusing_peer_arguments
    def fit(  # type: ignore[override]  # `qid` takes the place of `groups` and `time`
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Fit the model. The arguments are those of `GradientBoostingRegressor.fit`, and:

        Parameters
        ----------
        y : each row's grade of relevance, from 0 to 31
        qid, qid_val : each row's query, as any kind of label
            The rows may come in any order.
        """
        queries = _queries(qid, offset, "qid")
        queries_val = (
            RowMetadata(offset_val, qid_val)
            if X_val is None
            else _queries(qid_val, offset_val, "qid_val")
        )
        return self._fit(
            Rows(X, y, sample_weight, queries),
            Rows(X_val, y_val, sample_weight_val, queries_val),
            callbacks,
        )

    @on_one_model
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG of the queries that have a relevant row. Ties count as wrongly ordered."""
        rows = self._read_labelled(X, y, sample_weight)
        rows = _queries(qid, None, "qid").added_to(rows)
        backend = self._backend(rows)
        self._loss_choice().check_targets(rows, "y", backend)
        scores = self._respond(X, offset)[slice(None) if rows.kept is None else rows.kept]
        weights = np.ones(len(scores)) if rows.weights is None else rows.weights.copy()
        assert rows.groups is not None
        return backend.ndcg(rows.groups, rows.y, weights, self.ndcg_at)(scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _queries(qid: Any, offset: Any, argument: str) -> RowMetadata:
    if qid is None:
        raise ValueError(f"Ranking needs {argument}=, which says what query each row belongs to.")
    return RowMetadata(offset, qid, groups_argument="qid")
