"""Machine instructions that Numba does not expose."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_INT32, _VOID = ir.IntType(32), ir.VoidType()


def call_external(builder: Any, name: str, arguments: Any, returns: Any = _VOID) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def element_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, span: int = 1, checked: bool = True
) -> Any:
    """Address `array[index]`, the first two arguments, without wrapping negative indices.

    Under NUMBA_BOUNDSCHECK, `span` elements from there must lie inside the array.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        given = [(arguments[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]

    def locate(at: list[Any]) -> Any:
        check = checked and context.enable_boundscheck
        return cgutils.get_item_pointer(context, builder, array_type, array, at, boundscheck=check)

    if span > 1 and context.enable_boundscheck:
        distance = builder.sub(
            *(builder.ptrtoint(p, index[0].type) for p in (locate(index), array.data))
        )
        last = builder.add(builder.udiv(distance, array.itemsize), distance.type(span - 1))
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    return locate(index)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, signature, arguments, checked=False)
        for_reading, all_levels, as_data = _INT32(0), _INT32(3), _INT32(1)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        call_external(builder, "llvm.prefetch.p0", [address, for_reading, all_levels, as_data])

    return types.none(array, index), generate


@intrinsic(prefer_literal=True)
def scatter_add(
    typing: Any, sums: Any, pitch: Any, codes: Any, first: Any, count: Any, amount: Any, most: Any
) -> Any:
    """`for i in range(count): sums[i * pitch + codes[first + i]] += amount`, for `count <= most`.

    The loop is written out, and entered by one jump. Left to the compiler, it is a sixth slower.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        all_sums, step, all_codes, start, n_steps, addend, _ = arguments

        def locate(kind: Any, array: Any, index: Any) -> Any:
            return element_pointer(context, builder, types.none(kind, types.int64), [array, index])

        blocks = [builder.append_basic_block() for _ in range(most.literal_value + 1)]
        switch = builder.switch(n_steps, blocks[0])
        for position, block in enumerate(blocks[1:]):
            switch.add_case(start.type(position + 1), block)
            builder.position_at_end(block)
            code = builder.load(locate(codes, all_codes, builder.add(start, start.type(position))))
            offset = builder.mul(step, start.type(position))
            cell = locate(sums, all_sums, builder.add(offset, builder.zext(code, start.type)))
            builder.store(builder.add(builder.load(cell), addend), cell)
            builder.branch(blocks[position])
        builder.position_at_end(blocks[0])

    whole = types.int64
    return types.none(sums, whole, codes, whole, whole, sums.dtype, most), generate


@intrinsic
def read_at(typing: Any, address: Any, dtype: Any) -> Any:
    """The number of NumPy type `dtype` at an address, which need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(arguments[0], held.as_pointer()), align=1)

    return dtype.instance_type(types.int64, dtype), generate


@intrinsic
def reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    """The same bits as another NumPy type of the same width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(value, dtype), generate


@intrinsic
def add_in_any_order(typing: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum that the compiler may reorder and so vectorise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc", "nsz"])

    return types.float64(types.float64, types.float64), generate


@intrinsic
def multiply_add(typing: Any, factor: Any, other: Any, term: Any) -> Any:
    """`factor * other + term`, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_external(builder, "llvm.fmuladd.f64", arguments, ir.DoubleType())

    return types.float64(*[types.float64] * 3), generate


@intrinsic
def round_to_integer(typing: Any, value: Any) -> Any:
    """The int64 nearest to a float32, without the library call behind Numba's `round`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_external(builder, "llvm.llrint.i64.f32", arguments, ir.IntType(64))

    return types.int64(types.float32), generate


@intrinsic
def atomic_read(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments)
        return builder.load_atomic(pointer, "acquire", array.dtype.bitwidth // 8)

    return array.dtype(array, index), generate


def _atomic_update(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = element_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return array.dtype(array, index, array.dtype), generate

    return update


# These take (array, index, value) and return what was there before.
atomic_add = _atomic_update("add")
atomic_and = _atomic_update("and")
atomic_swap = _atomic_update("xchg")


@intrinsic
def atomic_replace(typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store `value` only if `expected` is there, and say whether it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments)
        outcome = builder.cmpxchg(pointer, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, index, array.dtype, array.dtype), generate
