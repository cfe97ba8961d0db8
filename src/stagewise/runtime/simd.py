"""Portable vectors for kernels: LLVM maps them to whatever registers the processor has.

Operators work lane by lane and keep the element type. A plain number on either side is
converted to that type and repeated. Lane counts must be constants.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stagewise.runtime.instructions import element_pointer

Lanes = Any  # a vector, in annotations
_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    """Emit a vector of the picked lanes; those of `second` are numbered after `first`'s."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(picks))(picks))


def _broadcast(context: Any, builder: Any, value: Any, given: types.Type, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    blank = context.get_value_type(vector)(None)
    element = context.cast(builder, value, given, vector.dtype)
    first_lane = builder.insert_element(blank, element, _INT32(0))
    return shuffle(builder, first_lane, blank, [0] * vector.lanes)


def _common_vector(*operands: types.Type) -> Vector | None:
    vectors = {operand for operand in operands if not isinstance(operand, types.Number)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def resolve(typing: Any) -> Any:
        def result_type(left: Any, right: Any) -> Vector | None:
            vector = _common_vector(left, right)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return result_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector: Any = _common_vector(*signature.args)
        pairs = zip(arguments, signature.args, strict=True)
        return emit(
            builder, vector.dtype, *(_broadcast(context, builder, *p, vector) for p in pairs)
        )

    for operands in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *operands)(generate)


def _instruction(on_floats: str, on_signed: str, on_unsigned: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        on_integers = on_signed if getattr(dtype, "signed", False) else on_unsigned
        name = on_floats if isinstance(dtype, types.Float) else on_integers
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(symbol, left, right)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, dtype, left, right), left, right)

    return emit


def _define_operators() -> None:
    instructions = {
        "add": ("fadd", "add", "add"),
        "sub": ("fsub", "sub", "sub"),
        "mul": ("fmul", "mul", "mul"),
        "truediv": ("fdiv", "", ""),
        "and": ("", "and_", "and_"),
        "or": ("", "or_", "or_"),
        "xor": ("", "xor", "xor"),
        "lshift": ("", "shl", "shl"),
        "rshift": ("", "ashr", "lshr"),
    }
    for name, choices in instructions.items():
        for method in (f"__{name}__", f"__i{name}__"):
            _define(getattr(operator, method), _instruction(*choices))
    for name, symbol in dict(lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!=").items():  # noqa: C408
        _define(getattr(operator, name), _comparison(symbol), compares=True)
    _define(max, _extreme(">"))
    _define(min, _extreme("<"))


_define_operators()


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` elements from `array[index]` on; a tuple indexes several axes."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments, vector.lanes)
        held = context.get_value_type(vector)
        return builder.load(builder.bitcast(pointer, held.as_pointer()), align=1)

    return vector(array, index, lanes), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, signature, arguments, vector.lanes)
        value = arguments[2]
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return (types.none(array, index, vector), generate) if array.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """A vector with `value`, of that value's type, in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(context, builder, arguments[0], vector.dtype, vector)

    return vector(vector.dtype, lanes), generate


@intrinsic(prefer_literal=True)
def lane_numbers(typing: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on, as int32."""
    vector = Vector(types.int32, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(vector)(list(range(vector.lanes)))

    return vector(lanes), generate


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as the NumPy type `dtype`. Floats convert only to floats."""
    source, target = vector.dtype, dtype.instance_type
    result = Vector(target, vector.lanes)
    signed = getattr(source, "signed", False)
    narrows = target.bitwidth < getattr(source, "bitwidth", 1)
    if isinstance(source, types.Float):
        instruction = "fptrunc" if narrows else "fpext"
    elif isinstance(target, types.Float):
        instruction = "sitofp" if signed else "uitofp"
    else:
        instruction = "trunc" if narrows else "sext" if signed else "zext"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector: Any = _common_vector(chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(
            arguments[0], *(_broadcast(context, builder, *p, vector) for p in pairs)
        )

    return vector(mask, chosen, otherwise), generate


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = arguments[0]
            while half := value.type.count // 2:
                low, high = (list(range(start, start + half)) for start in (0, half))
                halves = (shuffle(builder, value, value, picks) for picks in (low, high))
                value = combine(builder, vector.dtype, *halves)
            return builder.extract_element(value, _INT32(0))

        return vector.dtype(vector), generate

    return reduce


lane_sum = _reduction(_instruction("fadd", "add", "add"))
lane_max = _reduction(_extreme(">"))
lane_min = _reduction(_extreme("<"))


@intrinsic
def running_sum(typing: Any, vector: Any) -> Any:
    """Each integer lane plus all the lanes before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, zeros, half = arguments[0], arguments[0].type(None), 1
        while half < vector.lanes:
            # In each run of 2 * half lanes, the upper half takes the total of the lower half.
            picks = [
                lane // half * half - 1 if lane & half else vector.lanes + lane
                for lane in range(vector.lanes)
            ]
            value, half = builder.add(value, shuffle(builder, value, zeros, picks)), half * 2
        return value

    return vector(vector), generate


@intrinsic
def repeat_last(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], [vector.lanes - 1] * vector.lanes)

    return vector(vector), generate


@intrinsic
def count_true(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(mask.lanes))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic(prefer_literal=True)
def every(typing: Any, vector: Any, first: Any, step: Any) -> Any:
    """`vector[first::step]`, for constants."""
    picks = list(range(first.literal_value, vector.lanes, step.literal_value))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], picks)

    return Vector(vector.dtype, len(picks))(vector, first, step), generate
