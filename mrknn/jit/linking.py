"""Make plain Python functions callable from kernels, at a small cost in compile time.

Numba's `register_jitable` optimises a function and turns it into machine code, then does both again
inside each caller, all the way up. Here a function becomes LLVM IR once for each signature, and
only the kernel at the top is linked and optimised.
"""

import operator
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from mrknn.jit.llvm import loop_hint

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels have no closures, array expressions, `with`, `raise`, literals or references to release.
UNUSED_PASSES = {
    "AnnotateTypes",
    "FindLiterallyCalls",
    "IRLegalization",
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "MakeFunctionToJitFunction",
    "NoPythonSupportedFeatureValidation",
    "NopythonRewrites",
    "RewriteDynamicRaises",
    "WithLifting",
}


class _Whole(JITCodeLibrary):
    """A kernel's IR. It has no reference counts to prune, so one round of optimising is enough."""

    def add_ir_module(self, module: Any) -> None:
        """Keep LLVM from unrolling loops of unknown length, which are mostly short."""
        hint = loop_hint(module, "llvm.loop.unroll.runtime.disable")
        for function in module.functions:
            places = {block: place for place, block in enumerate(function.blocks)}
            for block, place in places.items():
                jump = block.terminator
                if isinstance(jump, ir.Branch) and places[jump.operands[0]] <= place:
                    jump.set_metadata("llvm.loop", hint)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """Save only the functions' names beside the machine code, as no kernel calls another.

        Reading the whole IR back would take most of the time that loading a kernel does.
        """
        names = (own.name for own in self._final_module.functions if not own.is_declaration)
        stubs = "".join(f'define void @"{name}"() {{ ret void }}\n' for name in names)
        saved = self._get_compiled_object(), binding.parse_assembly(stubs).as_bitcode()
        return self.name, "object", saved


class _Fragment(_Whole):
    """IR that waits to be linked into a kernel, followed by all that it calls."""

    def finalize(self) -> None:
        self._finalized = True


def _extreme(beats: Callable[..., Any]) -> Any:
    """Declare `min` or `max` of two numbers. Numba's own compile a function for each two types."""

    def typer(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(first, second)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            compare = context.get_function(beats, types.boolean(kind, kind))
            return builder.select(compare(builder, values[::-1]), values[1], values[0])

        return kind(kind, kind), emit

    return intrinsic(typer)


_BUILTINS = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}


class Pipeline(compiler.Compiler):
    """Numba's passes, less `UNUSED_PASSES`."""

    def compile_extra(self, function: Any) -> Any:
        names = function.__globals__ | _BUILTINS
        return super().compile_extra(FunctionType(function.__code__, names))

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        passes = pipeline.passes
        pipeline.passes = [entry for entry in passes if entry[0].__name__ not in UNUSED_PASSES]
        pipeline.finalize()
        if self.state.library is None:
            self.state.library = _Whole(
                self.state.targetctx.codegen(), self.state.func_id.func_name
            )
            self.state.library.enable_object_caching()
        return [pipeline]


@cache
def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = flags.fastmath = False
    flags.error_model, flags.forceinline = "numpy", inline
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Fragment(target.codegen(), function.__name__)
    return compiler.compile_extra(
        typing,
        target,
        function,
        arguments,
        None,
        flags,
        {},
        library=library,
        pipeline_class=Pipeline,
    )


def _general(argument: Any) -> Any:
    """Return the type to compile for: constants and narrow integers need no code of their own."""
    is_narrow = argument in types.integer_domain and argument.bitwidth < 64
    return types.int64 if is_narrow else types.unliteral(argument)


def link(stub: Function, select: Callable[..., Any], *, inline: bool) -> Function:
    """Make a kernel's call of `stub` run what `select` returns for the arguments' types."""

    class Template(AbstractTemplate):
        key = stub

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            assert not keywords, "Kernels pass arguments by position."
            arguments = tuple(map(_general, arguments))
            return _compile(select(*arguments), arguments, inline).signature

    infer_global(stub, types.Function(Template))

    @lower_builtin(stub, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = _compile(select(*signature.args), signature.args, inline)
        context.add_linking_libs(
            dict.fromkeys([compiled.library, *compiled.library._linking_libraries])
        )
        return context.call_internal(builder, compiled.fndesc, signature, values)

    return stub
