"""A Numba target for kernels. It has its own contexts, so the Numba code of the host program is unaffected."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cpu, dispatcher, registry, target_extension, typing
from numba.core.compiler import Compiler
from numba.extending import models, register_model

from jaxops._kernels.cpu.compiler.backend import IRLibrary, code_generator
from jaxops._kernels.cpu.compiler.builtins import find_emitter, is_scalar_min_max
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.compiler.pipeline import KernelCompiler

TARGET_NAME = "jaxops"

# Kernels allocate nothing, so they need no reference counts; and nothing calls them from Python.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}


class _KernelTarget(target_extension.CPU):
    pass


@functools.cache
def _import_registries() -> list[Any]:
    """Numba's implementations of scalars, tuples and arrays. Importing all of the others takes 0.5 s."""
    from numba.core import optional  # noqa: F401
    from numba.cpython import builtins, iterators, mathimpl, numbers, rangeobj, slicing, tupleobj  # noqa: F401
    from numba.np import arrayobj, npyimpl  # noqa: F401

    return [mathimpl.registry, npyimpl.registry]


class _TargetContext(cpu.CPUContext):
    allow_dynamic_globals = False  # they are addresses in this process, which the cache must not store

    def init(self) -> None:
        self.is32bit, self._internal_codegen = False, code_generator

    def load_additional_registries(self) -> None:
        for lowering_registry in _import_registries():
            self.install_registry(lowering_registry)

    def post_lowering(self, module: Any, library: Any) -> None:
        """Do not link Numba's runtime."""

    def get_executable(self, library: IRLibrary, descriptor: Any, environment: Any) -> Any:
        """Numba uses the result only as the function's key."""
        if library.is_shared:
            library.start_compilation()
        return library

    def pair_first(self, builder: Any, pair: Any, pair_type: Any) -> Any:
        return builder.extract_value(pair, 0)

    def pair_second(self, builder: Any, pair: Any, pair_type: Any) -> Any:
        return builder.extract_value(pair, 1)

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Any:
        key = function.typing_key if isinstance(function, types.Function) else function
        if emit := find_emitter(key, signature):
            return lambda builder, arguments, location=None: emit(self, builder, signature, arguments)
        return super().get_function(function, signature, _firstcall)


class _MemoizedFunction(types.Function):
    """The type of a function that resolves each call once. Numba tries all of its overloads several times per use."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, argument_types: Any, keyword_types: Any) -> Any:
        if is_scalar_min_max(self.typing_key, argument_types) and not keyword_types:
            scalar_types = list(map(types.unliteral, argument_types))
            return context.unify_types(*scalar_types)(*scalar_types)
        key = tuple(argument_types), tuple(dict(keyword_types).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, argument_types, keyword_types)
        return self._signatures[key]


register_model(_MemoizedFunction)(models.OpaqueModel)
_memoize_function = functools.cache(_MemoizedFunction)


class _TypingContext(typing.Context):
    def resolve_value_type(self, value: Any) -> Any:
        value_type = super().resolve_value_type(range if value is scalar_range else value)
        return _memoize_function(value_type.templates) if type(value_type) is types.Function else value_type


class _TargetDescriptor(registry.CPUTarget):
    @functools.cached_property
    def _toplevel_typing_context(self) -> _TypingContext:
        return _TypingContext()

    @functools.cached_property
    def _toplevel_target_context(self) -> _TargetContext:
        return _TargetContext(self.typing_context, TARGET_NAME)


class _Dispatcher(dispatcher.Dispatcher):
    targetdescr = _TargetDescriptor(TARGET_NAME)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


@functools.cache
def _create_dispatcher(function: Any, **options: Any) -> _Dispatcher:
    # Closures, and Numba's implementations of built-in functions, may need any of its passes.
    has_closures = any(map(inspect.iscode, function.__code__.co_consts))
    pipeline = Compiler if has_closures or function.__module__.startswith("numba.") else KernelCompiler
    return _Dispatcher(function, {}, {"forceinline": False} | options | _OPTIONS, pipeline)


target_extension.target_registry[TARGET_NAME] = _KernelTarget
target_extension.dispatcher_registry[_KernelTarget] = _Dispatcher
target_extension.jit_registry[_KernelTarget] = lambda **options: functools.partial(_create_dispatcher, **options)


def translate_function(function: Callable[..., Any], signature: Any, is_c_function: bool) -> IRLibrary:
    """The IR of `function`, in the C calling convention if `is_c_function` and otherwise in Numba's."""
    with target_extension.target_override(TARGET_NAME):
        result = _create_dispatcher(function).get_compile_result(signature)
        return _wrap_as_c_function(result) if is_c_function else result.library


def _wrap_as_c_function(result: Any) -> IRLibrary:
    """The wrapper ignores exceptions. Numba's own reports them to Python, and so needs the GIL."""
    context, signature = result.target_context, result.signature
    library = code_generator.create_library(result.library.name)
    module = library.create_ir_module("wrapper")
    return_type, *argument_types = map(context.get_value_type, (signature.return_type, *signature.args))
    wrapper = ir.Function(module, ir.FunctionType(return_type, argument_types), "wrapper")
    builder = ir.IRBuilder(wrapper.append_basic_block())
    builder.ret(context.call_internal_no_propagate(builder, result.fndesc, signature, wrapper.args)[1])
    library.add_ir_module(module)
    library.add_linking_library(result.library)
    return library
