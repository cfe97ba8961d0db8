import numpy as np
import pytest
from oracles.text import reviews

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor
from stagewise.backends import text_encoding

X, Y = reviews(600)
X.loc[::50, "review"] = None
X["day"] = [f"{1 + at % 28}/{1 + at % 12}/2020" for at in range(len(Y))]
QUICK = {"n_estimators": 6, "max_leaf_nodes": 6}


@pytest.mark.parametrize("most_rows", [1000, 400])
@pytest.mark.parametrize("arguments", [{}, {"sample_weight": Y % 1}])
def test_workers_read_text_as_one_machine_does(check_sharded, monkeypatch, most_rows, arguments):
    monkeypatch.setattr(text_encoding, "_MOST_ROWS", most_rows)
    model = check_sharded(GradientBoostingRegressor(**QUICK), X, Y, **arguments)
    assert model.chosen_parameters_["text_features"] == ("review",)
    assert model.schema_.columns[2].kind == "datetime"


def test_a_worker_may_have_no_rows(check_sharded):
    model = GradientBoostingClassifier(**QUICK, text_features=["review"])
    layout = np.array([0, 100, 600]), np.array([2, 0])
    labels = np.digitize(Y, np.quantile(Y, [0.3, 0.6]))
    check_sharded(model, X, labels, layout=layout, X_val=X[:90], y_val=labels[:90])
