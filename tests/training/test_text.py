import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles.text import ALPHABETS, reviews

import stagewise
from stagewise import GradientBoostingClassifier as Classifier
from stagewise import GradientBoostingRanker as Ranker
from stagewise import GradientBoostingRegressor as Regressor
from stagewise.model.file import ModelFileError
from stagewise.model.fitted import Model

X, Y = reviews(800)
NEW, NEW_Y = reviews(300, seed=1)
PLAIN = {"n_estimators": 40, "learning_rate": 0.2, "random_state": 0}
NAMED = PLAIN | {"text_features": ["review"]}


def correlation(predicted, y=NEW_Y):
    return np.corrcoef(predicted, y)[0, 1]


@pytest.fixture(scope="module")
def model():
    return Regressor(random_state=0).fit(X, Y)


@pytest.mark.parametrize("script", ALPHABETS)
def test_text_is_found_and_read_in_any_script(script):
    model = Regressor(n_estimators=40, random_state=0).fit(*reviews(800, script=script))
    assert model.chosen_parameters_["text_features"] == ("review",)
    assert model.score(*reviews(300, 1, script)) > 0.75


@pytest.mark.parametrize("gap", [" ", ""])
def test_one_telling_word_is_found_among_many(gap):
    rng = np.random.default_rng(0)
    fillers = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(500)]
    words, labels = rng.choice(fillers, (900, 40)), rng.integers(0, 2, 900)
    words[np.arange(900), rng.integers(40, size=900)] = np.array(["awful", "super"])[labels]
    table = pd.DataFrame({"note": list(map(gap.join, words))})
    model = Classifier(random_state=0).fit(table[:400], labels[:400])
    assert model.score(table[400:], labels[400:]) > 0.97


def test_misspelled_titles_are_understood_and_not_stored(tmp_path):
    rng, titles = np.random.default_rng(0), ["Engineer", "Librarian", "Accountant", "Mechanic"]
    kinds = rng.integers(0, 4, 700)
    cells = [list(titles[kind]) for kind in kinds]
    for cell in cells:
        cell[rng.integers(len(cell))] = chr(rng.integers(97, 123))
    table = pd.DataFrame({"title": list(map("".join, cells))})
    model = Classifier(random_state=0).fit(table[:500], kinds[:500])
    assert model.score(table[500:], kinds[500:]) > 0.97
    model.save(tmp_path / "model")
    for content in (tmp_path / "model").read_bytes(), pickle.dumps(model), model.to_json().encode():
        assert not any(cell.encode() in content for cell in table.title)


def test_ids_labels_and_unrelated_text_are_left_as_categories():
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 100, 800)
    table = X.assign(id=[f"u{n:x}" for n in rng.integers(2**40, size=800)])
    table["shop"] = [f"shop {n}" for n in shops]
    model = Regressor(n_estimators=20, random_state=0).fit(table, rng.normal(size=100)[shops])
    assert model.chosen_parameters_["text_features"] == ()
    assert "shop 7" in model.schema_.columns[3].categories


@pytest.mark.parametrize(
    "parameters", [PLAIN, {"text_features": None}, {"categorical_features": ["review"]}]
)
def test_text_is_not_read_unasked(parameters):
    model = Regressor(**{"n_estimators": 5} | parameters).fit(X, Y)
    assert not model.model_.derived.texts


def test_columns_are_named_by_name_or_position():
    expected = Regressor(**NAMED).fit(X, Y).predict(NEW)
    assert correlation(expected) > 0.85
    model = Regressor(**PLAIN, text_features=[1]).fit(X.to_numpy(), Y)
    np.testing.assert_array_equal(model.predict(NEW.to_numpy()), expected)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (["x"], "Column 'x' of X cannot be used. It is in text_features, but holds numbers"),
        (["notes"], "text_features names columns that X lacks: 'notes'"),
        ([2], "text_features has positions outside"),
        ("review", "text_features"),
    ],
)
def test_wrong_columns_are_refused(named, message):
    with pytest.raises(ValueError, match=message):
        Regressor(text_features=named).fit(X, Y)


@pytest.mark.parametrize("cells", [["good", "bad"], ["", None], [None, None], ["a\ud800", 7]])
def test_odd_columns_can_be_named(cells):
    table = {"x": [0.0, 1.0], "note": cells}
    model = Regressor(**PLAIN, text_features=["note"]).fit(table, [0.0, 1.0])
    np.testing.assert_allclose(model.predict(table), [0, 1], atol=0.01)


def test_chosen_parameters_repeat_the_model_on_any_threads(model):
    again = Regressor(**model.chosen_parameters_, random_state=0, n_jobs=3).fit(X, Y)
    np.testing.assert_array_equal(again.predict(NEW), model.predict(NEW))


def test_every_way_to_predict_agrees(model, tmp_path):
    rows = pd.concat([NEW[:3], X[:1], pd.DataFrame({"x": [0.0], "review": [None]})])
    rows = rows.astype({"review": "str"}).reset_index(drop=True)
    expected = model.predict(rows)
    model.save(tmp_path / "model")
    for each in stagewise.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(each.predict(rows), expected)
    categories = rows.astype({"review": "category"})
    for table in rows, categories, pl.from_pandas(rows), pa.table(rows), rows.to_dict("records"):
        np.testing.assert_array_equal(model.predict(table), expected)
        singly = [model.predict(table[at : at + 1])[0] for at in range(len(rows))]
        np.testing.assert_array_equal(singly, expected)


