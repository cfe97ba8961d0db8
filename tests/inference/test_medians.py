import numpy as np
import pytest
import scipy.sparse
from inference.forests import AWKWARD, random_forest, random_rows, slow_leaves
from sklearn.ensemble import AdaBoostRegressor

from stagewise.inference.predictor import Predictor
from stagewise.inference.trees.medians import weighted_medians
from stagewise.model.fitted import Model
from stagewise.model.link import Aggregation
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, SparseTable
from stagewise.runtime.threads import thread_pool

COUNTS = np.array([0, 0, 9])


def slow_medians(predictions, weights):
    medians = []
    for row in predictions:
        order = np.argsort(row)
        reached = np.cumsum(weights[order])
        medians.append(row[order][reached >= reached[-1] / 2][0])
    return np.array(medians)


@pytest.mark.parametrize("n_learners", [1, 2, 7, 100])
@pytest.mark.parametrize("votes", ["normal", "tied", "awkward", "spread"])
@pytest.mark.parametrize("weighting", ["random", "equal", "some zero"])
def test_medians_match_sorting(n_learners, votes, weighting):
    rng, shape = np.random.default_rng(0), (530, n_learners)
    predictions = {
        "normal": rng.normal(size=shape),
        "tied": rng.integers(0, 3, shape),
        "awkward": rng.choice([*AWKWARD, np.nan, 1.7e308, np.nextafter(0.1, 1)], shape),
        "spread": 10.0 ** rng.integers(-300, 300, shape),
    }[votes]
    weights = {
        "random": rng.random(n_learners),
        "equal": np.full(n_learners, 0.1),
        "some zero": rng.integers(0, 3, n_learners),
    }[weighting]
    medians = weighted_medians(predictions, weights, thread_pool(2))
    np.testing.assert_array_equal(medians, slow_medians(predictions, weights))


def test_medians_match_scikit_learn():
    X = np.random.default_rng(1).normal(size=(300, 3))
    model = AdaBoostRegressor(n_estimators=20, random_state=0).fit(X, X.sum(axis=1))
    predictions = np.column_stack([learner.predict(X) for learner in model.estimators_])
    medians = weighted_medians(predictions, model.estimator_weights_, thread_pool(1))
    np.testing.assert_array_equal(medians, model.predict(X))


@pytest.mark.parametrize("n_rows", [0, 1, 40, 1100])
def test_medians_of_a_forest_at_every_stage(n_rows):
    rng, pool = np.random.default_rng(2), thread_pool(2)
    forest = random_forest(rng, COUNTS)
    X, weights = random_rows(rng, forest, COUNTS, n_rows), rng.random(forest.n_trees)
    votes = forest.values[slow_leaves(forest, X) + forest.tree_starts[:-1], 0]
    stages = [slow_medians(votes[:, :n], weights[:n]) for n in range(1, forest.n_trees + 1)]
    predictor = Predictor(forest, COUNTS, median_weights=weights)
    np.testing.assert_array_equal(predictor.row_responses(X), stages[-1])
    for table in DenseTable(X.T, n_rows), SparseTable(scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(predictor.scores(table, pool)[:, 0], stages[-1])
        np.testing.assert_array_equal(
            [scores[:, 0] for scores in predictor.staged_scores(table, pool)], stages
        )


def test_a_forest_of_no_trees_gives_its_baseline():
    forest = random_forest(np.random.default_rng(3), COUNTS, n_trees=0)
    predictor, table = (
        Predictor.of(Model(Schema(3), None, 0, forest, aggregation=Aggregation.WEIGHTED_MEDIAN)),
        DenseTable(np.zeros((3, 2)), 2),
    )
    assert predictor.scores(table, thread_pool(1))[:, 0].tolist() == [forest.baseline[0]] * 2
    assert list(predictor.staged_scores(table, thread_pool(1))) == []


def test_weights_must_match_the_learners():
    with pytest.raises(ValueError, match="3 learners"):
        weighted_medians(np.zeros((2, 3)), np.ones(2), thread_pool(1))
    with pytest.raises(ValueError, match="at least one"):
        weighted_medians(np.zeros((2, 0)), np.ones(0), thread_pool(1))
