"""The rules of docs/architecture.md that a test can enforce."""

import ast
import functools
import importlib
import importlib.util
import pathlib

import jax
import pytest

import jaxops
from jaxops._core.implementation import REFERENCE_NAME, define_reference
from jaxops._core.primitive import Primitive
from jaxops.testing import CHECKS
from jaxops.testing.implementations import find_checked_implementations
from tests.random.specs import KEY_BITS_SPEC
from tests.specs import SPECS

PACKAGE_DIRECTORY = pathlib.Path(jaxops.__file__).parent
# The private packages that each package may import, besides itself.
ALLOWED_IMPORTS = {
    "_core": set(),
    "_primitives": {"_core"},
    "_kernels": {"_core", "_primitives"},
    "_ops": {"_core", "_primitives"},
    "_install": {"_core", "_primitives", "_ops"},
    "paddle": set(),
    "testing": set(),
}


@functools.cache
def parse_modules(package=""):
    """The syntax tree of each module below `jaxops.<package>`, by module name."""
    paths = sorted((PACKAGE_DIRECTORY / package).rglob("*.py"))
    assert paths
    names = (".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts) for path in paths)
    return {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in zip(names, paths)}


def list_imports(package=""):
    """Each (module, imported name) pair. `from a import b` imports "a.b"."""
    for module, tree in parse_modules(package).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                yield from ((module, f"{source}.{alias.name}") for alias in node.names)


def find_identifier_uses(package, identifiers):
    """The locations at which an attribute or an imported name is one of `identifiers`."""
    return [
        f"{module}:{node.lineno}"
        for module, tree in parse_modules(package).items()
        for node in ast.walk(tree)
        if (isinstance(node, ast.Attribute) and node.attr in identifiers)
        or (isinstance(node, ast.alias) and node.name in identifiers)
    ]


def list_primitives():
    modules = [importlib.import_module(name.removesuffix(".__init__")) for name in parse_modules("_primitives")]
    return list(dict.fromkeys(x for module in modules for x in vars(module).values() if isinstance(x, Primitive)))


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_imports_run_one_way(package):
    def is_allowed(name):
        root, subpackage, *_ = (*name.split("."), "")
        if root != "jaxops" or subpackage in {package, *ALLOWED_IMPORTS[package]}:
            return True
        return not package.startswith("_") and not subpackage.startswith("_")

    assert [(module, name) for module, name in list_imports(package) if not is_allowed(name)] == []


@pytest.mark.parametrize("package", ["_primitives", "_kernels", "_ops"])
def test_only_dispatch_reads_the_platform(package):
    uses = find_identifier_uses(package, {"default_backend"})
    for module, tree in parse_modules(package).items():
        attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        uses += [f"{module}:{node.lineno}" for node in attributes if ast.unparse(node).endswith("context.platform")]
    assert uses == [], "Declare `platforms` on the implementation instead."


def test_ops_do_not_import_cpu_vectorization():
    assert [module for module, name in list_imports("_ops") if "cpu_vectorization" in name] == []


def test_ops_do_not_define_derivative_rules_of_primitives():
    identifiers = {"define_jvp", "define_zero_jvp", "define_transpose", "primitive_jvps", "primitive_transposes"}
    assert find_identifier_uses("_ops", identifiers) == []


def test_private_jax_modules_are_not_used():
    assert [(module, name) for module, name in list_imports() if name.startswith("jax._src")] == []
    assert find_identifier_uses("", {"_src"}) == []
    modules = [module for module, tree in parse_modules().items() if "jax._src" in ast.unparse(tree)]
    assert modules == ["jaxops._install.lowering_table"]


def test_every_primitive_ends_in_an_unconditional_reference():
    primitives = list_primitives()
    assert {"sort", "cholesky", "prefix_sum"} <= {primitive.name for primitive in primitives}
    for primitive in primitives:
        names, reference = [x.name for x in primitive.implementations], primitive.implementations[-1]
        assert reference == define_reference(reference.compute_outputs), primitive.name
        assert names[-1] == REFERENCE_NAME and len(set(names)) == len(names), primitive.name


@pytest.mark.slow
def test_every_implementation_is_checked_by_a_spec():
    has_kernels = importlib.util.find_spec("numba") is not None and jax.default_backend() == "cpu"
    unchecked = {
        (primitive.name, implementation.name)
        for primitive in list_primitives()
        for implementation in primitive.implementations
        if has_kernels or not implementation.is_kernel
    }
    check, specs = CHECKS["implementations"], (*SPECS, KEY_BITS_SPEC)
    cases = [(index, spec, case) for spec in specs for index, case in enumerate(check.list_cases(spec))]
    pending, primitives_by_spec = sorted(cases, key=lambda entry: entry[0]), {}
    while unchecked and pending:
        # Prefer the specs that may reach an unchecked implementation, so that the search usually ends early.
        names = {primitive for primitive, _ in unchecked}
        entry = next((x for x in pending if primitives_by_spec.get(x[1], names) & names), pending[0])
        pending.remove(entry)
        with jax.enable_x64(entry[2].x64):
            checked = find_checked_implementations(*entry[1:])
        primitives_by_spec.setdefault(entry[1], set()).update(primitive for primitive, _ in checked)
        unchecked -= checked
    assert not unchecked, f"Add a case that each of these supports: {sorted(unchecked)}"
