"""Translating a scalar program to LLVM IR in which each vector lane computes one element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from jaxops._primitives.random.scalar_program import Evaluator

_I32 = ir.IntType(32)
_BLOCK_LENGTH = 16
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "add_any": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_FLOAT_INTRINSICS = {"abs": "fabs", "floor": "floor", "sqrt": "sqrt"}
_INTEGER_INSTRUCTIONS = {
    **{name: name for name in ("add", "sub", "mul", "neg", "xor")},
    **{name: f"{name}_" for name in ("and", "or", "not")},
    **{"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"},
}


class _SplatConstant(ir.Constant):
    """A vector with one value in all lanes. llvmlite would format each lane, and LLVM would parse each."""

    def __init__(self, scalar: Any, lane_count: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, lane_count), scalar

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


class VectorEvaluator(Evaluator):
    """Emits instructions with `builder`. A value is a vector of `lane_count` elements.

    Two operations differ from XLA's, for speed: `min` and `max` give their second operand if either is NaN, and
    converting a float that is out of range gives an arbitrary integer. Programs reject or discard such lanes.
    """

    def __init__(self, builder: Any, lane_count: int, is_strict: bool) -> None:
        self._builder, self._lane_count = builder, lane_count
        self._float_flags = [] if is_strict else ["contract"]
        self._instruction_count = 0
        self._active_lanes = self.convert_constant(np.array(True))
        self._opaque_flag = ir.GlobalVariable(builder.module, _I32, builder.module.get_unique_name("jaxops_zero"))
        self._opaque_flag.initializer, self._opaque_flag.linkage = _I32(0), "linkonce_odr"

    def get_vector_type(self, dtype: np.dtype) -> Any:
        float_types = {np.dtype(np.float32): ir.FloatType(), np.dtype(np.float64): ir.DoubleType()}
        element_type = float_types.get(dtype) or ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
        return ir.VectorType(element_type, self._lane_count)

    def broadcast_scalar(self, scalar: Any) -> Any:
        undefined = ir.Constant(ir.VectorType(scalar.type, self._lane_count), ir.Undefined)
        first = self._builder.insert_element(undefined, scalar, _I32(0))
        return self._builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(_I32, self._lane_count), None))

    def pack_mask(self, mask: Any) -> Any:
        """An integer with one bit for each lane."""
        return self._builder.bitcast(mask, ir.IntType(self._lane_count))

    def convert_constant(self, constant: np.ndarray) -> Any:
        value = float(constant) if constant.dtype.kind == "f" else int(constant)
        return _SplatConstant(self.get_vector_type(constant.dtype).element(value), self._lane_count)

    def apply_primitive(self, equation: Any, *operands: Any) -> Any:
        self._instruction_count += 1
        if self._instruction_count >= _BLOCK_LENGTH and equation.primitive.name in ("xor", "mul"):
            self._end_basic_block()
        return self._emit_instruction(equation, *operands)

    def _end_basic_block(self) -> None:
        """A branch that is never taken and that LLVM cannot remove, since its scheduler works within basic blocks.

        To save registers, it would otherwise run the chains of a wide vector one after another.
        """
        builder, self._instruction_count = self._builder, 0
        flag = builder.load_atomic(self._opaque_flag, "monotonic", 4)
        with builder.if_then(builder.icmp_unsigned("!=", flag, _I32(0)), likely=False):
            builder.fence("seq_cst")

    def _emit_instruction(self, equation: Any, *operands: Any) -> Any:
        builder, name = self._builder, equation.primitive.name
        dtype, result_dtype = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
        if name in _RELATIONS:
            return self._compare_values(_RELATIONS[name], dtype, *operands)
        if name in ("min", "max"):
            return builder.select(self._compare_values("<" if name == "min" else ">", dtype, *operands), *operands)
        if name == "select_n":
            return builder.select(operands[0], operands[2], operands[1])
        if name == "bitcast_convert_type":
            return builder.bitcast(operands[0], self.get_vector_type(result_dtype))
        if name == "convert_element_type":
            return self._convert_value(operands[0], dtype, result_dtype)
        if name == "integer_pow":
            return self._raise_to_power(operands[0], equation.params["y"], dtype)
        if dtype.kind != "f":
            return getattr(builder, _INTEGER_INSTRUCTIONS[name])(*operands)
        if name in _FLOAT_INTRINSICS:
            return self._call_intrinsic(f"{_FLOAT_INTRINSICS[name]}.{self._format_type(dtype)}", dtype, *operands)
        return getattr(builder, _FLOAT_INSTRUCTIONS[name])(*operands, flags=self._float_flags)

    def apply_condition(self, index: Any, compute: Callable[[], list[Any]], defaults: list[Any]) -> list[Any]:
        builder, enclosing_lanes = self._builder, self._active_lanes
        mask = self._active_lanes = builder.and_(builder.trunc(index, enclosing_lanes.type), enclosing_lanes)
        entry_block, lanes = builder.block, self.pack_mask(mask)
        with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0))):
            selected = [builder.select(mask, value, default) for value, default in zip(compute(), defaults)]
            last_block = builder.block
        self._active_lanes = enclosing_lanes
        results = [builder.phi(default.type) for default in defaults]
        for result, default, value in zip(results, defaults, selected):
            result.add_incoming(default, entry_block)
            result.add_incoming(value, last_block)
        return results

    def apply_loop(
        self, length: int, is_unrolled: bool, step: Callable[..., list[Any]], state: Sequence[Any]
    ) -> list[Any]:
        builder = self._builder
        pointers = [cgutils.alloca_once_value(builder, value) for value in state]
        with cgutils.for_range(builder, _I32(length)):
            for pointer, value in zip(pointers, step(*map(builder.load, pointers))):
                builder.store(value, pointer)
        return list(map(builder.load, pointers))

    def _compare_values(self, relation: str, dtype: np.dtype, a: Any, b: Any) -> Any:
        builder = self._builder
        if dtype.kind == "f":
            return (builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered)(relation, a, b)
        return (builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned)(relation, a, b)

    def _convert_value(self, value: Any, source: np.dtype, target: np.dtype) -> Any:
        builder, target_type = self._builder, self.get_vector_type(target)
        if value.type == target_type:
            return value
        if source.kind == "f" and target.kind == "f":
            return (builder.fpext if target.itemsize > source.itemsize else builder.fptrunc)(value, target_type)
        if source.kind == "f":
            integer = (builder.fptosi if target.kind == "i" else builder.fptoui)(value, target_type)
            # Out of range, the result is poison, and a branch on poison would be undefined behaviour.
            frozen = ir.Instruction(builder.block, target_type, "freeze", [integer])
            builder._insert(frozen)
            return frozen
        if target.kind == "f":
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, target_type)
        if target_type.element.width < value.type.element.width:
            return builder.trunc(value, target_type)
        return (builder.sext if source.kind == "i" else builder.zext)(value, target_type)

    def _raise_to_power(self, base: Any, exponent: int, dtype: np.dtype) -> Any:
        one = power = self.convert_constant(np.ones((), dtype))
        for _ in range(abs(exponent)):
            power = self._builder.fmul(power, base)
        return power if exponent >= 0 else self._builder.fdiv(one, power)

    def _format_type(self, dtype: np.dtype) -> str:
        return f"v{self._lane_count}f{8 * dtype.itemsize}"

    def _call_intrinsic(self, name: str, dtype: np.dtype, operand: Any) -> Any:
        function_type = ir.FunctionType(self.get_vector_type(dtype), [operand.type])
        return self._builder.call(
            cgutils.get_or_insert_function(self._builder.module, function_type, f"llvm.{name}"), [operand]
        )
