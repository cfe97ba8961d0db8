import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from stagewise.cli import main
from stagewise.estimators.metrics import Truth, model_scores
from stagewise.report import html_report

SCRIPT = '"><script>a()</script>'
X = pd.DataFrame({"x": np.arange(120.0)})
HALVES = (X["x"] >= 60).to_numpy()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.pictures = set(), [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            alt, source = (value for _, value in attributes)
            svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
            self.pictures[alt] = ElementTree.fromstring(svg)

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())

    def after(self, text, count=1):
        at = self.texts.index(text) + 1
        return self.texts[at : at + count]


def test_scores_and_the_flipped_row():
    y = HALVES ^ (np.arange(120) == 17)
    model = GradientBoostingClassifier(n_estimators=10, learning_rate=0.1).fit(X, y)
    page = Page(html_report(model, X, y))
    assert page.after("accuracy", 2) == ["0.99167", "0.50833"]
    assert page.after("log loss") == [f"{metrics.log_loss(y, model.predict_proba(X)):.5g}"]
    assert page.after("True", 3) == ["61", "100.0%", "98.4%"]
    assert page.after("probability of the label", 3) == ["17", "True", "False"]
    assert list(page.pictures) == ["Learning curves", "Calibration", "Importances", "Effect of x"]


def test_the_roc_area_counts_weights_and_ties():
    random = np.random.default_rng(0)
    chances, weights = random.random(200).round(1), random.exponential(size=200)
    y = (random.random(200) < chances).astype(np.int8)
    predicted = np.column_stack([1 - chances, chances])
    scores = model_scores(GradientBoostingClassifier(), predicted, Truth(y, weights))
    expected = metrics.roc_auc_score(y, chances, sample_weight=weights)
    assert scores["area under the ROC curve"] == (pytest.approx(expected, rel=1e-12), 0.5)


def test_names_labels_and_titles_stay_text():
    y = np.array([SCRIPT, "$a$", "高\x01"])[np.arange(120) // 40]
    frame = pd.DataFrame({SCRIPT: y})
    model = AdaBoostClassifier(n_estimators=3).fit(frame, y)
    page = Page(html_report(model, frame, y, title=SCRIPT, row_names=[SCRIPT] * 120))
    allowed = "html head meta title style body h1 h2 p table tr th td img"
    assert page.tags == set(allowed.split())
    assert {SCRIPT, "$a$", r"高\x01"} <= set(page.texts)
    effect = page.pictures[f"Effect of {SCRIPT}"]
    assert {SCRIPT, "$a$", r"高\x01"} <= set(effect.itertext())
    assert not [element for element in effect.iter() if element.tag.endswith("script")]


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (AdaBoostRegressor(n_estimators=2), X["x"], "recorded no losses"),
        (
            GradientBoostingRegressor(n_estimators=2, learning_rate=0.1),
            np.ones(120),
            "has no splits",
        ),
    ],
)
def test_sections_that_do_not_apply_say_why(model, y, reason):
    assert reason in html_report(model.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("model", "arguments", "reason"),
    [
        (
            GradientBoostingRanker(n_estimators=2, learning_rate=0.1),
            {"qid": np.arange(120) % 6},
            "needs qid=",
        ),
        (
            GradientBoostingRegressor(n_estimators=2, learning_rate=0.1),
            {"offset": np.ones(120)},
            "needs offset=",
        ),
    ],
)
def test_the_report_needs_what_the_fit_had(model, arguments, reason):
    model.fit(X, HALVES * 1.0, **arguments)
    with pytest.raises(ValueError, match=reason):
        html_report(model, X, HALVES * 1.0)
    assert "not shown" not in html_report(model, X, HALVES * 1.0, **arguments)


def test_several_targets_take_the_names_of_their_columns():
    y, offset = X.assign(half=HALVES * 1.0), np.outer(HALVES, [3.0, 0.5])
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(X, y, offset=offset)
    page = Page(html_report(model, X, y, offset=offset))
    expected = metrics.r2_score(y["half"], model.predict(X, offset=offset)[:, 1])
    assert float(page.after("half: R²")[0]) == pytest.approx(expected, abs=1e-4)
    assert "Calibration of half" in page.pictures and not model.metadata_


@pytest.fixture
def report(tmp_path):
    def report(model, cells, *flags):
        model.save(tmp_path / "m")
        X.assign(y=cells).to_csv(tmp_path / "t.csv", index=False)
        paths = [str(tmp_path / name) for name in ("m", "t.csv", "r.html")]
        return main(["report", *paths[:2], "--output", paths[2], *flags])

    return report


@pytest.mark.parametrize("labels", [[False, True], [3, 7], ["01", "はい"]])
def test_the_command_reads_labels_as_the_model_knows_them(report, tmp_path, labels):
    y = np.array(labels)[HALVES.astype(int)]
    model = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1).fit(X, y)
    model.metadata_["target"] = "y"
    y[17] = labels[1]
    assert report(model, y) == 0
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert page.after("accuracy") == ["0.99167"]
    assert page.after("probability of the label", 2) == ["19", str(labels[1])]  # after the header


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "pass --target"),
        (["--target", "x"], "not its target"),
        (["--target", "z"], "no column 'z'"),
        (["--target", "y"], "row 62: '5' is not one of the model's classes"),
    ],
)
def test_a_failed_command_leaves_the_old_page(report, tmp_path, capsys, flags, message):
    (tmp_path / "r.html").write_text("old")
    model = GradientBoostingClassifier(n_estimators=2, learning_rate=0.1).fit(X, HALVES * 1)
    assert report(model, HALVES * 5, *flags) == 1
    assert message in capsys.readouterr().err and (tmp_path / "r.html").read_text() == "old"
