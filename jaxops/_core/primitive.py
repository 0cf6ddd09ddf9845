"""A JAX primitive whose implementation is selected at lowering, after autodiff and `vmap`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

from jaxops._core.dispatch import (
    DispatchOptions,
    dispatch_options,
    register_implementations,
    run_first_applicable,
    select_implementation,
)
from jaxops._core.implementation import REFERENCE_NAME, Implementation, LoweringContext, Outputs
from jaxops._core.lowering import count_auto_devices, lower_implementation
from jaxops._core.promotion import use_standard_promotion

OutputTypes = Mapping[str, tuple[tuple[int, ...], DTypeLike]]


class Primitive:
    """An operation on the trailing *core* axes of its operands, repeated over their leading *batch* axes.

    All operands have the same number of batch axes, and an axis of length 1 broadcasts.

    Args:
        name: what `explain` reports.
        core_ndim: the number of core axes of the first operand.
        get_output_types: maps `(*operands, **params)` to the core shape and dtype of each output, by name.
        implementations: in order of preference. The last is the reference.
    """

    def __init__(
        self,
        name: str,
        core_ndim: int,
        get_output_types: Callable[..., OutputTypes],
        implementations: Sequence[Implementation],
    ) -> None:
        assert implementations[-1].name == REFERENCE_NAME
        self.name, self.core_ndim, self.get_output_types = name, core_ndim, get_output_types
        self.implementations = tuple(implementations)
        self._accepts_numpy = any(x.accepts_numpy for x in implementations)
        register_implementations(implementations)
        self.jax_primitive = primitive = jax.extend.core.Primitive(f"jaxops_{name}")
        primitive.multiple_results = True
        primitive.def_abstract_eval(self._infer_output_avals)
        primitive.def_impl(self._evaluate_eagerly)
        batching.fancy_primitive_batchers[primitive] = self._batch_operands
        partial_eval.dce_rules[primitive] = _drop_unused_outputs
        # A platform that jaxops does not know gets what a TPU gets, which assumes the least.
        mlir.register_lowering(primitive, functools.partial(self._lower_for_platform, "tpu"))
        for platform in ("cpu", "gpu"):
            mlir.register_lowering(primitive, functools.partial(self._lower_for_platform, platform), platform=platform)

    def __call__(self, *operands: Any, output_names: Sequence[str], **params: Any) -> list[Any]:
        """The outputs in the order of `output_names`. Those that the program does not use are never computed."""
        output_names = tuple(output_names)
        if not self._accepts_numpy or not all(isinstance(x, np.ndarray) for x in operands):
            return self.jax_primitive.bind(
                *match_varying_axes(operands),
                output_names=output_names,
                options=dispatch_options.value,
                params=tuple(sorted(params.items())),
            )
        size = max(x.size for x in operands)
        context = LoweringContext(output_names, "cpu", (), is_eager=True, max_array_size=size)
        outputs = run_first_applicable(self.name, self.implementations, context, operands, params)
        return [outputs[name] for name in output_names]

    def compute_outputs(self, *operands: Any, output_names: Iterable[str], **params: Any) -> dict[str, Any]:
        """The outputs of a call, by name."""
        output_names = tuple(dict.fromkeys(output_names))
        return dict(zip(output_names, self(*operands, output_names=output_names, **params)))

    def select_for_cpu(self, *operands: Any, output_names: Sequence[str], **params: Any) -> Implementation:
        """The implementation that operands of these types get in a program for one CPU device."""
        size = max(x.size for x in operands)
        context = LoweringContext(tuple(output_names), "cpu", self._get_batch_shape(operands), max_array_size=size)
        return select_implementation(self.implementations, context, operands, params)

    def define_jvp(self, rule: Callable[..., tuple[Outputs, Outputs]]) -> None:
        """Set `rule(output_names, primals, tangents, **params)`, which returns outputs and their tangents by name.

        A symbolic zero is None among the input tangents, and absent from the output tangents.
        """

        def apply_jvp(primals: Any, tangents: Any, *, output_names: Any, options: Any, params: Any) -> Any:
            with _restore_options(options):
                tangents_in = [None if isinstance(t, ad.Zero) else t for t in tangents]
                outputs, tangents_out = rule(output_names, primals, tangents_in, **dict(params))
            return [outputs[name] for name in output_names], [
                tangents_out[name] if name in tangents_out else ad.Zero(jax.typeof(outputs[name]).to_tangent_aval())
                for name in output_names
            ]

        ad.primitive_jvps[self.jax_primitive] = apply_jvp

    def define_zero_jvp(self) -> None:
        """For a primitive whose outputs are piecewise constant."""
        self.define_jvp(
            lambda names, primals, _, **params: (self.compute_outputs(*primals, output_names=names, **params), {})
        )

    def define_transpose(self, rule: Callable[..., Sequence[jax.Array | None]]) -> None:
        """Set `rule(cotangent, *operands, **params)` for a primitive with one output, linear in some operands.

        Those arrive as `ad.UndefinedPrimal`. The rule returns a cotangent for each, and None for the others.
        """
        self.define_multiple_transpose(
            lambda cotangents, *operands, **params: rule(*cotangents.values(), *operands, **params)
        )

    def define_multiple_transpose(self, rule: Callable[..., Sequence[jax.Array | None]]) -> None:
        """`define_transpose`, for a rule that takes the cotangents of the outputs in use, by name."""

        def apply_transpose(cotangents: Any, *operands: Any, output_names: Any, options: Any, params: Any) -> list:
            with _restore_options(options):
                cotangents_out = dict(zip(output_names, map(ad.instantiate_zeros, cotangents)))
                cotangents_in = rule(cotangents_out, *operands, **dict(params))
            return [None if ct is None else _sum_to_shape(ct, x.aval.shape) for ct, x in zip(cotangents_in, operands)]

        ad.primitive_transposes[self.jax_primitive] = apply_transpose

    def _evaluate_eagerly(self, *operands: Any, **bound_params: Any) -> list[jax.Array]:
        # `jit` answers a NaN by running its function eagerly, which would recurse into this method without end.
        with jax.debug_nans(False), jax.debug_infs(False):
            outputs = _jit_primitive(self.jax_primitive, tuple(bound_params.items()))(*operands)
        for kind, is_invalid in (("nan", np.isnan), ("inf", np.isinf)):
            if jax.config.values[f"jax_debug_{kind}s"] and any(is_invalid(x).any() for x in outputs):
                raise FloatingPointError(f"invalid value ({kind}) encountered in {self.jax_primitive}")
        return outputs

    def _get_batch_shape(self, operands: Sequence[Any]) -> tuple[int, ...]:
        batch_ndim = operands[0].ndim - self.core_ndim
        return jnp.broadcast_shapes(*(x.shape[:batch_ndim] for x in operands))

    def _infer_output_avals(self, *operands: Any, output_names: Any, options: Any, params: Any) -> list[ShapedArray]:
        batch_shape = self._get_batch_shape(operands)
        output_types = self.get_output_types(*operands, **dict(params))
        # Batch axes keep their explicit sharding, and core axes are replicated.
        spec = [next(filter(None, (x.sharding.spec[i] for x in operands)), None) for i in range(len(batch_shape))]
        template = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
        sharding = template.sharding.update(spec=PartitionSpec(*spec))
        return [
            template.update(shape=(*batch_shape, *shape), dtype=np.dtype(dtype), weak_type=False, sharding=sharding)
            for shape, dtype in map(output_types.__getitem__, output_names)
        ]

    def _batch_operands(self, axis_data: Any, operands: Any, axes: Any, **bound_params: Any) -> tuple[list, list]:
        output_count = len(bound_params["output_names"])
        if all(axis is None for axis in axes):
            return self.jax_primitive.bind(*operands, **bound_params), [None] * output_count
        batched = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
        return self.jax_primitive.bind(*batched, **bound_params), [0] * output_count

    def _lower_for_platform(
        self, platform: str, ctx: Any, *values: Any, output_names: Any, options: Any, params: Any
    ) -> Any:
        is_exported = ctx.module_context.lowering_parameters.for_export
        context = LoweringContext(
            output_names,
            platform,
            self._get_batch_shape(ctx.avals_in),
            count_auto_devices(ctx.module_context.axis_context),
            is_exported,
            max_array_size=0 if is_exported else max(x.size for x in (*ctx.avals_in, *ctx.avals_out)),
        )

        def compute_outputs(*operands: jax.Array) -> list[jax.Array]:
            outputs = run_first_applicable(self.name, self.implementations, context, operands, dict(params))
            return [outputs[name] for name in output_names]

        with _restore_options(options):
            return lower_implementation(compute_outputs, ctx, *values)


def map_over_batch(context: LoweringContext, function: Callable[..., Any], *operands: jax.Array) -> Any:
    """Map a function of core axes alone over the batch axes, without copying an operand that broadcasts."""
    is_broadcast = [[x.shape[axis] != length for axis, length in enumerate(context.batch_shape)] for x in operands]
    for axis in reversed(range(len(context.batch_shape))):
        function = jax.vmap(function, in_axes=[None if flags[axis] else 0 for flags in is_broadcast])
    return function(*(x.squeeze(tuple(np.flatnonzero(flags))) for x, flags in zip(operands, is_broadcast)))


def match_varying_axes(operands: Sequence[Any]) -> list[Any]:
    """Inside `shard_map`, the operands of a primitive must vary over the same mesh axes."""
    varying_axes = [jax.typeof(x).manual_axis_type.varying for x in operands]
    missing_axes = [tuple(frozenset().union(*varying_axes) - axes) for axes in varying_axes]
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(operands, missing_axes)]


@contextlib.contextmanager
def _restore_options(options: DispatchOptions) -> Iterator[None]:
    """Derivative rules and lowerings run after the op has returned, outside the contexts that it was called in."""
    ambient = dispatch_options.value
    options = DispatchOptions(options.is_portable or ambient.is_portable, options.forced_name or ambient.forced_name)
    with use_standard_promotion(), dispatch_options(options):
        yield


@functools.cache
def _jit_primitive(primitive: jax.extend.core.Primitive, bound_params: tuple[Any, ...]) -> Callable[..., Any]:
    # Eager evaluation has to lower the primitive, also when the caller has disabled `jit`.
    return jax.disable_jit(False)(jax.jit(functools.partial(primitive.bind, **dict(bound_params))))


def _drop_unused_outputs(is_used: list[bool], is_live: list[bool], eqn: Any) -> tuple[list[bool], Any]:
    if not any(is_used):
        return [False] * len(eqn.invars), None
    names, outvars = (tuple(itertools.compress(x, is_used)) for x in (eqn.params["output_names"], eqn.outvars))
    return [True] * len(eqn.invars), eqn.replace(outvars=list(outvars), params={**eqn.params, "output_names": names})


def _sum_to_shape(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    broadcast_axes = tuple(axis for axis, length in enumerate(shape) if x.shape[axis] != length)
    return x.sum(broadcast_axes, keepdims=True) if broadcast_axes else x
