"""Numba intrinsics for raw memory, atomics and calls through C function pointers. Addresses are int64."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

_I64 = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()

# Every kernel is called with this many words. In the C calling convention, a callee ignores extra arguments.
ARGUMENT_WORD_COUNT = 128


def jit_function(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call."""
    return register_jitable(function)


def inline_function(function: Callable[..., Any]) -> Any:
    """Compile a small function that kernels call in their inner loops."""
    return register_jitable(forceinline=True)(function)


@intrinsic
def disable_inlining(context: Any) -> Any:
    """Keep the calling function out of line, and compile it once for all of its callers in this process."""
    return types.none(), lambda context, builder, *_: builder.function.attributes.add("noinline")


@intrinsic
def view_struct(context: Any, address: Any, dtype: Any) -> Any:
    """The struct of NumPy type `dtype` at an address."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return dtype.dtype(types.int64, dtype), emit_code


@intrinsic
def view_words(context: Any, address: Any) -> Any:
    """A pointer that indexes the 64-bit words at an address."""
    return types.CPointer(types.int64)(types.int64), lambda c, builder, s, a: builder.inttoptr(a[0], _I64.as_pointer())


@intrinsic
def get_symbol_address(context: Any, name: Any) -> Any:
    """The address of a named symbol. It is resolved at load, so the compiled code can be cached."""
    if not isinstance(name, types.StringLiteral):
        return None

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I64, []), name.literal_value)
        return builder.ptrtoint(declared, _I64)

    return types.int64(name), emit_code


def _emit_call(builder: Any, address: Any, result: Any, words: list[Any]) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(result, [_I64] * len(words)).as_pointer()), words)


@intrinsic
def call_c_function(context: Any, function: Any, words: Any) -> Any:
    """Call a C function whose arguments, given as a tuple, and result are all integers or pointers."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_call(builder, args[0], _I64, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), emit_code


@intrinsic
def call_kernel(context: Any, function: Any, task: Any, words: Any) -> Any:
    """Call a compiled kernel by Numba's own convention, whose status is not 0 if the kernel raised."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function, task, words = args
        result_and_exception = [builder.ptrtoint(cgutils.alloca_once(builder, _BYTES), _I64) for _ in range(2)]
        pointer = builder.inttoptr(words, _I64.as_pointer())
        loaded = [builder.load(builder.gep(pointer, [_I64(i)])) for i in range(ARGUMENT_WORD_COUNT)]
        return _emit_call(builder, function, ir.IntType(32), [*result_and_exception, task, *loaded])

    return types.int32(types.int64, types.int64, types.int64), emit_code


@intrinsic
def fetch_add(context: Any, address: Any, amount: Any) -> Any:
    """Add to the word at an address atomically, and return its previous value."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], _I64.as_pointer()), args[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit_code
