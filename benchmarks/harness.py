"""Timing, memory, separate processes and Markdown tables. The memory figures need Linux."""

import argparse
import ctypes
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

ABSENT = "-"


def argument_parser(description, rows, libraries=None):
    """A command line that picks rows by name, and libraries if the script compares any."""

    def known_row(name):
        if name not in rows:
            raise argparse.ArgumentTypeError(f"no row is called {name!r}")
        return name

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", type=known_row, default=[*rows], help=", ".join(rows))
    parser.add_argument("--seed", type=int, default=0, help="draws the rows and the target")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--repeats", type=int, default=1, help="fewest timings behind a median")
    if libraries:
        parser.add_argument("--libraries", nargs="+", choices=libraries, default=[*libraries])
    return parser


def seconds(call, repeats=1):
    """The median time of a call. A quick one is repeated for a quarter of a second."""
    times, total = [], 0.0
    while len(times) < repeats or total < 0.25:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def seconds_and_megabytes(call, repeats=1):
    """The median time of a call, and how far it raises the process's resident memory."""
    resident = reset_peak_megabytes()
    return seconds(call, repeats), peak_megabytes() - resident


def reset_peak_megabytes():
    ctypes.CDLL(None).malloc_trim(0)  # or later work would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")
    return peak_megabytes()


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def new_process():
    """A worker that shares no thread pool, allocator or import with any other library."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


def run_python(*arguments, cwd=None, **variables):
    """Run a new interpreter to its end. Its output is shown only if it fails."""
    command = [sys.executable, *map(str, arguments)]
    # Without cached bytecode, a start-up would mostly time Python's own compiler.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    finished = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    if finished.returncode:
        raise RuntimeError(f"{command} failed:\n{finished.stderr}")


def duration(time):
    if time is None:
        return ABSENT
    factor, unit = (1, "s") if time >= 1 else (1e3, "ms") if time >= 1e-3 else (1e6, "µs")
    return f"{float(f'{time * factor:.3g}'):g} {unit}"


def ratio(numerator, denominator):
    return f"{numerator / denominator:.2f}x" if numerator and denominator else ABSENT


def print_header(labels, figures):
    """Begin a table with left-aligned columns of labels and right-aligned columns of figures."""
    print()
    print_row(*labels, *figures)
    print("|" + "---|" * len(labels) + "--:|" * len(figures))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
