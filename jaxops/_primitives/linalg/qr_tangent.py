"""The derivative of a reduced QR factorization with a square `r`, and its adjoint.

Both are compositions of other primitives. They are primitives themselves so that one kernel can compute a gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxops._core.implementation import Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.small_matrices import extract_triangle
from jaxops._primitives.linalg.spectra import multiply_adjoints
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems


def compute_qr_tangents(q: jax.Array, r: jax.Array, da: jax.Array) -> list[jax.Array]:
    """Bind the primitive, for the tangents of `q` and `r`."""
    return qr_tangent_p(q, r, da, output_names=["q", "r"])


def _compose_tangents(q: jax.Array, r: jax.Array, da: jax.Array) -> Outputs:
    """`q^H dq` is skew-Hermitian, and `dr r^-1` is upper triangular with a real diagonal."""
    scaled = solve_triangular_systems(r.conj(), da, lower=False, adjoints=(True,), unit_diagonal=False, by_rows=True)
    rotated = multiply_adjoints(q, scaled, (True, False))
    upper = extract_triangle(rotated + rotated.mT.conj(), lower=False)
    upper = jnp.where(jnp.eye(r.shape[-1], dtype=bool), 0.5 * upper, upper)
    return {"q": scaled - multiply_adjoints(q, upper), "r": multiply_adjoints(upper, r)}


def _compose_cotangent(q: jax.Array, r: jax.Array, q_cotangent: jax.Array, r_cotangent: jax.Array) -> Outputs:
    batch_shape = jnp.broadcast_shapes(*(x.shape[:-2] for x in (q, r, q_cotangent, r_cotangent)))
    cotangents = {
        name: jnp.broadcast_to(x, (*batch_shape, *x.shape[-2:])) for name, x in (("q", q_cotangent), ("r", r_cotangent))
    }
    return {"a": jax.linear_transpose(lambda da: _compose_tangents(q, r, da), cotangents["q"])(cotangents)[0]}


def _make_jvp_rule(compose: Callable[..., Outputs]) -> Callable[..., tuple[Outputs, Outputs]]:
    def compute_jvp(output_names: Any, primals: Any, tangents: Any) -> tuple[Outputs, Outputs]:
        tangents = [jnp.zeros_like(x) if dx is None else dx for x, dx in zip(primals, tangents)]
        return jax.jvp(compose, tuple(primals), tuple(tangents))

    return compute_jvp


def _transpose_tangents(cotangents: Outputs, q: jax.Array, r: jax.Array, da: Any) -> list[Any]:
    operands = (cotangents[name] if name in cotangents else jnp.zeros_like(x) for name, x in (("q", q), ("r", r)))
    return [None, None, qr_cotangent_p(q, r, *operands, output_names=["a"])[0]]


def _transpose_cotangent(cotangent: jax.Array, q: jax.Array, r: jax.Array, *operands: Any) -> list[Any]:
    tangents = compute_qr_tangents(q, r, cotangent)
    return [None, None, *(dx if ad.is_undefined_primal(x) else None for x, dx in zip(operands, tangents))]


def _get_tangent_types(q: Any, r: Any, da: Any) -> OutputTypes:
    return {"q": (q.shape[-2:], q.dtype), "r": (r.shape[-2:], r.dtype)}


qr_tangent_p = Primitive(
    "qr_tangent", 2, _get_tangent_types, [define_reference(lambda context, *operands: _compose_tangents(*operands))]
)
qr_tangent_p.define_jvp(_make_jvp_rule(_compose_tangents))
qr_tangent_p.define_multiple_transpose(_transpose_tangents)

qr_cotangent_p = Primitive(
    "qr_cotangent",
    2,
    lambda q, *_: {"a": (q.shape[-2:], q.dtype)},
    [
        define_cpu_kernel("cpu:qr_cotangent", "linalg.qr_cotangent"),
        define_reference(lambda context, *operands: _compose_cotangent(*operands)),
    ],
)
qr_cotangent_p.define_jvp(_make_jvp_rule(_compose_cotangent))
qr_cotangent_p.define_transpose(_transpose_cotangent)
