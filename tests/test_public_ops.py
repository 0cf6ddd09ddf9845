"""Every public op has a spec."""

import importlib
import inspect

import pytest

from tests.specs import SPECS

NAMESPACES = ["jaxops", "jaxops.linalg", "jaxops.random", "jaxops.nn"]
NON_OP_NAMES = {"portable", "force_implementation", "explain", "install", "uninstall", "key"}


def is_jaxops_function(value):
    """False for a function of JAX, whether it is re-exported or wrapped."""
    return inspect.isfunction(value) and inspect.unwrap(value).__module__.startswith("jaxops")


def list_public_ops(namespace):
    """The ops that the module named `namespace` exports, by name."""
    module = importlib.import_module(namespace)
    exports = {name: getattr(module, name) for name in module.__all__ if name not in NON_OP_NAMES}
    return {name: value for name, value in exports.items() if is_jaxops_function(value)}


def find_ops_without_spec(namespace, specs):
    # A spec whose `fn` wraps the op is matched by its name.
    ops = list_public_ops(namespace)
    return [name for name, op in ops.items() if not any(spec.fn is op or spec.name == name for spec in specs)]


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_every_public_op_has_a_spec(namespace):
    missing_names = find_ops_without_spec(namespace, SPECS)
    assert not missing_names, f"Add a ProjectSpec in tests/<family>/specs.py for {', '.join(missing_names)}."


def test_missing_spec_is_detected():
    other_specs = [spec for spec in SPECS if spec.name != "sort"]
    assert "sort" in find_ops_without_spec("jaxops", other_specs)


def test_specs_have_distinct_names():
    names = [spec.name for spec in SPECS]
    assert sorted(names) == sorted(set(names))
