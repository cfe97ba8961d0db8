"""Reading whole vectors from a bare address, and from a small table held in registers."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from stagewise.runtime.instructions import call_external, element_pointer
from stagewise.runtime.lookups import look_up
from stagewise.runtime.simd import Vector, shuffle

_DOUBLES = 8  # in an AVX-512 register


@intrinsic(prefer_literal=True)
def load_at(typing: Any, address: Any, dtype: Any, lanes: Any) -> Any:
    """The vector of NumPy type `dtype` at an address, which need not be aligned."""
    vector = Vector(dtype.instance_type, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held = context.get_value_type(vector)
        return builder.load(builder.inttoptr(arguments[0], held.as_pointer()), align=1)

    return vector(types.int64, dtype, lanes), generate


@intrinsic(prefer_literal=True)
def look_up_among(
    typing: Any, table: Any, start: Any, picks: Any, first: Any, lanes: Any, size: Any
) -> Any:
    """`look_up` for float64 values and picks below `size`, which is 16 times a power of two.

    `size` values from `start` on must be readable. AVX-512 picks among them in registers.
    """
    vector = Vector(table.dtype, lanes.literal_value)
    operands = table, types.intp, picks, types.intp, lanes
    plain = typing.resolve_function_type(typing.resolve_value_type(look_up), operands, {})

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if "+avx512f" not in context.codegen().magic_tuple()[2].split(","):
            single = context.get_function(typing.resolve_value_type(look_up), plain)
            return single(builder, arguments[:-1])

        def registers(position: int, count: int) -> list[Any]:
            kinds = types.none(*signature.args[position : position + 2])
            pointer = element_pointer(context, builder, kinds, arguments[position:], count)
            held = ir.VectorType(context.get_value_type(kinds.args[0].dtype), count)
            whole = builder.load(builder.bitcast(pointer, held.as_pointer()), align=1)
            runs = (list(range(at, at + _DOUBLES)) for at in range(0, count, _DOUBLES))
            return [shuffle(builder, whole, whole, run) for run in runs]

        values = registers(0, size.literal_value)
        parts = [_permute(builder, values, own) for own in registers(2, vector.lanes)]
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(builder, low, high, both) for low, high in pairs]
        return parts[0]

    return vector(*operands, size), generate


def _permute(builder: Any, values: list[Any], picks: Any) -> Any:
    """One instruction picks from two registers. Higher bits of a pick choose among such pairs."""
    wide, half = ir.VectorType(ir.IntType(64), _DOUBLES), len(values) // 2
    picks = builder.zext(picks, wide)
    if half == 1:
        operands = values[0], picks, values[1]
        return call_external(builder, "llvm.x86.avx512.vpermi2var.pd.512", operands, values[0].type)
    bit = builder.and_(picks, wide([half * _DOUBLES] * _DOUBLES))
    lower, upper = _permute(builder, values[:half], picks), _permute(builder, values[half:], picks)
    return builder.select(builder.icmp_unsigned("==", bit, wide(None)), lower, upper)
