"""Write reference.md from the docstrings. With --check, fail if it is out of date instead."""

import inspect
import pathlib
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import jax.numpy
import jax.scipy.linalg

import jaxops
import jaxops.numpy
import jaxops.paddle
import jaxops.scipy
import jaxops.testing

REFERENCE_PATH = pathlib.Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Generated from the docstrings by `python docs/make_reference.py`. The examples run as tests, with `jax`, `jnp` and
`jaxops` imported. [Differences](differences.md) has the rules that hold for every op. `jaxops.random` also has
[every other name](differences.md#drop-in-namespaces) of `jax.random`.
"""
OP_MODULES = (jaxops, jaxops.linalg, jaxops.random, jaxops.nn)
JAX_COUNTERPARTS = {
    jaxops.numpy: jax.numpy,
    jaxops.numpy.linalg: jax.numpy.linalg,
    jaxops.scipy.linalg: jax.scipy.linalg,
}
MANUALS = {jaxops.paddle: "paddle.md", jaxops.testing: "testing.md"}


def format_parameters(function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text)


def format_docstring(member: Any) -> str:
    text = inspect.getdoc(member) or ""
    text = re.sub(r"^(Args|Attributes|Returns|Raises|Examples?):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    return re.sub(r"^>>> .*(\n.+)*", lambda example: f"```pycon\n{example[0]}\n```", text, flags=re.MULTILINE)


def format_methods(cls: type) -> Iterator[str]:
    """A list item for each documented public method and property."""
    for name, method in vars(cls).items():
        if not name.startswith("_") and isinstance(method, property) and method.__doc__:
            yield f"- `.{name}`: {format_docstring(method)}"
        elif not name.startswith("_") and inspect.isfunction(method) and method.__doc__:
            yield f"- `.{name}{format_parameters(method)}`: {format_docstring(method)}"


def format_entry(name: str, member: Any) -> str:
    if isinstance(member, Mapping):
        return f"### `{name}`\n\nA mapping with the keys {format_names(member)}.\n"
    paragraphs = [f"### `{name}`", f"```python\n{name}{format_parameters(member)}\n```", format_docstring(member)]
    if isinstance(member, type):
        paragraphs.append("\n".join(textwrap.indent(item, "  ").lstrip() for item in format_methods(member)))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def format_names(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def is_from_jax(member: Any) -> bool:
    """Whether `member` is one of JAX's own objects, or wraps one."""
    return getattr(inspect.unwrap(member), "__module__", "").startswith("jax.")


def format_members(module: ModuleType) -> Iterator[str]:
    for name in sorted(module.__all__, key=str.lower):
        if not isinstance(member := getattr(module, name), ModuleType) and not is_from_jax(member):
            yield format_entry(name, member)


def format_replacements(module: ModuleType, jax_module: ModuleType) -> Iterator[str]:
    """The names that are not JAX's own, and an entry for each that is not simply a jaxops op."""
    ops = [getattr(op_module, name) for op_module in OP_MODULES for name in op_module.__all__]
    replacements = {
        name: member
        for name, member in sorted(vars(module).items())
        if not name.startswith("_") and inspect.isfunction(member) and member.__module__.startswith("jaxops")
    }
    variants = {name: member for name, member in replacements.items() if member not in ops}
    summary = (
        f"Every public name of `{jax_module.__name__}`. These are the jaxops ops of the same name: "
        f"{format_names(name for name in replacements if name not in variants)}. "
        f"These build on jaxops ops, with the conventions of `{jax_module.__name__}`: {format_names(variants)}. "
        "All other names are JAX's own."
    )
    yield textwrap.fill(summary, 120) + "\n"
    # Qualified headings keep the anchors of the jaxops ops unique.
    yield from (format_entry(f"{module.__name__}.{name}", member) for name, member in variants.items())


def format_page() -> str:
    sections = [INTRODUCTION]
    for module in OP_MODULES:
        sections += [f"## {module.__name__}\n", *format_members(module)]
    for module, jax_module in JAX_COUNTERPARTS.items():
        sections += [f"## {module.__name__}\n", *format_replacements(module, jax_module)]
    for module, manual in MANUALS.items():
        summary = f"{format_docstring(module)} See [the manual]({manual}).\n"
        sections += [f"## {module.__name__}\n", summary, *format_members(module)]
    return "\n".join(sections)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        REFERENCE_PATH.write_text(format_page())
    elif REFERENCE_PATH.read_text() != format_page():
        sys.exit("docs/reference.md is out of date. Run: python docs/make_reference.py")
