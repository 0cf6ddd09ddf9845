"""The submodules of `jax.scipy`, with jaxops' `linalg`: `import jaxops.scipy as jsp`."""

import importlib as _importlib
import pkgutil as _pkgutil
from typing import Any as _Any

import jax.scipy as _jax_scipy

from jaxops.scipy import linalg as linalg

__all__ = [module.name for module in _pkgutil.iter_modules(_jax_scipy.__path__)]


def __getattr__(name: str) -> _Any:
    """JAX's own submodules, imported on first use because some of them load SciPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"jax.scipy.{name}")


def __dir__() -> list[str]:
    return __all__
