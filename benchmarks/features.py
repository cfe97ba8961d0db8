"""The time of each feature, on a small table and a large one, beside the peers that have it.

    python benchmarks/features.py huber row_pandas --sizes small --data FOLDER

calls.py defines the rows. FOLDER holds covertype.parquet and fremtpl2_frequency.parquet, with the
label in the column `target`. The lead is the fastest peer's time divided by Stagewise's.
Run `stagewise warmup` first, so that no timing includes compilation.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
from calls import CALLS, Trial
from libraries import LIBRARIES, Unsupported

SIZES = {"small": 2_000, "large": 200_000}


def measure(name, row, size, options):
    with TemporaryDirectory() as scratch:
        rows = round(SIZES[size] * options.scale)
        trial = Trial(name, rows, options.seed, Path(scratch), options.data, size == "large")
        try:
            # Untimed, to load the code and start the threads.
            CALLS[row](replace(trial, rows=300, is_large=False))()
            return harness.seconds(CALLS[row](trial), options.repeats)
        except Unsupported:
            return None


def main():
    parser = harness.argument_parser(__doc__, CALLS, LIBRARIES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=[*SIZES])
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    options = parser.parse_args()
    harness.print_header(["Feature", "Size"], [*options.libraries, "Lead"])
    with ExitStack() as stack:
        processes = {name: stack.enter_context(harness.new_process()) for name in options.libraries}
        for row in options.rows:
            for size in options.sizes:
                times = {
                    name: process.submit(measure, name, row, size, options).result()
                    for name, process in processes.items()
                }
                cells = [harness.duration(time) for time in times.values()]
                ours = times.pop("stagewise", None)
                fastest = min(filter(None, times.values()), default=None)
                harness.print_row(row, size, *cells, harness.ratio(fastest, ours))


if __name__ == "__main__":
    main()
