"""Computing all the derived features but scores of text, in one pass over each block of rows."""

import numpy as np

from stagewise.inference.calendar import calendar_part
from stagewise.inference.columns import read_column
from stagewise.model.combinations import GROUP_MEAN, LARGEST, PRODUCT, RATIO, SUM
from stagewise.model.derived import CENTRE, HIGH, LOW, NO_COLUMN, SPREAD, Derived
from stagewise.model.schema import Schema
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.scalars import int64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 512


class DerivedPlan(Struct):
    """The arrays of `Derived` and `Combinations`, with columns numbered by place in `sources`."""

    n_features: int
    sources: np.ndarray
    calendar: np.ndarray
    clocks: np.ndarray  # for each calendar part: its column's origin, and its ticks in a second
    projected: np.ndarray
    standards: np.ndarray
    directions: np.ndarray
    operands: np.ndarray
    units: np.ndarray
    mean_counts: np.ndarray
    means: np.ndarray
    grouped: np.ndarray
    key_stops: np.ndarray
    keys: np.ndarray
    values: np.ndarray


def plan_derived(derived: Derived, schema: Schema) -> DerivedPlan:
    combinations = derived.combinations
    originals = derived.calendar, derived.projected, combinations.operands, derived.grouped
    calendar, projected, operands, grouped = (
        np.array(each, np.int64, order="C") for each in originals
    )
    columns = calendar[:, 0], projected, operands[:, 1:], grouped
    sources = np.setdiff1d(np.concatenate(columns, axis=None), [NO_COLUMN])
    dates = [schema.column(at) for at in calendar[:, 0].tolist()]
    clocks = [(float(date.scale.origin if date.scale else 0), 1e9 / date.tick) for date in dates]
    for own in columns:
        own[...] = np.where(own == NO_COLUMN, NO_COLUMN, sources.searchsorted(own))
    return DerivedPlan(
        n_features=derived.n_features,
        sources=sources,
        calendar=calendar,
        clocks=np.array(clocks).reshape(-1, 2),
        projected=projected,
        standards=np.ascontiguousarray(derived.standards),
        directions=np.ascontiguousarray(derived.directions),
        operands=operands,
        units=np.ascontiguousarray(combinations.units),
        mean_counts=np.ascontiguousarray(combinations.mean_counts),
        means=np.ascontiguousarray(combinations.means),
        grouped=grouped,
        key_stops=derived.key_counts.cumsum(),
        keys=np.ascontiguousarray(derived.keys),
        values=np.ascontiguousarray(derived.values),
    )


