import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import stagewise
from stagewise.cli import main, predicting

N_ROWS = 300


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """The table in train.csv, in the current folder."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"{i:05}" for i in range(N_ROWS)],
            "size": random.normal(size=N_ROWS).round(2),
            "postcode": random.choice(["01234", "12340", "90210"], N_ROWS),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N_ROWS), "D"),
            "member": random.random(N_ROWS) < 0.5,
        }
    )
    frame["price"] = (frame["size"] + 2 * (frame.postcode == "01234") + frame.index / 100).round(2)
    frame["churn"] = np.where(frame.price > 2.5, "yes", "no")
    frame.loc[::25, "size"] = np.nan
    frame.to_csv("train.csv", index=False)
    return frame


FEATURES = ["size", "postcode", "joined", "member"]
CLASSIFY = ["--target", "churn", "--ignore", "price", "--ignore", "id", "--model", "m.model"]
REGRESS = ["--target", "price", "--ignore", "churn", "--ignore", "id", "--model", "m.model"]
QUICK = ["--rounds", 10, "--learning-rate", 0.1, "--holdout", 0]


@pytest.fixture
def predict(run):
    def predict(table="train.csv", *flags):
        run("predict", "m.model", table, "--output", "out.csv", *flags)
        return pd.read_csv("out.csv", dtype={"id": str})

    return predict


def test_predict_finds_free_text_ranks_and_zoned_times_in_a_model_from_python(frame, predict):
    X = pd.DataFrame(
        {
            "note": [f"She rang again about order {row % 3}" for row in range(N_ROWS)],
            "size": pd.cut(frame["size"], 3, labels=["small", "medium", "large"]),
            "time": pd.date_range("2024-03-25", periods=N_ROWS, freq="h", tz="Europe/Paris"),
            "blank": np.nan,
        }
    )
    y = X.index % 3 + X["size"].cat.codes + X["time"].dt.hour
    model = stagewise.GradientBoostingRegressor(
        n_estimators=30, monotonic_cst={"size": 1}, derived_features=["calendar"]
    )
    model.fit(X, y).save("m.model")
    for times in (X["time"], X["time"].dt.tz_localize(None)):
        X.assign(time=times, blank="text").to_csv("new.csv", index=False)
        np.testing.assert_allclose(predict("new.csv").iloc[:, -1], model.predict(X))


def test_times_of_several_offsets_need_a_zone_later(frame, run, fail, predict):
    times = pd.date_range("2024-03-25", periods=N_ROWS, freq="h", tz="Europe/Paris")
    frame.assign(joined=times).to_csv("train.csv", index=False)
    run("fit", "train.csv", *REGRESS, *QUICK)
    frame.assign(joined=times.tz_convert("Asia/Tokyo")).to_csv("tokyo.csv", index=False)
    pd.testing.assert_frame_equal(predict("tokyo.csv"), predict())
    for cells in times.tz_localize(None), [*map(str, times[1:]), "2024-03-25 12:00"]:
        frame.assign(joined=cells).to_csv("new.csv", index=False)
        error = fail("predict", "m.model", "new.csv", "--output", "out.csv")
        assert re.search("'joined'.* were in several zones", error)


def test_times_of_several_offsets_do_not_pass_for_times_without_a_zone(frame, run, fail):
    run("fit", "train.csv", *REGRESS, *QUICK)
    frame.assign(joined=frame.joined.dt.tz_localize("Europe/Paris")).to_csv("new.csv", index=False)
    error = fail("predict", "m.model", "new.csv", "--output", "out.csv")
    assert re.search("'joined'.* had no zone", error)


def test_a_time_without_a_zone_among_others_is_in_the_training_zone(frame, run, predict):
    times = pd.date_range("2024-03-25", periods=N_ROWS, freq="h", tz="Asia/Tokyo")
    frame.assign(joined=times).to_csv("train.csv", index=False)
    run("fit", "train.csv", *REGRESS, *QUICK)
    cells = [time.tz_localize(None) if time.hour % 2 else time.tz_convert("UTC") for time in times]
    frame.assign(joined=list(map(str, cells))).to_csv("new.csv", index=False)
    pd.testing.assert_frame_equal(predict("new.csv"), predict())


def test_periods_are_read_as_the_model_knows_them(frame, predict):
    months = frame.joined.dt.to_period("M")
    months.to_frame().to_parquet("new.parquet")
    for X in months.to_frame(), months.astype("int64").to_frame():  # as version 0.1 read them
        model = stagewise.GradientBoostingRegressor(n_estimators=5).fit(X, frame.price)
        model.save("m.model")
        np.testing.assert_allclose(predict("new.parquet").prediction, model.predict(X))


def scores(printed, measure):
    return tuple(map(float, re.search(rf"{measure} +(\S+) +(\S+)", printed).groups()))


def test_fit_reports_types_task_and_scores(run, frame):
    printed = run("fit", "train.csv", *CLASSIFY)
    for line in ["size +number, 12 missing", "postcode +category, 3", "joined +datetime"]:
        assert re.search(line, printed)
    assert re.search("Task: classification, .*2 distinct labels; --task", printed)
    ours, constant = scores(printed, "accuracy")
    assert ours > 0.8
    assert "Rows are in order of 'joined'" in printed
    earlier, latest = np.split(frame.churn.to_numpy(), [N_ROWS * 4 // 5])
    assert constant == pytest.approx(np.mean(latest == pd.Series(earlier).mode()[0]), abs=0.02)


def test_the_score_is_from_rows_that_the_model_has_not_seen(run, frame):
    frame.assign(price=np.random.default_rng(1).normal(size=N_ROWS)).to_csv("noise.csv")
    printed = run("fit", "noise.csv", *REGRESS, "--rounds", 200, "--learning-rate", 0.5)
    ours, constant = scores(printed, "root mean squared error")
    assert ours > constant == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("flags", [[], ["--cv", 3], ["--algorithm", "discrete", "--depth", 8]])
def test_the_score_keeps_near_copies_of_a_row_together(run, flags):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(800, 5)).round(3), columns=list("abcde"))
    table["label"] = random.choice(["yes", "no"], 800)  # nothing to learn but the rows themselves
    snapshots = pd.concat([table.assign(a=table.a + day / 100) for day in range(3)])
    snapshots.to_csv("snapshots.csv", index=False)
    printed = run("fit", "snapshots.csv", "--target", "label", "--model", "m", *flags)
    assert "near-copies" in printed
    assert scores(printed, "accuracy")[0] < 0.6


@pytest.mark.parametrize(("flags", "rounds"), [([], "auto"), (["--rounds", 10], 10)])
def test_the_saved_classifier_is_the_librarys_on_all_rows(run, predict, frame, flags, rounds):
    run("fit", "train.csv", *CLASSIFY, *flags)
    model = stagewise.GradientBoostingClassifier(n_estimators=rounds, random_state=0)
    model.fit(frame[FEATURES], frame.churn)
    output = predict()
    assert list(output) == ["prediction", "probability_no", "probability_yes"]
    np.testing.assert_array_equal(output.prediction, model.predict(frame[FEATURES]))
    np.testing.assert_array_equal(output.iloc[:, 1:], model.predict_proba(frame[FEATURES]))


def test_flags_reach_the_saved_regressor(run, predict, frame):
    flags = "--rounds 7 --learning-rate 0.3 --depth 2 --leaves 3 --loss quantile --quantile 0.9"
    printed = run("fit", "train.csv", *REGRESS, *flags.split(), "--seed", 5, "--threads", 1)
    model = stagewise.GradientBoostingRegressor(
        n_estimators=7,
        learning_rate=0.3,
        max_depth=2,
        max_leaf_nodes=3,
        loss="quantile",
        quantile=0.9,
        random_state=5,
        n_jobs=1,
    ).fit(frame[FEATURES], frame.price)
    assert stagewise.load("m.model").get_params() == model.get_params()
    np.testing.assert_array_equal(predict().prediction, model.predict(frame[FEATURES]))
    ours, constant = scores(printed, "pinball loss")
    assert ours < constant


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        ("discrete", "AdaBoostClassifier"),
        ("real", "AdaBoostClassifier"),
        ("gentle", "AdaBoostClassifier"),
        ("logitboost", "LogitBoostClassifier"),
        ("r2", "AdaBoostRegressor"),
    ],
)
def test_each_algorithm(run, predict, frame, algorithm, name):
    flags, y = (REGRESS, frame.price) if algorithm == "r2" else (CLASSIFY, frame.churn)
    run("fit", "train.csv", *flags, "--algorithm", algorithm, "--rounds", 10)
    variant = {"algorithm": algorithm} if name == "AdaBoostClassifier" else {}
    model = getattr(stagewise, name)(n_estimators=10, random_state=0, **variant)
    assert stagewise.load("m.model").get_params() == model.get_params()
    expected = model.fit(frame[FEATURES], y).predict(frame[FEATURES])
    np.testing.assert_array_equal(predict().prediction, expected)


def test_every_form_of_a_table_gives_the_same_model(run, predict, frame):
    frame.to_parquet("train.parquet")
    with open("german.csv", "w", encoding="utf-8-sig", newline="\r\n") as file:  # noqa: PTH123
        file.write("Kunden\n\n")
        options = {"sep": ";", "decimal": ",", "na_rep": "NA", "date_format": "%d.%m.%Y"}
        frame.rename(columns=lambda name: f" {name.upper()} ").to_csv(file, **options)
    tables = ["train.csv", "train.parquet", "german.csv"]
    outputs = []
    for table in tables:
        run("fit", table, *REGRESS, *QUICK)
        outputs += [predict(other).prediction.tolist() for other in tables]
    assert outputs == [outputs[0]] * 9


def test_predict_keeps_order_ids_and_fitted_types(run, predict, frame):
    run("fit", "train.csv", *REGRESS, *QUICK)
    everything = predict("train.csv", "--keep", "id").set_index("id")
    # Without the postcodes that start with a zero, that column looks like numbers.
    some = frame[frame.postcode != "01234"].iloc[::-1, ::-1]
    some.to_csv("some.csv", index=False)
    output = predict("some.csv", "--keep", "id")
    assert output.id.tolist() == some.id.tolist()
    assert output.prediction.tolist() == everything.prediction[some.id].tolist()


def test_predict_remembers_the_order_of_day_and_month(run, predict, frame):
    frame.to_csv("british.csv", index=False, date_format="%d/%m/%Y")
    run("fit", "british.csv", *REGRESS, *QUICK)
    frame[frame.joined == "2024-01-09"].to_csv("one.csv", index=False, date_format="%d/%m/%Y")
    assert predict("one.csv").prediction.tolist() == [predict().prediction[8]]


def test_predict_with_a_model_fitted_in_python(predict, frame):
    X = frame[FEATURES].assign(
        postcode=" " + frame.postcode,
        floor=pd.Categorical(frame.price.round().astype(int)),
        wait=pd.to_timedelta(frame.price.round(), "h"),
    )
    model = stagewise.GradientBoostingRegressor(n_estimators=10, learning_rate=0.1).fit(
        X, frame.price
    )
    model.save("m.model")
    X.to_csv("python.csv")
    np.testing.assert_array_equal(predict("python.csv").prediction, model.predict(X))


def test_numbered_classes_and_the_flags_that_override_them(run, predict, frame):
    frame.assign(price=frame.price.clip(1, 3).round(), size=frame.index % 4).to_csv("n.csv")
    assert "Task: classification" in run("fit", "n.csv", *REGRESS, *QUICK)
    assert list(predict("n.csv"))[1:] == ["probability_1", "probability_2", "probability_3"]
    run("fit", "n.csv", *REGRESS, *QUICK, "--task", "regression", "--categorical", "size")
    model = stagewise.load("m.model")
    assert isinstance(model, stagewise.GradientBoostingRegressor)
    assert set(model.schema_.columns[0].categories) == {"0", "1", "2", "3"}


def test_padded_digits_can_be_read_as_numbers(run):
    assert re.search(
        "postcode +number", run("fit", "train.csv", *REGRESS, *QUICK, "--numeric", "postcode")
    )


def test_a_label_that_starts_like_a_formula(run, predict, frame):
    frame.assign(churn=frame.churn.map({"yes": "=1+1", "no": "no"})).to_csv("f.csv")
    run("fit", "f.csv", *CLASSIFY, *QUICK)
    assert set(predict().prediction) == {"'=1+1", "no"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target cost", "no column 'cost'"),
        ("--target joined", "holds datetimes"),
        ("--target churn --task regression", "column 'churn', row 2: '(no|yes)' is not a number"),
        ("--target price --categorical price --task regression", "regression needs numbers"),
        ("--target price --task classification", "continuous"),
        ("--target price --algorithm r2 --task classification", "--algorithm r2 is for regression"),
        ("--target price --loss hinge", "no loss 'hinge'"),
        ("--target price --quantile 0.9", "needs --loss quantile"),
        ("--target price --learning-rate -1", "learning_rate"),
        ("--target price --rounds 0", "--rounds"),
        ("--target price --algorithm forest", "'forest' is not one of"),
        ("--target price --model train.csv", "is an input"),
        ("--target price --model absent/m.model", "no folder absent"),
        ("", "Missing option '--target'"),
    ],
)
def test_a_failed_fit_prints_one_line_and_keeps_the_old_model(fail, write, flags, message):
    old = write("old", "m.model")
    assert re.search(message, fail("fit", "train.csv", "--model", old, *flags.split()))
    assert old.read_text() == "old"


def test_a_failed_prediction_prints_one_line_and_keeps_the_old_output(run, fail, write, frame):
    run("fit", "train.csv", *REGRESS, *QUICK)
    old = write("old", "out.csv")
    frame.drop(columns="member").to_csv("short.csv")
    frame.assign(size="big").to_csv("words.csv")
    frame.assign(prediction=1).to_csv("again.csv")
    for arguments, message in [
        ("m.model short.csv", "no column 'member'"),
        ("m.model words.csv", "column 'size', row 2: 'big' is not a number"),
        ("m.model again.csv --keep prediction", "cannot keep 'prediction'"),
        ("m.model absent.csv", "absent.csv is not a file"),
        ("absent.model train.csv", "absent.model"),
        ("train.csv train.csv", "not a Stagewise model"),
    ]:
        assert message in fail("predict", *arguments.split(), "--output", old)
    assert old.read_text() == "old"


@pytest.mark.parametrize(("flags", "target"), [(REGRESS, "price"), (CLASSIFY, "churn")])
def test_rows_that_lack_the_target_are_left_out(run, predict, frame, flags, target):
    has_target = frame.index % 10 > 0
    frame = frame.assign(w=np.where(has_target, 1 + frame.index % 3, np.nan))
    frame[has_target].to_csv("clean.csv", index=False)
    frame.assign(**{target: frame[target].where(has_target)}).to_csv("gaps.csv", index=False)
    results = {}
    for table in "clean.csv", "gaps.csv":
        printed = run("fit", table, *flags, *QUICK, "--weight", "w")
        printed += run("evaluate", "m.model", table)
        assert printed.count("lack the target: 30.") == 2 * (table == "gaps.csv")
        results[table] = printed[printed.index("On 270 rows") :], predict().to_dict()
    assert results["gaps.csv"] == results["clean.csv"]


def test_files_without_a_header(run, fail, predict, frame):
    run("fit", "train.csv", *REGRESS, *QUICK)
    expected = predict()
    frame[FEATURES].to_csv("features.csv", index=False, header=False)
    assert "--no-header" in fail("predict", "m.model", "features.csv", "--output", "out.csv")
    assert predict("features.csv", "--no-header").equals(expected)

    frame[["price", *FEATURES, "id"]].to_csv("all.csv", index=False, header=False)
    frame[[*FEATURES, "id"]].to_csv("new.csv", index=False, header=False)
    flags = ["--target", "x0", "--ignore", "x5", "--model", "m.model", *QUICK]
    assert "--no-header" in fail("fit", "all.csv", *flags)
    run("fit", "all.csv", *flags, "--no-header")
    for table in "all.csv", "new.csv", "features.csv":
        assert predict(table, "--no-header").equals(expected)
    assert "On 300 rows" in run("evaluate", "m.model", "all.csv", "--no-header")


def test_a_duration_means_the_same_in_any_unit(run, predict, frame):
    wait = pd.to_timedelta((frame.price * 60).round(), "s")
    for unit in "ns", "us":
        table = pd.DataFrame({"wait": wait.dt.as_unit(unit), "price": frame.price})
        table.to_parquet(f"{unit}.parquet")
    run("fit", "ns.parquet", "--target", "price", "--model", "m.model", *QUICK)
    assert predict("us.parquet").equals(predict("ns.parquet"))
    assert predict("us.parquet").prediction.corr(frame.price) > 0.9


def test_a_model_of_the_first_version_gets_the_values_it_was_fitted_on(predict, frame):
    seconds, row = (frame.price * 60).round().astype(int), frame.index
    X = pd.DataFrame({"Age": row % 7, "age_1": seconds, "at": frame.joined, "fee": -(row % 5)})
    y = (X.Age + X.age_1 / 60 + X.fee + frame.joined.dt.day_of_week).to_numpy()
    X["at"] = X["at"].dt.tz_localize("UTC")
    model = stagewise.GradientBoostingRegressor(n_estimators=20).fit(X, y)
    model.metadata_["conventions"] = {"delimiter": None}
    model.save("m.model")
    stored = {
        "Age": X.Age,
        "age": seconds.astype("timedelta64[s]"),
        "at": X["at"].dt.tz_convert("America/Lima"),
        "fee": [f"{fee},-" for fee in row % 5],
    }
    pd.DataFrame(stored).to_parquet("old.parquet")
    np.testing.assert_allclose(predict("old.parquet").prediction, model.predict(X), rtol=1e-12)


def test_new_categories_are_warned_of(run, capsys, frame):
    run("fit", "train.csv", *REGRESS, *QUICK)
    frame.assign(postcode="SW1").to_csv("new.csv")
    assert main(["predict", "m.model", "new.csv", "--output", "out.csv"]) == 0
    assert re.fullmatch("warning: .*'postcode'.* 300 .*'SW1'.*\n", capsys.readouterr().err)


def test_a_warning_is_one_plain_line_for_all_batches(run, capsys, monkeypatch, in_batches):
    def warning_responses(model, batch):
        warnings.warn(f"{len(batch)} values of 'postcode' are new.", stacklevel=1)
        return np.zeros(len(batch))

    run("fit", "train.csv", *REGRESS, *QUICK)
    in_batches(200)
    monkeypatch.setattr(predicting, "responses", warning_responses)
    assert main(["predict", "m.model", "train.csv", "--output", "out.csv"]) == 0
    assert capsys.readouterr().err == "warning: 199 values of 'postcode' are new.\n"


def test_a_terminal_is_not_sent_a_files_control_characters(run, frame):
    frame.rename(columns={"size": "\x1b[2Jsize"}).to_csv("escape.csv")
    assert r"  \x1b[2Jsize" in run("fit", "escape.csv", *REGRESS, *QUICK)


def test_help_does_not_load_the_table_reader():
    command = [sys.executable, "-X", "importtime", "-m", "stagewise", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in result.stdout
    assert not re.search(r"\| +(duckdb|numba|pyarrow|sklearn)$", result.stderr, re.MULTILINE)
