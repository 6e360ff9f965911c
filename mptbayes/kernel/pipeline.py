"""numba's compiler, with less work for LLVM.

numba optimises each function twice and makes machine code of it, each time with all that it calls.
Here a function that only compiled code calls stays as it was written until its last caller is
optimised, once. Everything is optimised for size, since lanes need no vectoriser, and most loops
are too short to gain from unrolling. Indices are unsigned, so that none pays for the test whether
it counts from an array's end.
"""

from typing import Any

from numba import types
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.errors import UnsupportedError
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _ForSize(Lower):
    def pre_lower(self) -> None:
        self.function.attributes.add("optsize")
        super().pre_lower()


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_unsigned(own) for own in index])
    return types.uintp if isinstance(index, types.Integer) else index


def _counts_from_the_end(node: Any) -> bool:
    index = getattr(node, "index", None)
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(own, int) and own < 0 for own in parts)


def _with_unsigned_indices(calltypes: dict[Any, Any]) -> None:
    for node, signature in calltypes.copy().items():
        reads = getattr(node, "op", "") in ("getitem", "static_getitem")
        if signature and (reads or isinstance(node, ir.SetItem | ir.StaticSetItem)):
            array, index, *rest = signature.args
            if isinstance(array, types.Array):
                if _counts_from_the_end(node):
                    raise UnsupportedError("An index must not be negative.", loc=node.loc)
                dict.__setitem__(
                    calltypes, node, signature.replace(args=(array, _unsigned(index), *rest))
                )


class _OptimisedOnce(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=False)
        passes.run(self._final_module, builder)


class _OnlyLinked(_OptimisedOnce):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "mptbayes_lowering"
    lowering_class = _ForSize

    def run_pass(self, state: Any) -> bool:
        inner = state.flags.no_cpython_wrapper and state.flags.no_cfunc_wrapper
        kind = _OnlyLinked if inner else _OptimisedOnce
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.flags.no_compile |= inner
        _with_unsigned_indices(state.calltypes)
        super().run_pass(state)
        if inner:
            # Callers find a function under its entry point, for which any built-in serves.
            state.cr = state.cr._replace(cfunc=object().__dir__)
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if own is NativeLowering else own, words) for own, words in manager.passes
        ]
        manager.finalize()
        return [manager]
