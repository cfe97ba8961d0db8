"""What ten times the rows, columns, classes or rounds costs Stagewise in time and memory.

python benchmarks/scaling.py rows classes
"""

import harness
from harness import duration, ratio
from shapes import measure, workload
from tables import Shape

STEPS = {
    "rows": (workload(Shape(200_000)), workload(Shape(2_000_000))),
    "columns": (workload(Shape(100_000, 30)), workload(Shape(100_000, 300))),
    "classes": (workload(Shape(50_000, classes=3)), workload(Shape(50_000, classes=30))),
    "rounds": (workload(Shape(100_000), rounds=100), workload(Shape(100_000), rounds=1000)),
}


def growth(before, after, spell):
    return f"{spell(before)} to {spell(after)}", ratio(after, before)


def main():
    options = harness.argument_parser(__doc__, STEPS).parse_args()
    figures = ["Fit", "Extra memory", "Predict test rows"]
    harness.print_header(["Ten times the"], [name for f in figures for name in (f, "Growth")])
    for row in options.rows:
        before, after = (
            harness.in_new_process(measure, "stagewise", *step, options) for step in STEPS[row]
        )
        harness.print_row(
            row,
            *growth(before.fit, after.fit, duration),
            *growth(before.megabytes, after.megabytes, "{:.0f} MB".format),
            *growth(before.batch, after.batch, duration),
        )


if __name__ == "__main__":
    main()
