"""Functions that exist only inside the kernels that call them.

numba's `overload` would optimise each one and make machine code of it, and then do both again for
every caller up to the kernel. That is a quarter of a first fit.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from skunsup._core.simd.emitter import Emitter, register


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The kernel's own optimisation covers it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_inlined(
    function: Callable[..., Any], choose: Callable[..., Any], options: dict[str, Any]
) -> None:
    """Let kernels call `function`, which stands for `choose(*argument_types)`."""

    @functools.cache
    def compiled(*types: Any) -> Any:
        typing, target, flags = (
            cpu_target.typing_context,
            cpu_target.target_context,
            compiler.Flags(),
        )
        cpu_target.options.parse_as_flags(flags, {**options, "nopython": True})
        flags.no_compile = True
        library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            typing, target, choose(*types), types, None, flags, {}, library
        )

    def call(e: Emitter) -> Any:
        callee = compiled(*e.types)
        e.context.add_linking_libs([callee.library])
        return e.context.call_internal(e.builder, callee.fndesc, callee.signature, e.values)

    register(function, lambda *types: compiled(*types).signature.return_type, call)
