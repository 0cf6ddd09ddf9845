"""The peer libraries, and the adapters that run the same workload in each."""

import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


def _import_if_installed(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module(name)


IS_GPU = jax.default_backend() == "gpu"
TORCH_DEVICE = "cuda" if IS_GPU else "cpu"
LIBRARY_NAMES = {"jax": "JAX", "numpy": "NumPy", "torch": "PyTorch", "paddle": "Paddle", "cupy": "CuPy"}

_modules = {
    name: _import_if_installed(name) for name in (("torch", "cupy") if IS_GPU else ("numpy", "torch", "paddle"))
}
torch, paddle, cupy = map(_modules.get, ("torch", "paddle", "cupy"))
if torch:
    torch.backends.cudnn.benchmark = True  # XLA also selects its convolution algorithms by timing them
if paddle:
    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 1)))

INSTALLED_PEERS = [name for name, module in _modules.items() if module]
MISSING_PEERS = [LIBRARY_NAMES[name] for name in _modules if name not in INSTALLED_PEERS]
_CONVERTERS: dict[str, Callable[[np.ndarray], Any]] = {
    "numpy": np.asarray,
    "torch": lambda x: torch.from_numpy(x).to(TORCH_DEVICE),
    "paddle": lambda x: paddle.to_tensor(x),
    "cupy": lambda x: cupy.asarray(x),
}


def bind_peer_inputs(peer: str, fn: Callable[..., Any], arrays: Sequence[Any]) -> Callable[[], Any]:
    """`fn` bound to `arrays` in the array type of `peer`. The call blocks until the result is ready."""
    # PRNG keys are the only JAX arrays among a row's inputs, and the peers use their own generators.
    call = functools.partial(fn, *(_CONVERTERS[peer](x) if isinstance(x, np.ndarray) else None for x in arrays))
    if not IS_GPU:
        return call
    synchronize = (torch.cuda.current_stream() if peer == "torch" else cupy.cuda.get_current_stream()).synchronize
    return lambda: (call(), synchronize())[0]


def release_peer_memory() -> None:
    """Return the GPU memory that the peers' allocators have cached to the driver."""
    if IS_GPU and torch:
        torch.cuda.empty_cache()
    if cupy:
        cupy.get_default_memory_pool().free_all_blocks()


def to_numpy(result: Any) -> list[np.ndarray]:
    """The arrays in any library's result."""
    if isinstance(result, (tuple, list)):
        return [array for element in result for array in to_numpy(element)]
    if hasattr(result, "detach"):
        return [result.detach().cpu().numpy()]
    return [result.get() if cupy and isinstance(result, cupy.ndarray) else np.asarray(result)]


def add_gradient(library: str, fn: Callable[..., Any], *, returns_value: bool = True) -> Callable[..., Any]:
    """A function from `(cotangent, *inputs)` to the gradients of `fn`, preceded by its value if `returns_value`.

    In that case the value also scales the cotangent, so that the backward pass depends on the forward pass, as it does
    under a loss.
    """

    def scale_cotangent(cotangent: Any, result: Any) -> Any:
        return cotangent * result if returns_value else cotangent

    def run_jax(cotangent: Any, *inputs: Any) -> Any:
        result, pullback = jax.vjp(fn, *inputs)
        return result, pullback(scale_cotangent(cotangent, result))

    def run_torch(cotangent: Any, *inputs: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = fn(*leaves)
        return result, torch.autograd.grad(result, leaves, scale_cotangent(cotangent, result))

    def run_paddle(cotangent: Any, *inputs: Any) -> Any:
        leaves = [x.detach() for x in inputs]
        for leaf in leaves:
            leaf.stop_gradient = False
        result = fn(*leaves)
        return result, paddle.grad(result, leaves, scale_cotangent(cotangent, result))

    run_with_gradient = {"torch": run_torch, "paddle": run_paddle}.get(library, run_jax)
    return run_with_gradient if returns_value else lambda *arguments: run_with_gradient(*arguments)[1]
