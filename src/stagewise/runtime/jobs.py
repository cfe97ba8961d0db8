"""The thread pool's intrinsics: handing a task to another thread, sleeping and waking."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from stagewise.runtime.instructions import call_external

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_TASK = ir.FunctionType(_INT64, [_INT64, _INT64, _INT64])  # (arguments, index, thread) -> failed
_ARCHITECTURE = binding.get_process_triple().split("-")[0]
_WHOLE_SYSTEM = 15  # the only operand that ISB takes

PAUSES_PER_MICROSECOND = 50  # roughly


def task_launcher(task: Callable[..., None], run: Callable[..., None]) -> Any:
    """An intrinsic `(pool, n_tasks, arguments)` that calls `run(pool, n_tasks, task, arguments)`.

    `run` gets the last two as addresses, which any thread can give to `call_task`.
    """

    @intrinsic
    def launch(typing: Any, pool: Any, n_tasks: Any, arguments: Any) -> Any:
        task_call = _resolve(typing, task, types.int64, types.int64, *arguments)
        run_call = _resolve(typing, run, pool, types.int64, types.int64, types.int64)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            stored = cgutils.alloca_once_value(builder, values[2])
            entry = _task_entry(context, builder.module, task_call, stored.type)
            addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (entry, stored)]
            context.get_function(*run_call)(builder, [*values[:2], *addresses])

        return types.none(pool, types.int64, arguments), generate

    return launch


def task_address(task: Callable[..., None]) -> Any:
    """An intrinsic `(arguments)` that gives the task's address, for arguments of those types."""

    @intrinsic
    def address(typing: Any, arguments: Any) -> Any:
        task_call = _resolve(typing, task, types.int64, types.int64, *arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            entry = _task_entry(context, builder.module, task_call, values[0].type.as_pointer())
            return builder.ptrtoint(entry, _INT64)

        return types.int64(arguments), generate

    return address


@intrinsic
def stack_address(typing: Any, arguments: Any) -> Any:
    """The address of a copy of a tuple, which lasts until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, values[0]), _INT64)

    return types.int64(arguments), generate


def _resolve(typing: Any, function: Any, *given: types.Type) -> tuple[Any, Any]:
    function_type = typing.resolve_value_type(function)
    return function_type, typing.resolve_function_type(function_type, given, {})


def _task_entry(context: Any, module: Any, task_call: tuple[Any, Any], arguments_type: Any) -> Any:
    """Emit a function of type `_TASK` that unpacks the arguments and runs the task."""
    function_type, signature = task_call
    # Numba raises by returning a status, so the task is called from a function of its convention.
    numba_type = context.call_conv.get_function_type(types.none, [types.int64] * 3)
    body = ir.Function(module, numba_type, module.get_unique_name("task_body"))
    builder = ir.IRBuilder(body.append_basic_block())
    address, index, thread = context.call_conv.get_arguments(body)
    arguments = builder.load(builder.inttoptr(address, arguments_type))
    unpacked = cgutils.unpack_tuple(builder, arguments)
    context.get_function(function_type, signature)(builder, [index, thread, *unpacked])
    context.call_conv.return_native_none(builder)

    entry = ir.Function(module, _TASK, module.get_unique_name("task_entry"))
    builder = ir.IRBuilder(entry.append_basic_block())
    call = context.call_conv.call_function
    status, _ = call(builder, body, types.none, [types.int64] * 3, entry.args)
    builder.ret(builder.zext(status.is_error, _INT64))
    body.linkage = entry.linkage = "internal"
    return entry


@intrinsic
def call_task(typing: Any, task: Any, arguments: Any, index: Any, thread: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 4), generate


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the processor that this loop only waits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if _ARCHITECTURE == "x86_64":
            call_external(builder, "llvm.x86.sse2.pause", [])
        elif _ARCHITECTURE in ("aarch64", "arm64"):  # YIELD does nothing on most Arm cores
            call_external(builder, "llvm.aarch64.isb", [_INT32(_WHOLE_SYSTEM)])

    return types.none(), generate


@intrinsic
def wait(typing: Any, lock: Any) -> Any:
    """Sleep until `wake(lock)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call_external(builder, "PyThread_acquire_lock", [*values, _INT32(1)], _INT32)

    return types.none(types.int64), generate


@intrinsic
def wake(typing: Any, lock: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call_external(builder, "PyThread_release_lock", list(values))

    return types.none(types.int64), generate
