"""Vector operations against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stagewise.runtime import simd
from stagewise.runtime.compiling import kernel
from stagewise.runtime.instructions import multiply_add, reinterpret, round_to_integer

LANES = 16


@kernel
def arithmetic(pair, out, wide):
    a, b = simd.load(pair, (0, 0), LANES), simd.load(pair, (1, 0), LANES)
    results = (
        a + b,
        3 - a,
        a * b,
        max(a, b),
        min(a, 2),
        simd.where(a < b, a, 7),
        simd.where((a >= b) | (a == 1), a, b),
        simd.where((a != b) & (a > 0), 5, b),
        simd.splat(simd.lane_max(b), LANES),
        simd.splat(simd.lane_min(b), LANES),
        simd.splat(simd.lane_sum(b), LANES),
        simd.repeat_last(a),
    )
    for row in range(len(results)):
        simd.store(out, (row, 0), results[row])
    simd.store(wide, 1, simd.convert(a, np.float64) / 4)


@kernel
def bits(values, out, wide):
    a = simd.load(values, 0, LANES)
    results = a >> 2, a << 1, a & 6, a | 9, a ^ 5, simd.running_sum(a)
    for row in range(len(results)):
        simd.store(out, (row, 0), results[row])
    simd.store(wide, 0, simd.convert(a, np.int32) + simd.lane_numbers(LANES))


@kernel
def scalars(x):
    return round_to_integer(np.float32(x)), reinterpret(x, np.int64), multiply_add(x, 4.0, 1.0)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_arithmetic_comparisons_and_reductions(dtype):
    a, b = pair = np.random.default_rng(0).integers(-4, 5, (2, LANES)).astype(dtype)
    if dtype is np.float32:
        a[3] = np.nan
    out, wide = np.empty((12, LANES), dtype), np.zeros(LANES + 2)
    arithmetic(pair, out, wide)
    expected = [a + b, 3 - a, a * b, np.fmax(a, b), np.fmin(a, 2), np.where(a < b, a, 7)]
    expected += [np.where((a >= b) | (a == 1), a, b), np.where((a != b) & (a > 0), 5, b)]
    expected += [b.max(), b.min(), b.sum(dtype=dtype), a[-1]]
    assert_array_equal(out, np.broadcast_arrays(*expected))
    assert_array_equal(wide, [0, *a / 4, 0])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_bits_running_sums_and_conversions(dtype):
    a = np.random.default_rng(0).integers(-(2**40), 2**40, LANES).astype(dtype)
    out, wide = np.empty((6, LANES), dtype), np.empty(LANES, np.int32)
    bits(a, out, wide)
    assert_array_equal(out, [a >> 2, a << 1, a & 6, a | 9, a ^ 5, a.cumsum(dtype=dtype)])
    assert_array_equal(wide, a.astype(np.int32) + np.arange(LANES))


@pytest.mark.parametrize("x", [0.0, 0.5, 1.5, -2.75, 2.0**40])
def test_scalar_instructions(x):
    assert scalars(x) == (round(x), np.float64(x).view(np.int64), 4 * x + 1)
