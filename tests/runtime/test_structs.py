import copy
import pickle

import numpy as np
import pytest

from stagewise.runtime.compiling import kernel
from stagewise.runtime.structs import Struct, aligned_empty


class Inner(Struct):
    cube: np.ndarray
    scale: float = 0.5


class Outer(Struct):
    inner: Inner
    is_on: bool
    total: float = 0.0
    calls: int = 0


@kernel
def add_last_cell(outer):
    cube = outer.inner.cube
    outer.calls += 1
    if outer.is_on:
        outer.total += outer.inner.scale * cube[-1, -1, -1]
        cube[1, 0, 1] = cube.size


def new_outer():
    return Outer(inner=Inner(cube=np.arange(24).reshape(2, 3, 4)), is_on=True)


def test_python_and_kernels_see_each_others_writes():
    outer = new_outer()
    add_last_cell(outer)
    assert (outer.calls, outer.total, outer.inner.cube[1, 0, 1]) == (1, 11.5, 24)
    outer.inner.cube, outer.inner.scale = np.arange(30).reshape(3, 5, 2), 2
    add_last_cell(outer)
    assert (outer.calls, outer.total, outer.inner.cube[1, 0, 1]) == (2, 69.5, 30)
    outer.is_on = False
    add_last_cell(outer)
    assert (outer.calls, outer.total) == (3, 69.5)


@pytest.mark.parametrize(
    "cube",
    [np.zeros((2, 2, 2)), np.zeros((2, 2), int), np.zeros((2, 3, 4), int).T],
    ids=["type", "axes", "order"],
)
def test_an_array_that_a_kernel_would_misread_is_refused(cube):
    inner = new_outer().inner
    with pytest.raises(TypeError, match="cube must"):
        inner.cube = cube
    assert inner.cube.shape == (2, 3, 4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_memory(duplicate):
    outer = new_outer()
    twin = duplicate(outer)
    add_last_cell(twin)
    assert (twin.calls, twin.inner.cube[1, 0, 1]) == (1, 24)
    assert (outer.calls, outer.inner.cube[1, 0, 1]) == (0, 13)


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 9)])
def test_aligned_arrays_start_on_a_cache_line(shape):
    array = aligned_empty(shape, np.int32)
    assert (array.shape, array.dtype, array.ctypes.data % 64) == (shape, np.int32, 0)
