"""A numba compiler for functions that are only ever inlined: it stops at their LLVM instructions.

numba would optimise each one and make machine code of it, and then do both again in every caller.
That was a fifth of the time to compile a kernel.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _IrLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> "_IrLibrary":
        return self  # For `set_env`.

    def set_env(self, name: str, environment: object) -> None:
        """Only code that handles Python objects reads its environment."""

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class IrOnlyCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _IrLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
