"""The command line's time and peak memory on a generated file of 50 million rows and 28 features.

python benchmarks/large_files.py fit predict --scale 0.1 --format csv

The file goes in TMPDIR, as do the command's own. The memory figures need Linux.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import harness

N_ROWS, N_FEATURES, WRITTEN_ROWS = 50_000_000, 28, 1 << 18
COMMANDS = ["fit", "predict", "evaluate"]


def write_table(path, n_rows, is_regression, seed):
    # Imported here: a command's peak memory starts from that of the process that runs it.
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet
    from tables import numbers

    rng = np.random.default_rng(seed)

    def draw(size):
        X, causes = numbers(size, N_FEATURES, rng)
        signal = np.sin(causes[:, :-1] * causes[:, 1:]).sum(axis=1) / 3 + causes[:, :4].sum(axis=1)
        y = signal + rng.standard_normal(size)
        target = y if is_regression else (y > 0).astype(int)
        return pa.table({f"c{at}": cells for at, cells in enumerate(X.T)} | {"target": target})

    Writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with Writer(path, draw(1).schema) as writer:
        for start in range(0, n_rows, WRITTEN_ROWS):
            writer.write_table(draw(min(WRITTEN_ROWS, n_rows - start)))


def seconds_and_peak_bytes(*arguments):
    started = perf_counter()
    command = [sys.executable, "-m", "stagewise", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return perf_counter() - started, usage.ru_maxrss * 1024


def main():
    parser = harness.argument_parser(__doc__, COMMANDS)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--rounds", default="100", help="or auto, for the default fit")
    parser.add_argument("--regression", action="store_true", help="in place of two classes")
    options = parser.parse_args()
    n_rows = round(N_ROWS * options.scale)
    rounds = (
        [] if options.rounds == "auto" else ["--rounds", options.rounds, "--learning-rate", "0.1"]
    )
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, f"table.{options.format}"), Path(folder, "model")
        harness.in_new_process(write_table, table, n_rows, options.regression, options.seed)
        arguments = {
            "fit": [table, "--target", "target", "--model", model, *rounds],
            "predict": [model, table, "--output", Path(folder, "predictions.parquet")],
            "evaluate": [model, table],
        }
        results = {
            command: seconds_and_peak_bytes(command, *arguments[command])
            for command in COMMANDS
            if command in ("fit", *options.rows)  # the others need its model
        }
        print(f"\n{n_rows:,} rows; the file has {table.stat().st_size / 1e9:.2f} GB.")
    harness.print_header(["Command"], ["Time", "Peak memory", "Bytes a row"])
    for command, (time, peak) in results.items():
        figures = harness.duration(time), f"{peak / 1e9:.2f} GB", f"{peak / n_rows:.0f}"
        harness.print_row(command, *figures)


if __name__ == "__main__":
    main()