def test_explanations_credit_the_column(model):
    assert model.feature_importances_.shape == (2,) and model.feature_importances_[1] > 0.7
    parts = model.predict_contributions(NEW)
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(NEW), atol=1e-9)
    assert correlation(parts[:, 1], NEW_Y - NEW.x / 2) > 0.9
    grid = NEW.review[:3].tolist()
    expected = [model.predict(NEW.assign(review=cell)).mean() for cell in grid]
    np.testing.assert_allclose(model.partial_dependence(NEW, "review", grid)[1], expected)
    rows = NEW.iloc[[0, 1, 1]]
    assert model.partial_dependence(rows, "review")[0].tolist() == [grid[1], grid[0]]
    _, means = model.partial_dependence(NEW, "x", [1.0], max_rows=None)
    np.testing.assert_allclose(means, [model.predict(NEW.assign(x=1.0)).mean()])


@pytest.mark.parametrize("export", ["to_onnx", "to_treelite", "to_shap"])
def test_exports_say_that_they_cannot_carry_text(model, export):
    with pytest.raises(ValueError, match=r"text in 'review'.*text_features=None"):
        getattr(model, export)()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("buckets", lambda a: a[::-1]),
        ("buckets", lambda a: a + 2**20),
        ("buckets", lambda a: a.astype(np.int64)),
        ("idf", np.zeros_like),
        ("idf", lambda a: a[1:]),
        ("weights", lambda a: a * np.nan),
        ("weights", lambda a: a[:, :0]),
        ("weights", lambda a: None),
    ],
)
def test_damaged_weights_are_refused(model, name, change):
    header, arrays = model.model_.to_state()
    arrays[f"text.1.{name}"] = change(arrays[f"text.1.{name}"])
    with pytest.raises(ModelFileError, match="text"):
        Model.from_state(header, arrays)


def test_constraints_hold():
    model = Regressor(**NAMED, monotonic_cst={"x": 1}, interaction_cst=[["x"], ["review"]])
    low, high = (model.fit(X, Y).predict(NEW.assign(x=x)) for x in (-1.0, 1.0))
    assert (high > low).all() and np.ptp(high - low) < 1e-9 < np.ptp(high)


def test_text_is_found_beside_a_far_stronger_column():
    model = Regressor(random_state=0).fit(X, Y + 10 * X.x)
    assert correlation(model.predict(NEW) - 10.5 * NEW.x, NEW_Y - NEW.x / 2) > 0.7


def test_an_excluded_column_is_not_read():
    model = Regressor(n_estimators=5, excluded_features=["review"]).fit(X, Y)
    assert model.chosen_parameters_["text_features"] == () and model.feature_importances_[1] == 0


def test_chosen_parameters_repeat_a_fit_in_time():
    days = pd.date_range("2020-01-01", periods=len(Y)).strftime("%m/%d/%Y")
    table, y = (
        X.assign(day=days, id=[f"u{n * 7919 % 1000}" for n in range(len(Y))]),
        Y + X.index / 200,
    )
    model = Regressor(random_state=0).fit(table, y)
    assert model.chosen_parameters_["text_features"] == ("review",)
    again = Regressor(**model.chosen_parameters_, random_state=0).fit(table, y)
    np.testing.assert_array_equal(again.predict(table), model.predict(table))


def test_rows_count_by_their_weights():
    is_wrong = np.arange(len(Y)) % 2 == 0
    weights = np.where(is_wrong, 1e-3, 1)
    model = Regressor(**NAMED).fit(X, np.where(is_wrong, -Y, Y), weights)
    assert correlation(model.predict(NEW)) > 0.8


def test_text_learns_what_the_offset_leaves():
    model = Regressor(n_estimators=20, random_state=0).fit(X, Y + X.x, offset=Y)
    assert model.chosen_parameters_["text_features"] == ()


def test_other_losses_and_several_outputs():
    counts = np.random.default_rng(0).poisson(np.exp(Y / 2))
    assert correlation(np.log(Regressor("poisson", **NAMED).fit(X, counts).predict(NEW))) > 0.6
    both = Regressor(**NAMED).fit(X, np.column_stack([Y, -Y])).predict(NEW)
    assert correlation(both[:, 0]) > 0.85 and correlation(both[:, 1]) < -0.85
    grades = np.digitize(Y, np.quantile(Y, [0.4, 0.7, 0.9]))
    ranker = Ranker(**NAMED).fit(X, grades, qid=np.arange(len(Y)) % 40)
    assert correlation(ranker.predict(NEW)) > 0.7


def test_a_warm_start_on_the_same_rows_continues_the_fit():
    model = Regressor(**NAMED | {"n_estimators": 15}, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=40).fit(X, Y)
    np.testing.assert_array_equal(model.predict(NEW), Regressor(**NAMED).fit(X, Y).predict(NEW))


@pytest.mark.parametrize("n_seen", [0, 400])
def test_a_warm_start_splits_on_scores_only_if_its_text_is_new(n_seen):
    model = Regressor(**NAMED | {"n_estimators": 2}, warm_start=True).fit(X, Y)
    table, y = reviews(400, seed=2)
    model.set_params(n_estimators=30).fit(pd.concat([table, X[:n_seen]]), np.append(y, Y[:n_seen]))
    nodes = model.trees_to_frame()
    assert ("text(review)[0]" in nodes["feature"][nodes["round"] >= 2]) == (not n_seen)


def test_a_warm_start_on_other_rows_keeps_the_weights(model):
    further = copy.deepcopy(model).set_params(warm_start=True).fit(*reviews(400, seed=2))
    assert further.score(NEW, NEW_Y) > model.score(NEW, NEW_Y) - 0.02
    with pytest.raises(ValueError, match="warm_start cannot change text_features"):
        further.set_params(text_features=None).fit(X, Y)