def fill_derived(
    plan: DerivedPlan,
    directory: np.ndarray,
    n_rows: int,
    out: np.ndarray,
    start: int,
    pool: ThreadPool,
) -> None:
    """Fill each feature's row of `out` from `start` on. `directory` has `plan.sources`."""
    n_blocks = -(-n_rows // _BLOCK)
    scratch = np.empty((min(pool.size, n_blocks), len(plan.directions) + 2, _BLOCK))
    _derive_block(pool, n_blocks, plan, directory, n_rows, out, start, scratch)


@parallel
def _derive_block(
    block: int,
    thread: int,
    plan: DerivedPlan,
    directory: np.ndarray,
    n_rows: int,
    out: np.ndarray,
    out_start: int,
    scratch: np.ndarray,
) -> None:
    start, at = block * _BLOCK, out_start + block * _BLOCK
    firsts, seconds = scratch[thread, 0][: n_rows - start], scratch[thread, 1][: n_rows - start]
    _split_dates(plan, directory, start, firsts, out, at)
    out = out[len(plan.calendar) :]
    _project(plan, directory, start, firsts, scratch[thread][2:], out, at)
    out = out[len(plan.directions) :]
    _combine(plan, directory, start, firsts, seconds, out, at)
    _look_up(plan, directory, start, firsts, seconds, out[len(plan.operands) :], at)


@subroutine
def _split_dates(
    plan: DerivedPlan,
    directory: np.ndarray,
    start: int,
    ticks: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    for feature in range(len(plan.calendar)):
        read_column(directory, plan.calendar[feature, 0], start, ticks)
        origin, per_second = plan.clocks[feature, 0], plan.clocks[feature, 1]
        part, into = plan.calendar[feature, 1], out[feature][at:]
        for row in range(len(ticks)):
            into[row] = calendar_part((ticks[row] + origin) / per_second, part)


@subroutine
def _project(
    plan: DerivedPlan,
    directory: np.ndarray,
    start: int,
    values: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    standards, directions = plan.standards, plan.directions
    for projection in range(len(directions)):
        for row in range(len(values)):
            sums[projection, row] = 0.0
    for column in range(len(plan.projected)):
        read_column(directory, plan.projected[column], start, values)
        low, high = standards[column, LOW], standards[column, HIGH]
        centre, spread = standards[column, CENTRE], standards[column, SPREAD]
        for row in range(len(values)):
            value = low if values[row] < low else high if values[row] > high else values[row]
            values[row] = (value - centre) / spread if value == value else 0.0
        for projection in range(len(directions)):
            weight, total = directions[projection, column], sums[projection]
            if weight:
                for row in range(len(values)):
                    total[row] += weight * values[row]
    for projection in range(len(directions)):
        into = out[projection][at:]
        for row in range(len(values)):
            into[row] = sums[projection, row]


@subroutine
def _combine(
    plan: DerivedPlan,
    directory: np.ndarray,
    start: int,
    firsts: np.ndarray,
    seconds: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    """Arithmetic on pairs of columns, and statistics within groups."""
    operands, means, first_mean = plan.operands, plan.means, 0
    for feature in range(len(operands)):
        operation, count = operands[feature, 0], plan.mean_counts[feature]
        read_column(directory, operands[feature, 1], start, firsts)
        read_column(directory, operands[feature, 2], start, seconds)
        if count:
            for row in range(len(seconds)):
                code = seconds[row]
                seconds[row] = means[first_mean + (int64(code) + 1 if 0 <= code < count - 1 else 0)]
            first_mean += count
        first_unit, second_unit = plan.units[feature, 0], plan.units[feature, 1]
        into = out[feature][at:]
        for row in range(len(firsts)):
            value = _apply(operation, firsts[row] * first_unit, seconds[row] * second_unit)
            into[row] = value if abs(value) < LARGEST else np.nan


@inlined
def _apply(operation: int, first: float, second: float) -> float:
    """In a group statistic, `second` is the group's mean."""
    if operation == SUM:
        return first + second
    if operation == PRODUCT:
        return first * second
    if operation == RATIO:
        return first / second
    return second if operation == GROUP_MEAN else first - second


@subroutine
def _look_up(
    plan: DerivedPlan,
    directory: np.ndarray,
    start: int,
    firsts: np.ndarray,
    seconds: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    grouped, key_stops, keys, values = plan.grouped, plan.key_stops, plan.keys, plan.values
    width = values.shape[1]
    for group in range(len(grouped)):
        is_pair, first_key = grouped[group, 1] != NO_COLUMN, key_stops[group - 1] if group else 0
        read_column(directory, grouped[group, 0], start, firsts)
        read_column(directory, grouped[group, int64(is_pair)], start, seconds)
        for row in range(len(firsts)):
            key = _code_plus_one(firsts[row]) << 32 | is_pair * _code_plus_one(seconds[row])
            found, size = first_key, key_stops[group] - first_key
            while size > 1:
                found += (size >> 1) * (keys[found + (size >> 1)] <= key)
                size -= size >> 1
            for value in range(width):
                out[group * width + value, at + row] = values[found, value] * (keys[found] == key)


@inlined
def _code_plus_one(code: float) -> int:
    return int64(code) + 1 if code >= 0 else 0
