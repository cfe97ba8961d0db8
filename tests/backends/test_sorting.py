import numpy as np
import pytest

from stagewise.backends.cpu.sorting import sort_distinct
from stagewise.runtime.compiling import kernel


@kernel
def sort(values, spare, size):
    sort_distinct(values, spare, size)


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 256, 257, 1000])
def test_distinct_values_are_sorted_and_later_ones_left_alone(size):
    given = np.random.default_rng(size).integers(-(2**63), 2**63 - 1, size + 16)
    values = given.copy()
    sort(values, np.zeros_like(values), size)
    assert values.tolist() == sorted(given[:size].tolist()) + given[size:].tolist()
