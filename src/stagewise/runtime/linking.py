"""Subroutines that are optimised once, inside the kernel that calls them.

Numba optimises every function and makes machine code for it, then does both again in each caller
up the chain. For code written as many small functions, that is half of the compile time.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


def link_on_call(
    function: Function, *, forceinline: bool, _nrt: bool, error_model: str
) -> Function:
    """The options are named as `numba.njit` names them."""

    @functools.cache
    def compiled(*argument_types: types.Type) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.forceinline = _nrt, error_model, forceinline
        flags.boundscheck = None  # follows NUMBA_BOUNDSCHECK
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _UnoptimisedLibrary(cpu_target.target_context.codegen(), function.__name__)
        return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else compiled(*map(types.unliteral, arguments)).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, result.signature, arguments)

    return function


class _UnoptimisedLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
