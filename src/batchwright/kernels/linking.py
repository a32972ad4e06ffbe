"""Compile a function that only other compiled functions call, without making machine code of it.

Numba would optimise it and make its machine code, and then do both again inside each caller, and
each caller's caller. That takes longer than all the rest of compiling.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_ENVIRONMENT = "_ZN08NumbaEnv"  # Starts the variable by which a function finds Python objects.


def for_callers_only(function: Any, **options: Any) -> Any:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.njit(function, pipeline_class=_Compiler, **options)


class _Compiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Instructions(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


class _Instructions(JITCodeLibrary):  # type: ignore[misc]
    """Holds LLVM's instructions for callers to link."""

    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        """As Numba does, but it sets up the passes for every mere declaration too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        """Only inline, and drop needless counting of references: later it cannot be found."""
        passes, builder = self._codegen._module_pass_manager(opt=0)
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        """Give the JIT only the environments, which Numba sets at once."""
        environments = self.create_ir_module(self.name)
        for name in (variable.name for variable in self._final_module.global_variables):
            if name.startswith(_ENVIRONMENT):
                pointer = ir.GlobalVariable(environments, ir.IntType(8).as_pointer(), name)
                pointer.linkage, pointer.initializer = "common", pointer.value_type(None)
        self._finalized = True
        self._get_module_for_linking()  # Numba keeps it, and callers use nothing else.
        self._final_module = binding.parse_assembly(str(environments))
        super()._finalize_final_module()
