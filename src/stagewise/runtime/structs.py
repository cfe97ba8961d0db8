"""Named groups of arrays and numbers that reach a kernel as one pointer.

A tuple of arrays is copied field by field at every call and a jitclass cannot be cached, so
neither suits a grower that has dozens of buffers and is called thousands of times a second.
"""

import functools
import inspect
import math
import zlib
from typing import Any, ClassVar, dataclass_transform

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

_WORD = ir.IntType(64)
_FIELD_WORDS = 5  # an address and up to four extents
_NUMBER_TYPES = {int: types.int64, bool: types.int64, float: types.float64}


@dataclass_transform(kw_only_default=True)
class Struct:
    """Subclass it and annotate fields as `int`, `bool`, `float`, `np.ndarray` or another struct.

    Numbers may be read and set from both Python and kernels. Arrays are C-contiguous, and
    Python may swap one for another of the same type. A field's default is its class attribute.
    """

    _fields: ClassVar[dict[str, "_Number | _Reference"]]

    def __init_subclass__(cls) -> None:
        cls._fields = {}
        for position, (name, kind) in enumerate(inspect.get_annotations(cls).items()):
            field = _Number if kind in _NUMBER_TYPES else _Reference
            cls._fields[name] = field(name, kind, position * _FIELD_WORDS, getattr(cls, name, None))
            setattr(cls, name, cls._fields[name])

    def __init__(self, **values: Any) -> None:
        block = np.zeros(len(self._fields) * _FIELD_WORDS, np.int64)
        self._words: Any = block.data
        self._reals: Any = block.view(np.float64).data
        self._address = block.ctypes.data
        values = {name: field.default for name, field in self._fields.items()} | values
        for name, value in values.items():
            self._fields[name].__set__(self, value)
        kinds = tuple((name, field.type_of(values[name])) for name, field in self._fields.items())
        self._numba_type_ = _struct_type(type(self).__name__, kinds)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs a block of its own, with the addresses of its own arrays.
        return _rebuild, (type(self), {name: getattr(self, name) for name in self._fields})


def _rebuild(kind: type[Struct], values: dict[str, Any]) -> Struct:
    return kind(**values)


class _Field:
    def __init__(self, name: str, kind: type, word: int, default: Any) -> None:
        self.name, self.kind, self.word, self.default = name, kind, word, default


class _Number(_Field):
    def __get__(self, struct: Struct, owner: type) -> Any:
        return (struct._reals if self.kind is float else struct._words)[self.word]

    def __set__(self, struct: Struct, value: Any) -> None:
        (struct._reals if self.kind is float else struct._words)[self.word] = self.kind(value)

    def type_of(self, value: Any) -> types.Type:
        return _NUMBER_TYPES[self.kind]


class _Reference(_Field):
    """With no `__get__`, reads come straight from the instance's dictionary."""

    def __set__(self, struct: Struct, value: Any) -> None:
        old = struct.__dict__.get(self.name)
        if old is not None and self.type_of(old) != self.type_of(value):
            raise TypeError(f"{self.name} must stay {self.type_of(old)}")
        if isinstance(value, Struct):
            words = [value._address]
        elif value.flags.c_contiguous and value.ndim < _FIELD_WORDS:
            words = [value.ctypes.data, *value.shape]
        else:
            raise TypeError(f"{self.name} must be C-contiguous, with at most four axes")
        struct.__dict__[self.name] = value
        for offset, word in enumerate(words):
            struct._words[self.word + offset] = word

    def type_of(self, value: Any) -> types.Type:
        if isinstance(value, Struct):
            return value._numba_type_
        return _array_type(value.dtype, value.ndim)


@functools.cache
def _array_type(dtype: np.dtype, ndim: int) -> types.Array:
    return types.Array(numba.from_dtype(dtype), ndim, "C")


@functools.cache
def _struct_type(title: str, fields: tuple[tuple[str, types.Type], ...]) -> "_StructType":
    return _StructType(title, fields)


class _StructType(types.Type):
    def __init__(self, title: str, fields: tuple[tuple[str, types.Type], ...]) -> None:
        self.fields = dict(fields)
        super().__init__(f"{title}_{zlib.crc32(repr(fields).encode()):08x}")


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: _StructType) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> types.Type | None:
        return struct_type.fields.get(name)


@unbox(_StructType)
def _unbox(struct_type: _StructType, instance: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(instance, "_address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(context.builder.bitcast(pointer, _WORD.as_pointer()))


def _locate(
    builder: Any, struct_type: _StructType, block: Any, name: str, held: Any, offset: int = 0
) -> Any:
    word = list(struct_type.fields).index(name) * _FIELD_WORDS + offset
    return builder.bitcast(builder.gep(block, [_WORD(word)]), held.as_pointer())


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, struct_type: _StructType, block: Any, name: str) -> Any:
    def read(held: Any, offset: int = 0) -> Any:
        return builder.load(_locate(builder, struct_type, block, name, held, offset))

    kind = struct_type.fields[name]
    if not isinstance(kind, types.Array):
        return read(context.get_value_type(kind))
    element = context.get_data_type(kind.dtype)
    itemsize = _WORD(context.get_abi_sizeof(element))
    shape = [read(_WORD, 1 + axis) for axis in range(kind.ndim)]
    strides = [itemsize]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    parts = {
        "data": read(element.as_pointer()),
        "itemsize": itemsize,
        "nitems": functools.reduce(builder.mul, shape),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    model = context.data_model_manager[kind]
    array = model.get_value_type()(None)
    for part, value in parts.items():
        array = model.set(builder, array, value, part)
    return array


@lower_setattr_generic(_StructType)
def _write_number(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    struct_type, given = signature.args
    value = context.cast(builder, arguments[1], given, struct_type.fields[name])
    builder.store(value, _locate(builder, struct_type, arguments[0], name, value.type))


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array that starts on a cache line, so that whole vectors of it never straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
