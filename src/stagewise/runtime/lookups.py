"""Ways for kernels to reach memory: vector look-ups and searches, the stack, bare addresses."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from stagewise.runtime.instructions import element_pointer
from stagewise.runtime.simd import Vector, shuffle

_CACHE_LINE = 64


@intrinsic(prefer_literal=True)
def look_up(typing: Any, table: Any, start: Any, picks: Any, first: Any, lanes: Any) -> Any:
    """The vector `table[start + picks[first : first + lanes]]`.

    It is built from single loads, which beat a gather instruction on most processors.
    """
    vector = Vector(table.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(position: int, offset: Any) -> Any:
            array, origin = arguments[position : position + 2]
            kinds = types.none(signature.args[position], types.intp)
            index = builder.add(origin, offset)
            return builder.load(element_pointer(context, builder, kinds, (array, index)))

        result = context.get_value_type(vector)(None)
        for lane in range(vector.lanes):
            pick = read(2, context.get_constant(types.intp, lane))
            value = read(0, context.cast(builder, pick, picks.dtype, types.intp))
            result = builder.insert_element(result, value, ir.IntType(32)(lane))
        return result

    return vector(table, types.intp, picks, types.intp, lanes), generate


@intrinsic
def look_up_bytes(typing: Any, table: Any, picks: Any) -> Any:
    """`table[picks]`, for vectors of bytes. LLVM makes each table-sized piece a shuffle."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, all_picks = arguments
        pieces = []
        for first in range(0, picks.lanes, table.lanes):
            own = shuffle(builder, all_picks, all_picks, list(range(first, first + table.lanes)))
            piece = entries.type(None)
            for lane in map(ir.IntType(32), range(table.lanes)):
                entry = builder.extract_element(entries, builder.extract_element(own, lane))
                piece = builder.insert_element(piece, entry, lane)
            pieces.append(piece)
        while len(pieces) > 1:
            both = list(range(2 * pieces[0].type.count))
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [shuffle(builder, low, high, both) for low, high in pairs]
        return pieces[0]

    return picks(table, picks), generate


@intrinsic
def count_leading(typing: Any, mask: Any) -> Any:
    """How many lanes are true before the first false one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))
        return builder.cttz(builder.not_(bits), cgutils.true_bit)

    return types.int64(mask), generate


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, length: Any, dtype: Any) -> Any:
    """An unfilled vector of constant length that lasts until the calling function returns."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        with builder.goto_entry_block():
            data = builder.alloca(element, length.literal_value)
        data.align = _CACHE_LINE
        itemsize = context.get_constant(types.intp, context.get_abi_sizeof(element))
        shape = [context.get_constant(types.intp, length.literal_value)]
        array = context.make_array(kind)(context, builder)
        populate_array(array, data, shape, [itemsize], itemsize, meminfo=None)
        return array._getvalue()

    return kind(length, dtype), generate


@intrinsic
def struct_at(typing: Any, address: Any, kind: Any) -> Any:
    """The struct of Numba type `kind` at an address. Passing the struct itself costs 50 ns more."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return kind.instance_type(types.int64, kind), generate
