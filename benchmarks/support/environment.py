"""The hardware and versions that results are recorded with."""

import importlib.metadata
import os
import pathlib
import platform
import re
from collections.abc import Collection
from typing import Any

import jax

_PACKAGES = {"jaxops", "jax", "jaxlib", "numpy", "numba", "torch", "paddlepaddle", "cupy-cuda12x", "cupy-cuda13x"}


def describe_environment(packages: Collection[str] = _PACKAGES) -> dict[str, Any]:
    """The hardware of the measurements, and the versions of those `packages` that are installed."""
    cpuinfo = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = {d.name: d.version for d in importlib.metadata.distributions() if d.name in packages}
    return {
        "processor": model[1] if model else platform.processor(),
        "threads": int(os.environ["OMP_NUM_THREADS"]),
        "device": jax.devices()[0].device_kind,
        "system": platform.platform(),
        "python": platform.python_version(),
        **dict(sorted(versions.items())),
    }
