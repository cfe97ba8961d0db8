"""Nothing depends on where a table's batches break, and large tables leave nothing behind."""

import datetime as dt
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import stagewise
from stagewise.io import store
from stagewise.io.store import ChunkStore

N_ROWS = 240


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """The table in t.csv and t.parquet, in the current folder."""
    monkeypatch.chdir(tmp_path)
    random, row = np.random.default_rng(0), np.arange(N_ROWS)
    size = random.normal(size=N_ROWS).round(2)
    frame = pd.DataFrame(
        {
            "size": np.where(row < 100, np.nan, size),
            "city": np.where(row < 100, None, random.choice(["Oslo", "Rome", "Bern"], N_ROWS)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(row // 6, "D"),
            "shop": [f"s{i}" for i in random.integers(0, 20, N_ROWS)],
            "w": np.where(row // 50 == 1, 0, random.integers(1, 4, N_ROWS)),
            "years": random.integers(1, 9, N_ROWS) / 4,
            "claims": random.poisson(np.exp(size)).clip(max=9),
            "label": np.where(row > 220, "late", np.where(size > 0, "yes", "no")),
        }
    )
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    return frame


@pytest.mark.parametrize(
    ("early", "late", "kind", "first", "last"),
    [
        ("", "1.5", "number", None, 1.5),
        ("", "Oslo", "category", None, "Oslo"),
        ("7", "1,5", "number", 7, 1.5),
        ("1.234", "1,5", "number", 1234, 1.5),
        ("1,234", "1.5", "number", 1234, 1.5),
        ("12340", "01234", "category", "12340", "01234"),
        ("12340", "07", "number", 12340, 7),
        ("007", "1.5", "number", 7, 1.5),
        ("7", "9007199254740993", "number", 7, 2**53 + 1),
        ("9007199254740993", "1.5", "number", 2.0**53, 1.5),
        ("true", "maybe", "category", "true", "maybe"),
        ("1/2/2024", "13/2/2024", "datetime", dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13)),
        ("1/2/2024", "2/13/2024", "datetime", dt.datetime(2024, 1, 2), dt.datetime(2024, 2, 13)),
    ],
)
def test_a_late_cell_decides_for_the_early_ones(read, in_batches, early, late, kind, first, last):
    in_batches(150)
    cells = [early] * 398 + [late, early]  # the sample of rows misses the late one
    table = read("other;a\n" + "".join(f"x;{cell}\n" for cell in cells))
    assert table["a"] == (kind, [first] * 398 + [last, first])


def test_rows_without_a_target_are_counted_across_batches(run, write, in_batches):
    in_batches(3)
    rows = ["Sales", *[","] * 6, "x,y", "1,1", "2,2", ",", "3,", "4,4", "5,5", "6,", "7,"]
    printed = run("fit", write("\n".join(rows)), "--target", "y", "--rounds", 1, "--model", "m")
    assert "lack the target: 3. The first is column 'y', row 12: ''" in printed
    assert "on all 4 rows" in printed


def test_a_total_that_also_occurs_in_an_early_batch_is_a_category(read, in_batches):
    in_batches(2)
    assert read("a,b\nTotal,1\nx,2\ny,3\nTotal,4\n")["a"][1] == ["Total", "x", "y", "Total"]


@pytest.mark.parametrize(
    "flags",
    [
        "t.csv --target label --rounds 5",
        "t.parquet --target label --rounds 5 --algorithm real --group shop --cv 2",
        "t.parquet --target claims --rounds 5 --loss poisson --exposure years --weight w",
        "t.parquet --target claims --rounds 5 --query shop",
        "t.csv --target claims --target years --rounds 5 --time day",
        "t.parquet --target years --learning-rate 0.5",
    ],
)
def test_batches_give_the_same_model_scores_and_predictions(run, in_batches, flags):
    table = flags.split()[0]

    def results():
        printed = run("fit", *flags.split(), "--model", "m") + run("evaluate", "m", table)
        printed += run("predict", "m", table, "--keep", "city", "--output", "out.csv")
        return printed, Path("out.csv").read_text(), Path("m").read_bytes()

    whole = results()
    in_batches(50)
    assert results() == whole


def test_only_a_large_table_is_fitted_in_batches_from_a_file(run, in_batches, monkeypatch):
    seen, fit, temporary = [], stagewise.GradientBoostingRegressor.fit, tempfile.TemporaryFile

    def record_fit(self, X, y):
        seen.append(type(X).__name__)
        return fit(self, X, y)

    def record_file(**options):
        seen.append("file")
        return temporary(**options)

    monkeypatch.setattr(stagewise.GradientBoostingRegressor, "fit", record_fit)
    monkeypatch.setattr(tempfile, "TemporaryFile", record_file)
    arguments = "fit t.parquet --target years --rounds 1 --learning-rate 0.1 --model m"
    run(*arguments.split())
    in_batches(100)
    run(*arguments.split())
    # The table's cells, then the search for copies, then each of the two fits.
    assert seen == ["Table", "Table", "file", "file", "Batches", "file", "Batches", "file"]


def test_a_store_lets_go_of_its_arrays_and_holds_one_file_open(monkeypatch):
    monkeypatch.setattr(store, "HELD_BYTES", 20_000)
    own, before, n_open = ChunkStore(), pa.total_allocated_bytes(), len(os.listdir("/dev/fd"))  # noqa: PTH208
    chunks = [own.put(pa.chunked_array([[n] * 1000])) for n in range(30)]
    assert pa.total_allocated_bytes() - before < 24_000
    loaded = [chunk.load() for chunk in chunks]
    assert len(os.listdir("/dev/fd")) <= n_open + 1  # noqa: PTH208
    assert [array.to_pylist() for array in loaded] == [[n] * 1000 for n in range(30)]


@pytest.fixture
def parts(frame):
    """As Dask writes them, with numbers that do not sort as text, and an empty one."""
    Path("parts").mkdir()
    Path("parts/_metadata").write_text("not a part")
    for number, start in enumerate(range(0, N_ROWS + 1, 20)):
        part = pa.Table.from_pandas(frame).slice(start, 20).to_pandas()
        part.to_parquet(f"parts/part.{number}.parquet", schema=pa.Schema.from_pandas(frame))


@pytest.mark.usefixtures("parts")
def test_a_folder_of_parts_is_one_table(run):
    results = []
    for table in "t.parquet", "parts":
        run(
            "fit", table, "--target", "label", "--rounds", 5, "--learning-rate", 0.1, "--model", "m"
        )
        run("predict", "m", table, "--keep", "shop", "--output", "out.csv")
        results.append((Path("m").read_bytes(), Path("out.csv").read_text()))
    assert results[0] == results[1]


@pytest.mark.usefixtures("parts")
def test_a_folder_that_is_not_one_table_is_refused(fail, frame):
    def error(model="m"):
        return fail("fit", "parts", "--target", "label", "--model", model)

    assert "is in the table's folder" in error("parts/part.0.parquet")
    frame.assign(w="heavy").to_parquet("parts/part.7.parquet")
    assert "part.7.parquet: Unable to merge: Field w has incompatible types" in error()
    frame.assign(more=0.5).to_parquet("parts/part.7.parquet")
    assert "only one of parts/part.0.parquet and parts/part.7.parquet has 'more'" in error()
    Path("parts/old").mkdir()
    assert "old is neither a Parquet file nor a folder such as year=2024" in error()


IN_BATCHES = """
import gc, os, resource, sys
from stagewise.algorithms import gradient
from stagewise.cli import main, predicting
from stagewise.io import files, store
from stagewise.data.batches import SpillFile

def send(number):
    has_scratch = any(type(found) is SpillFile for found in gc.get_objects())
    has_named = any("stagewise-" in name for name in os.listdir())
    assert has_scratch or has_named, "there is nothing to remove"
    os.kill(os.getpid(), number)

files.BATCH_ROWS, store.HELD_BYTES = 50, 0
{}
sys.exit(main(sys.argv[1:]))
"""
FIT = "fit t.csv --target years --rounds 1 --learning-rate 0.1 --holdout 0 --model m"
PREDICT = "predict m t.csv --output out.csv"


@pytest.mark.parametrize(
    ("arguments", "mishap", "status"),
    [
        (FIT, "gradient.GradientBoosting.next_stage = lambda *_: send(15)", 128 + signal.SIGTERM),
        (FIT, "gradient.GradientBoosting.next_stage = lambda *_: send(9)", -signal.SIGKILL),
        (PREDICT, "predicting.responses = lambda *_: send(15)", 128 + signal.SIGTERM),
        (PREDICT, "store.ChunkStore.put = lambda *_: send(2)", 128 + signal.SIGINT),
        (PREDICT, "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))", 1),
    ],
    ids=["fitting", "killed", "writing", "parsed", "no room"],
)
def test_a_run_that_is_cut_short_changes_no_file(run, write, tmp_path, arguments, mishap, status):
    run(*FIT.split())
    write("old", "out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = [sys.executable, "-c", IN_BATCHES.format(mishap), *arguments.split()]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert (f"{tmp_path}: File too large; set TMPDIR" in result.stderr) == (status == 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
