"""LLVM IR to machine code, on background threads.

Numba's own library optimises every function and generates code for it, and does so again in each of its callers. Here a
kernel is linked with its callees first, and optimised once. A `noinline` callee has its own object file instead, which
all of its callers share.
"""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from llvmlite import binding, ir
from numba.core import codegen, externals

ObjectFiles = dict[str, bytes]
"""Object files by the one symbol that each exports. Callees precede their callers."""


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Run `function` on a new thread. A pool would accept no work after the main thread has ended, or after a fork."""
    future = Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name="jaxops compiler").start()
    return future


class IRLibrary(codegen.CodeLibrary):
    """The unoptimised IR of one function, and the libraries of the functions that it calls."""

    def __init__(self, generator: Any, name: str) -> None:
        super().__init__(generator, name)
        self.symbol_name = f"jaxops_{name}_{uuid.uuid4().hex}"
        self.function_name = self._text = ""
        self.is_shared = False
        self._callees: dict[IRLibrary, None] = {}
        self._object_files: Future[ObjectFiles] | None = None

    def add_ir_module(self, module: Any) -> None:
        function = next(function for function in module.functions if not function.is_declaration)
        self.function_name, self.is_shared, self._text = function.name, "noinline" in function.attributes, str(module)

    def add_linking_library(self, library: "IRLibrary") -> None:
        self._callees[library] = None

    def start_compilation(self) -> Future[ObjectFiles]:
        """The object files of this function and of the shared functions that it calls."""
        if self._object_files is None:
            self._object_files = run_in_background(self._compile_with_callees)
        return self._object_files

    def _list_callees(self) -> list["IRLibrary"]:
        """Direct and indirect callees, without those that only shared functions call."""
        indirect_callees = (x for callee in self._callees if not callee.is_shared for x in callee._list_callees())
        return list(dict.fromkeys((*self._callees, *indirect_callees)))

    def _compile_with_callees(self) -> ObjectFiles:
        callees = self._list_callees()
        shared_callees = [callee for callee in callees if callee.is_shared]
        texts = [library._text for library in (self, *callees) if library not in shared_callees]
        symbol_names = {library.function_name: library.symbol_name for library in (self, *shared_callees)}
        object_file = self.codegen.compile_object(texts, symbol_names, self.symbol_name)
        callee_files = (item for callee in shared_callees for item in callee.start_compilation().result().items())
        return dict(callee_files) | {self.symbol_name: object_file}

    def finalize(self) -> None:
        """Nothing is compiled before `start_compilation`."""

    def get_llvm_str(self) -> str:
        return self._text

    get_function = get_asm_str = None  # abstract in the base class, and used only by Numba's inspection tools


def _set_private_linkage(module: Any, exported_name: str, linkage: str) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != exported_name:
            value.linkage = linkage


class _CodeGenerator(codegen.JITCPUCodegen):
    """Numba's target machine for this CPU, with an execution engine that only kernels use."""

    def __init__(self) -> None:
        # Read once: every call into LLVM waits for llvmlite's global lock, which `compile_object` holds for long.
        self._triple = binding.get_process_triple()
        super().__init__("jaxops")
        self.processor = self.magic_tuple()
        self._loading_lock = threading.Lock()
        self._loaded_names: set[str] = set()
        externals.c_math_functions.install(None)

    def _create_empty_module(self, name: str) -> Any:
        module = ir.Module(name)
        module.triple, module.data_layout = self._triple, self._data_layout or ""
        return module

    def create_library(self, name: str) -> IRLibrary:
        return IRLibrary(self, name)

    def compile_object(self, texts: list[str], symbol_names: dict[str, str], exported_name: str) -> bytes:
        """Link the modules `texts`, rename functions by `symbol_names`, and export only `exported_name`."""
        context = binding.create_context()
        module, *callees = (binding.parse_assembly(text, context) for text in texts)
        for callee in callees:
            module.link_in(callee)
        module.verify()
        for name, symbol_name in symbol_names.items():
            module.get_function(name).name = symbol_name
        # LLVM inlines every internal function that has one caller, and then spills registers in the merged loops.
        _set_private_linkage(module, exported_name, "linkonce_odr")
        builder = self._pass_builder()
        builder.getModulePassManager().run(module, builder)
        _set_private_linkage(module, exported_name, "internal")
        for name in [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]:
            if not (name.startswith("llvm.") or name in symbol_names.values() or binding.address_of_symbol(name)):
                raise RuntimeError(f"the symbol {name} is undefined")  # loading the object would abort the process
        return self._tm.emit_object(module)

    def load_objects(self, object_files: ObjectFiles) -> int:
        """The address of the last file's symbol, which stays valid until the process exits."""
        engine = self._engine._ee
        with self._loading_lock:
            for symbol_name, object_file in object_files.items():
                if symbol_name not in self._loaded_names:
                    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
                    self._loaded_names.add(symbol_name)
            engine.finalize_object()
            return engine.get_function_address(symbol_name)


code_generator = _CodeGenerator()
