"""Weights, offsets, groups, times and queries; `--set`, `--cv` and `evaluate`."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from sklearn import metrics

import stagewise
from stagewise import GradientBoostingRanker, GradientBoostingRegressor
from stagewise.cli import fitting, holdout

N_ROWS = 300
FEATURES = ["age", "row"]


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    age, years = random.normal(size=N_ROWS).round(2), random.integers(1, 9, N_ROWS) / 4
    claims = random.poisson(years * np.exp(age)).clip(max=9)
    columns = {
        "age": age,
        "row": np.arange(N_ROWS),
        "years": years,
        "w": random.integers(0, 4, N_ROWS),
        "shop": [f"s{i}" for i in random.integers(0, 30, N_ROWS)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 40, N_ROWS), "D"),
        "claims": claims,
        "cost": claims + 0.5,
        "label": np.where(age + random.normal(size=N_ROWS) > 1, "yes", "no"),
    }
    frame = pd.DataFrame(columns)
    frame.to_csv("all.csv", index=False)
    return frame


@pytest.fixture
def fit(run, frame):
    """Fit on the features and on the columns that the flags name."""

    def fit(flags, command=run):
        named = [name for name in frame if name in flags.split()]
        frame[list(dict.fromkeys(FEATURES + named))].to_csv("t.csv", index=False)
        return command(
            "fit", "t.csv", "--model", "m", "--rounds", 8, "--learning-rate", 0.1, *flags.split()
        )

    return fit


@pytest.fixture
def predict(run):
    def predict(*flags):
        run("predict", "m", "all.csv", "--output", "out.parquet", *flags)
        return pd.read_parquet("out.parquet")

    return predict


@pytest.fixture
def trials(monkeypatch):
    """The numbers of the rows of each fit that was made for a score, and its model."""
    seen, fitted_on = [], fitting.fitted_on

    def record(estimator, rows):
        seen.append((rows.X.whole()["row"].to_numpy().astype(int), fitted_on(estimator, rows)))
        return seen[-1][1]

    monkeypatch.setattr(holdout, "fitted_on", record)
    return seen


def figures(printed, measure):
    numbers = re.search(rf"  {re.escape(measure)} +(.*)", printed)[1].split()
    return pytest.approx([float(number) for number in numbers], rel=1e-4)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_weights_and_exposures_reach_every_command(run, fit, predict, frame, trials, loss, power):
    printed = fit(f"--target cost --loss {loss} --exposure years --weight w")
    model = GradientBoostingRegressor(loss, n_estimators=8, learning_rate=0.1, random_state=0)
    model.fit(frame[FEATURES], frame.cost, frame.w, offset=np.log(frame.years))
    expected = model.predict(frame[FEATURES], offset=np.log(frame.years))
    np.testing.assert_array_equal(predict().prediction, expected)

    def deviances(model, rows, known=None):
        def of(rows, means):
            return metrics.mean_tweedie_deviance(
                rows.cost, means, sample_weight=rows.w, power=power
            )

        known = rows if known is None else known
        rate = minimize_scalar(lambda rate: of(known, rate * known.years), bounds=(0.1, 9)).x
        predicted = model.predict(rows[FEATURES], offset=np.log(rows.years))
        return [of(rows, predicted), of(rows, rate * rows.years)]

    ((fitted, trial),) = trials
    held_out = deviances(trial, frame.drop(fitted), frame.loc[fitted])
    assert figures(printed, f"{loss} deviance") == held_out
    assert figures(run("evaluate", "m", "all.csv"), f"{loss} deviance") == deviances(model, frame)
    unweighted = run("evaluate", "m", "all.csv", "--weight", "")
    assert figures(unweighted, f"{loss} deviance") == deviances(model, frame.assign(w=1))


def test_a_weight_counts_as_repeated_rows(run, fit, frame):
    frame.loc[frame.index.repeat(frame.w)].to_csv("repeated.csv", index=False)
    for flags in "label", "cost --offset years", "cost --loss quantile --quantile 0.8":
        fit(f"--holdout 0 --target {flags}")
        weighted = run("evaluate", "m", "all.csv", "--weight", "w").splitlines()[1:]
        assert len(weighted) > 1
        assert run("evaluate", "m", "repeated.csv").splitlines()[1:] == weighted


def test_a_flag_replaces_the_remembered_exposure(run, fit, predict, frame):
    fit("--target claims --loss poisson --exposure years --holdout 0")
    expected = predict().prediction
    frame.assign(logged=np.log(frame.years)).to_csv("all.csv")
    np.testing.assert_allclose(predict("--offset", "logged").prediction, expected)


def test_folds_are_stratified_and_give_a_mean_and_a_spread(fit, frame, trials):
    printed = fit("--target label --cv 4")
    held = [frame.drop(fitted) for fitted, _ in trials]
    assert sorted(pd.concat(held).row) == list(range(N_ROWS))
    assert np.ptp([(rows.label == "yes").sum() for rows in held]) <= 1
    losses = [
        metrics.log_loss(rows.label, model.predict_proba(rows[FEATURES]))
        for rows, (_, model) in zip(held, trials, strict=True)
    ]
    mean, _, spread = figures(printed, "log loss").expected
    assert [mean, spread] == pytest.approx([np.mean(losses), np.std(losses, ddof=1)], rel=1e-4)


@pytest.mark.parametrize("scheme", ["", "--cv 3"])
@pytest.mark.parametrize(
    "flags",
    ["label --group shop", "label --group shop --algorithm real", "claims --query shop"],
)
def test_no_group_is_split(fit, frame, trials, flags, scheme):
    fit(f"--target {flags} {scheme}")
    assert list(stagewise.load("m").feature_names_in_) == FEATURES
    assert len(trials) == (3 if scheme else 1)
    for fitted, _ in trials:
        assert len(fitted) < N_ROWS
        assert not set(frame.shop[fitted]) & set(frame.shop.drop(fitted))


@pytest.mark.parametrize(("scheme", "fractions"), [("", [0.8]), ("--cv 3", [0.25, 0.5, 0.75])])
def test_each_fit_sees_only_the_past(fit, frame, trials, scheme, fractions):
    fit(f"--target cost --time day {scheme}")
    assert [len(fitted) / N_ROWS for fitted, _ in trials] == pytest.approx(fractions, abs=0.05)
    for fitted, _ in trials:
        assert frame.day[fitted].max() < frame.day.drop(fitted).min()


def test_groups_and_time_go_together(fit, frame, trials):
    frame["shop"] = [f"s{row // 10}" for row in frame.row]
    frame["day"] = -frame.row
    fit("--target cost --group shop --time day")
    ((fitted, _),) = trials
    assert sorted(fitted) == list(range(60, N_ROWS))


def test_a_table_in_time_order_is_scored_on_its_latest_rows(run, frame, trials):
    frame["day"] = np.sort(frame.day)
    frame[[*FEATURES, "day", "cost"]].to_csv("t.csv", index=False)
    printed = run("fit", "t.csv", "--model", "m", "--target", "cost")
    assert "Rows are in order of 'day'" in printed
    assert "The fit validated on whole periods of: day." in printed
    assert "Trees do not split on: row, day." in printed
    ((fitted, _),) = trials
    assert frame.day[fitted].max() < frame.day.drop(fitted).min()


def test_the_constant_does_not_see_the_held_out_rows(fit, frame):
    frame["cost"] = np.where(frame.row < 240, 0.5, 3.5)
    frame["day"] = frame.row
    printed = fit("--target cost --time day")
    assert figures(printed, "root mean squared error") == [3, 3]
    assert figures(printed, "mean absolute error") == [3, 3]


def test_the_librarys_own_validation_gets_the_times(fit, predict, frame):
    fit("--target cost --time day --holdout 0 --set early_stopping=true")
    model = GradientBoostingRegressor(
        n_estimators=8, learning_rate=0.1, early_stopping=True, random_state=0
    )
    model.fit(frame[FEATURES], frame.cost, time=frame.day)
    np.testing.assert_array_equal(predict().prediction, model.predict(frame[FEATURES]))


def test_a_class_of_one_row_does_not_stop_the_folds(fit, frame):
    frame.loc[5, "label"] = "rare"
    printed = fit("--target label --cv 2")
    assert "Mean of 2 folds" in printed
    assert "class is new" not in printed  # the row is trained on in every fold


def test_a_class_that_first_comes_in_the_last_period_is_not_scored(fit, frame):
    frame.loc[frame.day.idxmax(), "label"] = "late"
    assert "as their class is new: 1." in fit("--target label --time day --cv 2")


def test_ranking(run, fit, predict, frame):
    assert "NDCG at 3" in fit("--target claims --query shop --set ndcg_at=3")
    model = GradientBoostingRanker(n_estimators=8, learning_rate=0.1, ndcg_at=3, random_state=0)
    model.fit(frame[FEATURES], frame.claims, qid=frame.shop)
    np.testing.assert_array_equal(predict().prediction, model.predict(frame[FEATURES]))
    ours, by_chance = figures(run("evaluate", "m", "all.csv"), "NDCG at 3").expected
    expected = model.score(frame[FEATURES], frame.claims, qid=frame.shop)
    assert 0 < by_chance < ours == pytest.approx(expected, rel=1e-4)


def test_set_takes_json_python_or_text(fit):
    values = ['monotonic_cst={"age":1}', "subsample=0.8", "max_leaf_nodes=None", "loss=huber"]
    fit("--target cost --holdout 0 --set " + " --set ".join(values))
    expected = {"monotonic_cst": {"age": 1}, "subsample": 0.8, "max_leaf_nodes": None}
    assert stagewise.load("m").get_params().items() >= (expected | {"loss": "huber"}).items()


def test_each_quantile_has_a_column(fit, predict, frame):
    assert "(aim: 0.9)" in fit("--target cost --loss quantile --quantile 0.9 --quantile 0.1")
    output = predict()
    assert list(output) == ["quantile_0.1", "quantile_0.9"]
    np.testing.assert_array_equal(output, stagewise.load("m").predict(frame[FEATURES]))


def test_a_fit_with_folds_gives_intervals(fit, predict, frame):
    fit("--target cost --set n_models=3")
    ends = stagewise.load("m").predict_interval(frame[FEATURES], 0.8)
    np.testing.assert_array_equal(predict("--coverage", 0.8)[["lower", "upper"]], ends)


def test_several_targets_and_their_intervals(run, fit, predict, frame):
    fit("--target cost --target years")
    X, y = frame[FEATURES], frame[["cost", "years"]]
    model = stagewise.load("m").calibrate(X, y)
    model.save("m")
    output = predict("--coverage", 0.8)
    np.testing.assert_array_equal(output[["prediction_cost", "prediction_years"]], model.predict(X))
    ends = model.predict_interval(X, 0.8)[:, 1]
    np.testing.assert_array_equal(output[["lower_years", "upper_years"]], ends)
    r2 = metrics.r2_score(frame.years, output.prediction_years)
    assert figures(run("evaluate", "m", "all.csv"), "years: R²") == [r2, 0]


def test_a_table_of_one_class_has_no_negative_zero(run, fit, frame):
    fit("--target label --holdout 0")
    frame[frame.label == "no"].to_csv("no.csv")
    assert re.search(r"log loss +\S+ +0\n", run("evaluate", "m", "no.csv"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cost --set num_leaves=8", "no parameter 'num_leaves'; use 'max_leaf_nodes'"),
        ("cost --set colour=red", "Invalid parameter 'colour'"),
        ("cost --set subsample", "NAME=VALUE"),
        ("cost --set subsample=2", "'subsample' parameter"),
        ("cost --set n_estimators=3", "given twice"),
        ("cost --set checkpoint=t.csv", "is an input"),
        ("cost --weight age", "column 'age', row 3: '-0.13' is not a weight"),
        ("cost --weight cost", "'cost' is a target"),
        ("cost --exposure years", "needs one of the losses"),
        ("cost --loss poisson --exposure w", "is not an exposure above 0"),
        ("cost --offset w --exposure years", "only one"),
        ("claims --query shop --time day", "only one"),
        ("cost --time shop", "numbers or dates"),
        ("cost --offset w --algorithm r2", "needs --algorithm gradient"),
        ("label --group shop --algorithm real --set early_stopping=true", "early stopping by"),
        ("cost --group w --cv 5", "too few groups"),
        ("cost --task ranking", "needs --query"),
        ("cost --query shop --loss huber", "--query is for ranking"),
        ("claims --loss gamma", r"column 'claims', row \d+: '0' is not above 0"),
    ],
)
def test_flags_that_cannot_work(fit, fail, flags, message):
    assert re.search(message, fit(f"--target {flags}", fail))


def test_a_model_from_python_asks_for_what_it_needs(fail, frame):
    X, output = frame[FEATURES], ["--output", "out.csv"]
    GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(
        X, frame.cost, offset=frame.w
    ).save("m")
    GradientBoostingRanker(n_estimators=2, learning_rate=0.1).fit(
        X, frame.claims, qid=frame.shop
    ).save("r")
    assert "pass --offset" in fail("predict", "m", "all.csv", *output)
    assert "pass --target" in fail("evaluate", "m", "all.csv", "--offset", "w")
    assert "needs --query" in fail("evaluate", "r", "all.csv", "--target", "claims")
    assert "without an offset" in fail("predict", "r", "all.csv", *output, "--offset", "w")
    assert "calibrated" in fail("predict", "r", "all.csv", *output, "--coverage", 0.9)


def test_scores_do_not_need_matplotlib():
    script = "import sys; sys.modules['matplotlib'] = None; import stagewise.cli.evaluating"
    subprocess.run([sys.executable, "-c", script], check=True)
