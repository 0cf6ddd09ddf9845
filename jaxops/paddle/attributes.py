"""Converts attributes according to a mapper's annotations, and lists the attributes that cannot change a result."""

import numbers
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import jax
import numpy as np

from jaxops.paddle.dtypes import UNSET_DTYPES, parse_dtype
from jaxops.paddle.values import is_traced

# Metadata, hints for shape inference, and choices of device, library or memory.
_IGNORABLE_ATTRIBUTES = frozenset(
    """
    op_role op_role_var op_namescope op_callstack op_device struct_name name col stop_gradient persistable
    with_quant_attr out_threshold infer_flags in_dtype is_test place place_type force_cpu
    use_cudnn use_mkldnn use_onednn exhaustive_search workspace_size_MB use_addto x_data_format y_data_format
    is_sparse sparse grad_inplace trainer_id slot epmap height_sections table_names table_class entry entry_config
    fuse_alpha fuse_beta fuse_brelu_threshold
    """.split()  # noqa: SIM905
)
# Fusion, quantisation and parameter servers: ignorable at the value that disables them, otherwise unsupported.
_DISABLED_VALUES: dict[str, Any] = {
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_residual_connection"), False),
    **dict.fromkeys(("fuse_relu_before_depthwise_conv", "use_quantizer", "force_fp32_output"), False),
    **dict.fromkeys(("is_distributed", "remote_prefetch"), False),
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y", "head_number"), 1),
    **dict.fromkeys(("scale_x", "scale_out"), 1),
    **{name: [1] for name in ("Scale_weights", "scale_y")},
    **{f"fused_{operation}_{slot}": [] for operation in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
    **dict.fromkeys(("mkldnn_data_type", "onednn_data_type"), "float32"),
    "fuse_activation": "",
}


def is_ignorable(name: str, value: Any) -> bool:
    """Whether a mapper that has no parameter for the attribute `name` can ignore this `value`."""
    if name in _DISABLED_VALUES:
        return bool(value == _DISABLED_VALUES[name] or (isinstance(value, str) and not value))
    return name in _IGNORABLE_ATTRIBUTES


def _flatten_numbers(value: Any) -> list[Any]:
    """Flatten a number, a tensor or a list of either to a list of numbers. Traced elements are 0-d arrays."""
    if isinstance(value, list | tuple):
        return [element for item in value for element in _flatten_numbers(item)]
    if is_traced(value):
        return list(value.reshape(-1))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return list(np.asarray(value).reshape(-1).tolist())
    if isinstance(value, numbers.Number) or jax.export.is_symbolic_dim(value):
        return [value]
    raise ValueError(f"must be numeric, but is {value!r:.60}")


def _get_single_element(value: Any) -> Any:
    elements = _flatten_numbers(value)
    if len(elements) != 1:
        raise ValueError(f"must be one number, but has {len(elements)} elements")
    return elements[0]


def _require_concrete(element: Any) -> Any:
    if is_traced(element):
        raise ValueError(
            "depends on traced data, but must be known at trace time; "
            "call without jit, or pass the input that it comes from as a NumPy constant"
        )
    return element


def _to_integer(element: Any) -> Any:
    if is_traced(element) or jax.export.is_symbolic_dim(element):
        return element
    if not isinstance(element, numbers.Real) or element % 1 != 0:
        raise ValueError(f"must be a whole number, but is {element!r}")
    return int(element)  # type: ignore[call-overload]


def _to_float(element: Any) -> float:
    if not isinstance(_require_concrete(element), numbers.Real):
        raise ValueError(f"must be a real number, but is {element!r}")
    return float(element)


def _require_string(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a string, but is {value!r:.60}")
    return value


def _to_static_tensor(value: Any) -> np.ndarray:
    _require_concrete(_get_single_element(value))
    return np.asarray(value).reshape(())


def _to_optional_dtype(value: Any) -> np.dtype | None:
    return None if isinstance(value, int | str) and value in UNSET_DTYPES else parse_dtype(value)


def _to_indices(value: Any) -> tuple[Any, ...]:
    return tuple(map(_to_integer, _flatten_numbers(value)))


def _to_static_integers(value: Any) -> tuple[int, ...]:
    return tuple(_to_integer(_require_concrete(element)) for element in _flatten_numbers(value))


Ints = Annotated[tuple[int, ...], _to_static_integers]
Floats = Annotated[tuple[float, ...], lambda value: tuple(map(_to_float, _flatten_numbers(value)))]
Numbers = Annotated[tuple[Any, ...], lambda value: tuple(map(_require_concrete, _flatten_numbers(value)))]
DType = Annotated[np.dtype, _to_optional_dtype]
OptionalDType = Annotated[np.dtype | None, _to_optional_dtype]
StaticTensor = Annotated[np.ndarray, _to_static_tensor]  # a concrete 0-d array, which keeps its dtype
Scalar = Annotated[Any, _get_single_element]  # a number, or a traced 0-d array
Indices = Annotated[tuple[Any, ...], _to_indices]  # integers, each of which may be traced

_BUILTIN_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    int: lambda value: _to_integer(_require_concrete(_get_single_element(value))),
    float: lambda value: _to_float(_get_single_element(value)),
    bool: lambda value: bool(_require_concrete(_get_single_element(value))),
    str: _require_string,
}


def convert_attribute(name: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to the type that `annotation` describes. A result of None means that the attribute is unset."""
    try:
        if get_origin(annotation) is Annotated:
            return annotation.__metadata__[0](value)
        if get_origin(annotation) is not Literal:
            return _BUILTIN_CONVERTERS[annotation](value)
        if _require_string(value) not in get_args(annotation):
            raise ValueError(f"is {value!r}; supported are {', '.join(map(repr, get_args(annotation)))}")
        return value
    except (ValueError, OverflowError) as error:
        raise ValueError(f"attribute {name!r} {error}") from None
