"""The compiler passes that a kernel needs. Numba's pipeline has 27, and recomputes liveness after most of them.

Those left out support what kernels do not use: closures, generators, `with`, `literal_unroll`, array expressions and
reference counts.
"""

import collections
import operator
from typing import Any

from numba import types
from numba.core import (
    analysis,
    cgutils,
    compiler,
    funcdesc,
    ir,
    lowering,
    ssa,
    transforms,
    typed_passes,
    typing,
    untyped_passes,
)
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.rewrites import static_getitem, static_raise
from numba.core.targetconfig import ConfigStack

from jaxops._kernels.cpu.compiler.loops import is_scalar_loop, mark_scalar_loop

_REWRITES = static_getitem.RewriteConstGetitems, static_getitem.RewriteConstSetitems, static_raise.RewriteConstRaises


class _Lowering(lowering.Lower):
    """Keeps each variable that has one assignment in an LLVM value. Numba does so only within a basic block."""

    def _find_singly_assigned_variable(self) -> None:
        assignments = (statement for block in self.blocks.values() for statement in block.find_insts(ir.Assign))
        counts = collections.Counter(assignment.target.name for assignment in assignments)
        self._singly_assigned_vars = {name for name, count in counts.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        """Numba also asks LLVM for the size, for debug information, and so waits for the backend's threads."""
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def lower_function_body(self) -> Any:
        self.blkmap = {label: self.function.append_basic_block(f"B{label}") for label in self.blocks}
        self.pre_lower()
        entry_block = self.builder.basic_block
        graph, terminators = analysis.compute_cfg_from_blocks(self.blocks), {}
        # In this order, a variable's only assignment precedes its uses.
        for label in graph.topo_order():
            self.builder.position_at_end(self.blkmap[label])
            self.lower_block(self.blocks[label])
            terminators[label] = self.builder.block.terminator
        for loop in graph.loops().values():
            if is_scalar_loop(self.func_ir, self.blocks[loop.header]):
                latches = (label for label, _ in graph.predecessors(loop.header) if label in loop.body)
                mark_scalar_loop(self.module, [terminators[label] for label in latches])
        self.post_lower()
        return entry_block


def _fold_none_tests(function_ir: Any, argument_types: Any) -> None:
    """Replace `argument is None` by a constant. Numba prunes its branch only if the argument is None."""
    for block in function_ir.blocks.values():
        for assignment in block.find_insts(ir.Assign):
            test = assignment.value
            if isinstance(test, ir.Expr) and test.op == "binop" and test.fn in (operator.is_, operator.is_not):
                argument, constant = (guard(get_definition, function_ir, x) for x in (test.lhs, test.rhs))
                if isinstance(argument, ir.Arg) and isinstance(constant, ir.Const) and constant.value is None:
                    argument_type = argument_types[argument.index]
                    if isinstance(argument_type, types.Array):
                        assignment.value = ir.Const(test.fn is operator.is_not, test.loc)
    function_ir._definitions = build_definitions(function_ir.blocks)


def _convert_to_ssa(state: Any) -> None:
    untyped_passes.TranslateByteCode().run_pass(state)
    function_ir = state.func_ir
    analysis.rewrite_semantic_constants(function_ir, state.args)
    _fold_none_tests(function_ir, state.args)
    analysis.dead_branch_prune(function_ir, state.args)
    for rewrite_class in _REWRITES:
        rewrite = rewrite_class(state)
        for label, block in function_ir.blocks.items():
            if rewrite.match(function_ir, block, None, None):
                function_ir.blocks[label] = rewrite.apply()
    # LLVM would split a loop with several back edges into nested loops, which it then cannot unroll.
    function_ir.blocks = transforms.canonicalize_cfg(function_ir.blocks)
    ssa.reconstruct_ssa(function_ir)
    function_ir._definitions = build_definitions(function_ir.blocks)


def _lower_to_llvm(state: Any) -> Any:
    context, flags = state.targetctx, state.flags
    function_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
    library = context.codegen().create_library(state.func_id.func_qualname)
    descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        function_ir, state.typemap, state.return_type, state.calltypes, context.mangler, flags.forceinline, False, ()
    )
    with context.push_code_library(library):
        _Lowering(context, library, descriptor, function_ir, state.metadata).lower()
    entry_point = context.get_executable(library, descriptor, None)
    context.insert_user_function(entry_point, descriptor, [library])
    return compiler.compile_result(
        typing_context=state.typingctx,
        target_context=context,
        entry_point=entry_point,
        library=library,
        signature=typing.signature(state.return_type, *state.args),
        fndesc=descriptor,
    )


class KernelCompiler(compiler.CompilerBase):
    def _compile_core(self) -> Any:
        with ConfigStack().enter(self.state.flags.copy()):
            _convert_to_ssa(self.state)
            typed_passes.NopythonTypeInference().run_pass(self.state)
            return _lower_to_llvm(self.state)
