"""Calls of every operator, over varied attributes, shapes and dtypes. Paddle computes the expected results."""

import itertools
from dataclasses import dataclass

import numpy as np

_rng = np.random.RandomState(0)  # the legacy generator, whose stream never changes


@dataclass(frozen=True)
class Call:
    inputs: dict  # slot -> list of arrays
    attrs: dict
    wrt: tuple  # the slots whose gradients are compared
    output: str | None = None  # the slot that is differentiated, or None for all of them
    paddle_type: str | None = None  # the type to run in Paddle, if Paddle 3 has removed or broken the mapped one
    uses_finite_differences: bool = False  # for a missing or incorrect backward kernel in Paddle


CALLS: dict[str, list[Call]] = {}


def add_calls(op_types, inputs, attrs=None, *, wrt=None, **options):
    """By default, gradients are compared for every floating-point slot."""
    inputs = {slot: arrays if isinstance(arrays, list) else [np.asarray(arrays)] for slot, arrays in inputs.items()}
    floats = [slot for slot, arrays in inputs.items() if arrays[0].dtype.kind == "f"]
    for op_type in op_types.split():
        call = Call(inputs, attrs or {}, tuple(floats if wrt is None else wrt.split()), **options)
        CALLS.setdefault(op_type, []).append(call)


def sample_normal(*shape, dtype="float32"):
    return np.asarray(_rng.standard_normal(shape), dtype)


def sample_uniform(low, high, *shape, dtype="float32"):
    return np.asarray(_rng.uniform(low, high, shape), dtype)


def sample_ints(low, high, *shape, dtype="int32"):
    return np.asarray(_rng.randint(low, high, shape), dtype)


def sample_bools(*shape):
    return sample_ints(0, 2, *shape, dtype=bool)


def as_f32(*values):
    return np.array(values, "float32")


def as_i32(*values):
    return np.array(values, "int32")


def as_i64(*values):
    return np.array(values, "int64")


def make_tensor_list(*values):
    return [as_i32(value) for value in values]


def make_grid(**options):
    return [dict(zip(options, values)) for values in itertools.product(*options.values())]


def _add_unary_calls():
    breakpoints = as_f32(-6, -3, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 3, 6, 7)
    for x in (sample_normal(2, 3, 4), sample_normal(dtype="float64")):
        add_calls("sin cos tan sinh cosh tanh atan asinh exp erf sigmoid silu swish square assign gelu", {"X": x})
        add_calls("abs relu relu6 leaky_relu hard_sigmoid hard_swish floor ceil round trunc sign", {"X": 3 * x})
    for dtype in ("float32", "float64"):
        add_calls("asin acos atanh", {"X": sample_uniform(-0.9, 0.9, 5, dtype=dtype)})
        add_calls("acosh log log2 log10 log1p sqrt rsqrt reciprocal", {"X": sample_uniform(1.1, 9, 2, 3, dtype=dtype)})
    add_calls("abs relu relu6 leaky_relu hard_sigmoid hard_swish floor ceil round trunc sign", {"X": breakpoints})
    add_calls("abs sign bitwise_not logical_not trunc", {"X": sample_ints(-4, 5, 7)})
    add_calls("bitwise_not logical_not", {"X": sample_bools(2, 3)})
    add_calls("isfinite_v2 isinf_v2 isnan_v2", {"X": as_f32(0, np.inf, -np.inf, np.nan)}, wrt="")
    add_calls("round", {"X": 10 * sample_normal(6)}, {"decimals": 1})
    add_calls("gelu", {"X": sample_normal(9)}, {"approximate": True})
    add_calls("leaky_relu", {"X": sample_normal(9)}, {"alpha": 0.3})
    add_calls("hard_sigmoid", {"X": 3 * sample_normal(9)}, {"slope": 0.3, "offset": 0.4})
    for attrs in ({}, {"axis": 0}, {"axis": 1}):
        add_calls("softmax log_softmax", {"X": sample_normal(2, 3, 4)}, attrs)
    add_calls("softmax", {"X": sample_normal()})
    for factor in (2.0, -1.0, 0.5, 0.0):
        add_calls("pow", {"X": sample_uniform(0.5, 2, 5)}, {"factor": factor})
    add_calls("pow", {"X": sample_normal(5), "FactorTensor": as_f32(3)}, wrt="X")
    add_calls("pow", {"X": sample_ints(-3, 4, 5)}, {"factor": 3.0})
    for after in (True, False):
        add_calls("scale", {"X": sample_normal(2, 3)}, {"scale": 1.5, "bias": -2.0, "bias_after_scale": after})
        add_calls(
            "scale", {"X": sample_ints(-9, 9, 5, dtype="int64")}, {"scale": 2.5, "bias": 1.5, "bias_after_scale": after}
        )
    add_calls("scale", {"X": sample_normal(3), "ScaleTensor": as_f32(3)}, {"bias": 1.0}, wrt="X")
    add_calls("increment", {"X": as_i64(4)}, {"step": 2.0})
    for code in (0, 2, 3, 4, 6):
        add_calls("cast", {"X": 5 * sample_normal(6)}, {"in_dtype": 5, "out_dtype": code}, wrt="X" * (code == 6))
    add_calls("cast", {"X": sample_bools(4)}, {"in_dtype": 0, "out_dtype": 5})
    add_calls("clip", {"X": breakpoints}, {"min": -1.5, "max": 3.0})
    add_calls(
        "clip", {"X": sample_normal(9), "Min": as_f32(-0.5), "Max": as_f32(0.25)}, {"min": 0.0, "max": 9.0}, wrt="X"
    )
    add_calls("clip", {"X": sample_ints(-9, 9, 9)}, {"min": -2.0, "max": 4.0})


def _add_binary_calls():
    arithmetic = " ".join(f"elementwise_{name}" for name in ("add", "sub", "mul", "div", "max", "min"))
    for x, y, axis in (
        ((2, 3, 4), (2, 3, 4), -1),
        ((2, 3, 4, 2), (3,), 1),
        ((2, 1, 4), (3, 1), -1),
        ((3,), (2, 3, 4), 1),
        ((), (3,), -1),
    ):
        add_calls(
            arithmetic,
            {"X": sample_normal(*x), "Y": sample_uniform(0.5, 2, *y)},
            {"axis": axis},
            uses_finite_differences=axis != -1,
        )
    add_calls(arithmetic, {"X": sample_normal(3, dtype="float64"), "Y": sample_normal(3, dtype="float64")})
    add_calls("elementwise_max elementwise_min", {"X": as_f32(1, 2, 3), "Y": as_f32(1, 0, 5)})
    add_calls("elementwise_pow", {"X": sample_uniform(0.5, 2, 2, 3), "Y": sample_normal(3)})
    add_calls("elementwise_pow", {"X": sample_ints(-3, 4, 6), "Y": sample_ints(0, 4, 6)})
    signed = {"X": as_i32(7, -7, 7, -7, 6, 0), "Y": as_i32(2, 2, -2, -2, -3, 5)}
    add_calls(f"{arithmetic} elementwise_floordiv elementwise_mod", signed)
    add_calls("elementwise_mod", {"X": 5 * sample_normal(8), "Y": sample_normal(8)}, uses_finite_differences=True)
    add_calls("elementwise_floordiv", {"X": 5 * sample_normal(8), "Y": sample_normal(8)}, wrt="")
    add_calls("add grad_add", {"X": sample_normal(2, 3), "Y": sample_normal(2, 3)}, paddle_type="elementwise_add")
    comparisons = "equal not_equal less_than less_equal greater_than greater_equal"
    add_calls(comparisons, {"X": sample_ints(0, 3, 3, 4), "Y": sample_ints(0, 3, 4)})
    add_calls(comparisons, {"X": as_f32(1, 2, np.nan, 4), "Y": as_f32(1, 3, np.nan, 0)}, wrt="")
    for x, y in ((sample_bools(2, 4), sample_bools(4)), (sample_ints(-4, 4, 2, 4), sample_ints(-4, 4, 2, 4))):
        add_calls("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", {"X": x, "Y": y})
    add_calls("atan2", {"X1": sample_normal(2, 3), "X2": sample_normal(2, 3)})
    add_calls("atan2", {"X1": as_i64(1, -2, 0), "X2": as_i64(3, -1, -1)})
    add_calls("sum", {"X": [sample_normal(2, 3) for _ in range(3)]})
    add_calls("where", {"Condition": sample_bools(2, 3), "X": sample_normal(2, 3), "Y": sample_normal(2, 3)})


def _add_creation_calls():
    add_calls("fill_constant", {}, {"shape": [2, 3], "value": 1.5})
    add_calls("fill_constant", {}, {"shape": [2], "str_value": "-inf", "dtype": 6})
    add_calls("fill_constant", {}, {"shape": [], "value": 1.0, "str_value": "123456789", "dtype": 3})
    add_calls("fill_constant", {"ShapeTensor": as_i32(2, 1), "ValueTensor": as_f32(3)}, {"dtype": 5}, wrt="")
    add_calls(
        "fill_constant", {"ShapeTensorList": make_tensor_list(1, 2)}, {"shape": [-1, -1], "value": 1.0, "dtype": 0}
    )
    add_calls("fill_any_like", {"X": sample_normal(2, 3)}, {"value": 2.5}, wrt="")
    add_calls("fill_any_like", {"X": sample_normal(2)}, {"value": 3.0, "dtype": 2}, wrt="")
    attrs = {"shape": [4, -1], "value": 2.0, "input_dim_idx": 0, "output_dim_idx": 1}
    add_calls("fill_constant_batch_size_like", {"Input": sample_normal(3, 2)}, attrs, wrt="")
    add_calls("assign_value", {}, {"shape": [2, 2], "dtype": 5, "values": [1.0, 2.5, 3.0, -4.0]})
    add_calls("range", {"Start": as_i32(7), "End": as_i32(-3), "Step": as_i32(-3)})
    add_calls("range", {"Start": as_f32(0.5), "End": as_f32(2), "Step": as_f32(0.25)}, wrt="")
    add_calls("shape", {"Input": sample_normal(2, 3, 4)}, wrt="")


def _add_shape_calls():
    x = sample_normal(2, 3, 4)
    for shape in ([0, -1], [4, 0, 2], [-1]):
        add_calls("reshape reshape2", {"X": x}, {"shape": shape})
    add_calls("reshape2", {"X": x, "ShapeTensor": make_tensor_list(6, -1)}, {"shape": [-1, -1]})
    add_calls("reshape2", {"X": x, "Shape": as_i32(3, 8)}, {"shape": [24]})
    for first, last in ((1, 2), (0, -1), (1, 1)):
        add_calls("flatten_contiguous_range", {"X": x}, {"start_axis": first, "stop_axis": last})
    for axes in ([], [0], [-2, 1]):
        add_calls("squeeze2", {"X": sample_normal(1, 3, 1, 2)}, {"axes": axes})
    for axes in ([0], [-1, 1], [1, 1], [3, 0]):
        add_calls("unsqueeze2", {"X": x}, {"axes": axes})
    add_calls("unsqueeze2", {"X": x, "AxesTensor": as_i32(0, 2)})
    add_calls("transpose transpose2", {"X": x}, {"axis": [2, 0, 1]})
    add_calls("transpose2", {"X": sample_ints(0, 9, 2, 3, 2, 2)}, {"axis": [0, 2, 3, 1]})
    for axis in (0, 1, -1):
        add_calls("concat stack", {"X": [x, sample_normal(2, 3, 4)]}, {"axis": axis})
    add_calls("concat", {"X": [x, sample_normal(2, 1, 4)], "AxisTensor": as_i32(1)})
    add_calls("split", {"X": x}, {"num": 2, "axis": 2})
    add_calls("split", {"X": x}, {"sections": [1, -1], "axis": 1})
    add_calls(
        "split",
        {"X": x, "SectionsTensorList": make_tensor_list(1, -1, 1), "AxisTensor": as_i32(2)},
        {"sections": [-1, -1, -1]},
    )
    add_calls("expand_v2", {"X": sample_normal(3, 1)}, {"shape": [2, -1, 4]})
    add_calls(
        "expand_v2", {"X": sample_normal(3, 1), "expand_shapes_tensor": make_tensor_list(3, 2)}, {"shape": [-1, -1]}
    )
    add_calls("expand", {"X": sample_normal(2, 3)}, {"expand_times": [2, 3]})
    for times in ([2], [1, 2], [2, 1, 3]):
        add_calls("tile", {"X": sample_normal(2, 3)}, {"repeat_times": times})
    add_calls("tile", {"X": sample_normal(2, 3), "RepeatTimes": as_i32(2, 2)})
    for axis in ([0], [-1, 1]):
        add_calls("flip reverse", {"X": x}, {"axis": axis})
    for shifts, axis in (([5], []), ([-1], [1]), ([7, 1], [-1, 0])):
        add_calls("roll", {"X": x}, {"shifts": shifts, "axis": axis})
    add_calls("roll", {"X": x, "ShiftsTensor": as_i64(1, 2)}, {"axis": [1, 2]})


def _add_slice_calls():
    x = sample_normal(4, 5, 6)
    add_calls("slice", {"Input": x}, {"axes": [0, 2], "starts": [1, -4], "ends": [2**31 - 1, -1]})
    add_calls("slice", {"Input": x}, {"axes": [1], "starts": [-99], "ends": [3]})
    add_calls("slice", {"Input": x}, {"axes": [0, 1], "starts": [2, 1], "ends": [3, 4], "decrease_axis": [0]})
    add_calls("slice", {"Input": as_i32(4, 5, 6)}, {"axes": [0], "starts": [1], "ends": [2], "decrease_axis": [0]})
    add_calls(
        "slice",
        {"Input": x, "StartsTensor": as_i32(1), "EndsTensorList": make_tensor_list(3)},
        {"axes": [1], "infer_flags": [-1]},
    )
    for start, end, stride in ((0, 99, 2), (-1, -99, -1), (4, 0, -3), (-2, 1, -1), (1, -1, 3)):
        attrs = {"axes": [1], "starts": [start], "ends": [end], "strides": [stride], "infer_flags": [1]}
        add_calls("strided_slice", {"Input": x}, attrs)
    bounds = {"StartsTensor": as_i32(3, 0), "EndsTensor": as_i32(0, 6), "StridesTensor": as_i32(-2, 4)}
    add_calls("strided_slice", {"Input": x, **bounds}, {"axes": [0, 2], "infer_flags": [-1, -1]})


def _add_indexing_calls():
    x = sample_normal(4, 3, 2)
    add_calls("gather", {"X": x, "Index": as_i32(3, 0, 3)})
    add_calls("gather", {"X": x, "Index": as_i64(2, -1)}, {"axis": 1})
    add_calls("gather", {"X": x, "Index": as_i32(1, 2)[:, None]})
    add_calls("gather", {"X": x, "Index": np.array(1, "int32"), "Axis": as_i32(1)}, uses_finite_differences=True)
    for shape in ((5, 1), (2, 2, 2), (3,)):
        add_calls("gather_nd", {"X": x, "Index": sample_ints(0, 2, *shape)})
    for axis, shape in ((0, (6, 3, 2)), (1, (4, 1, 2)), (2, (2, 2, 3))):
        add_calls("take_along_axis", {"Input": x, "Index": sample_ints(0, 2, *shape, dtype="int64")}, {"Axis": axis})
    add_calls("scatter", {"X": x, "Ids": as_i32(2, 0), "Updates": sample_normal(2, 3, 2)})
    add_calls(
        "scatter", {"X": x, "Ids": as_i32(1, 3, 1), "Updates": sample_normal(3, 3, 2)}, uses_finite_differences=True
    )
    add_calls("scatter", {"X": x, "Ids": as_i64(1, 3, 1), "Updates": sample_normal(3, 3, 2)}, {"overwrite": False})
    for padding in (-1, 2):
        add_calls(
            "lookup_table_v2", {"W": sample_normal(4, 3), "Ids": as_i64([2, 0, 3], [2, 1, 1])}, {"padding_idx": padding}
        )
        add_calls("lookup_table", {"W": sample_normal(4, 3), "Ids": as_i64([2], [0], [0])}, {"padding_idx": padding})
    add_calls("one_hot_v2", {"X": sample_ints(0, 4, 2, 3)}, {"depth": 4})
    add_calls("one_hot_v2", {"X": as_i64(0, 2), "depth_tensor": as_i32(3)}, {"depth": 3})


def _add_reduction_calls():
    attribute_sets = [{}, {"dim": [1, -1], "keep_dim": True}, {"dim": [1], "reduce_all": True}, {"dim": []}]
    for attrs in attribute_sets:
        add_calls("reduce_sum reduce_mean reduce_prod reduce_max reduce_min", {"X": sample_normal(2, 3, 2)}, attrs)
        add_calls("reduce_all reduce_any", {"X": sample_bools(2, 3, 2)}, attrs)
    add_calls("reduce_max reduce_min", {"X": as_f32([1, 5, 5, 1], [2, 2, 3, 0])}, {"dim": [1]})
    add_calls("reduce_sum reduce_prod reduce_max", {"X": sample_ints(-3, 4, 2, 3)}, {"dim": [1]})
    add_calls("reduce_sum reduce_mean reduce_max", {"X": sample_normal(dtype="float64")}, {"dim": []})
    add_calls("reduce_sum", {"X": sample_bools(2, 5)}, {"dim": [1]})
    add_calls("reduce_sum", {"X": sample_normal(2, 5)}, {"dim": [1], "in_dtype": 5, "out_dtype": 6})
    for attrs in [*make_grid(axis=[1], exclusive=[False, True], reverse=[False, True]), {"flatten": True}]:
        add_calls("cumsum", {"X": sample_normal(2, 4, 3)}, attrs)
    add_calls("cumsum", {"X": sample_ints(0, 9, 2, 4, dtype="int64")})


def _add_ordering_calls():
    x, ties = sample_normal(3, 5), as_f32(1, 5, 2, 5, 1, 4)
    for attrs in ({"axis": 0}, {"axis": -1, "keepdims": True, "dtype": 2}, {"axis": 0, "flatten": True}):
        add_calls("arg_max arg_min", {"X": x}, attrs, wrt="")
    add_calls("arg_max arg_min", {"X": x}, {"axis": 0, "flatten": True, "keepdims": True}, wrt="")
    add_calls("arg_max arg_min", {"X": ties}, {"axis": 0}, wrt="")
    for descending in (False, True):
        add_calls("argsort", {"X": x}, {"axis": 0, "descending": descending})
        add_calls("argsort", {"X": ties}, {"descending": descending, "stable": True})
    add_calls("top_k top_k_v2", {"X": x}, {"k": 2})
    add_calls("top_k_v2", {"X": x, "K": as_i32(2)}, {"axis": 0, "largest": False})
    all_outputs = {"return_index": True, "return_inverse": True, "return_counts": True, "is_sorted": True}
    add_calls("unique", {"X": sample_ints(0, 5, 3, 4)}, all_outputs)
    add_calls("unique", {"X": ties}, {"is_sorted": True, "return_counts": True, "dtype": 2}, wrt="")
    add_calls("unique", {"X": as_i64([2, 1, 2, 0], [3, 4, 3, 9])}, {**all_outputs, "return_index": False, "axis": [1]})
    add_calls("unique", {"X": as_i64(7, 3, 7, 1, 3)}, {"dtype": 2})


def _add_linalg_calls():
    for x, y in (((3, 4), (4, 2)), ((2, 1, 3, 4), (5, 4, 2)), ((4,), (2, 4, 3)), ((2, 4), (4,)), ((4,), (4,))):
        add_calls("matmul_v2", {"X": sample_normal(*x), "Y": sample_normal(*y)}, uses_finite_differences=len(x) == 4)
    for attrs in make_grid(trans_x=[False, True], trans_y=[False, True]):
        add_calls(
            "matmul_v2",
            {"X": sample_normal(2, 3, 3, dtype="float64"), "Y": sample_normal(3, 3, dtype="float64")},
            attrs,
        )
    add_calls("matmul", {"X": sample_normal(2, 4, 3), "Y": sample_normal(2, 4, 5)}, {"transpose_X": True, "alpha": 0.5})
    add_calls("matmul", {"X": sample_normal(2, 4), "Y": sample_normal(3, 4)}, {"transpose_Y": True})
    add_calls("mul", {"X": sample_normal(2, 3, 2), "Y": sample_normal(6, 2, 2)})
    add_calls(
        "mul", {"X": sample_normal(2, 3, 4), "Y": sample_normal(2, 2, 5)}, {"x_num_col_dims": 2, "y_num_col_dims": 2}
    )
    root = sample_normal(2, 3, 3, dtype="float64")
    for upper in (False, True):
        add_calls("cholesky", {"X": root @ root.mT + np.eye(3)}, {"upper": upper})
    a = sample_normal(3, 3) + 4 * np.eye(3, dtype="float32")
    for attrs in make_grid(upper=[False, True], transpose=[False, True]):
        add_calls("triangular_solve", {"X": a, "Y": sample_normal(2, 3, 2)}, attrs)
    add_calls("triangular_solve", {"X": np.stack([a, a.T, -a]), "Y": sample_normal(3, 3)}, {"unitriangular": True})


def _add_convolution_calls():
    x = sample_normal(2, 4, 6, 5)
    for shape, attrs in (
        ((3, 4, 3, 3), {}),
        ((3, 4, 1, 1), {"strides": [2, 1]}),
        ((2, 4, 1, 1), {"paddings": [1, 0]}),
        ((2, 4, 3, 2), {"strides": [2, 1], "paddings": [1, 0, 2, 1], "dilations": [1, 2]}),
        ((2, 4, 2, 3), {"strides": [2, 2], "padding_algorithm": "SAME", "dilations": [2, 2]}),
        ((6, 2, 3, 3), {"groups": 2, "paddings": [1, 1], "padding_algorithm": "VALID"}),
    ):
        add_calls("conv2d", {"Input": x, "Filter": sample_normal(*shape)}, attrs)
    for shape, attrs in (
        ((4, 1, 3, 3), {"paddings": [1, 1]}),
        ((8, 1, 3, 2), {"strides": [2, 1], "paddings": [0, 1, 2, 0], "dilations": [1, 2]}),
    ):
        add_calls("depthwise_conv2d", {"Input": x, "Filter": sample_normal(*shape)}, {"groups": 4, **attrs})
    channels_last = {
        "Input": sample_normal(1, 4, 5, 2, dtype="float64"),
        "Filter": sample_normal(2, 2, 3, 3, dtype="float64"),
    }
    add_calls("conv2d conv2d_transpose", channels_last, {"data_format": "NHWC"})
    x = sample_normal(2, 4, 3, 2)
    for shape, attrs in (
        ((4, 2, 2, 3), {"strides": [2, 3]}),
        ((4, 1, 3, 3), {"strides": [2, 2], "paddings": [1, 1], "output_padding": [1, 0]}),
        ((4, 3, 3, 2), {"groups": 2, "dilations": [1, 2], "paddings": [1, 0, 0, 1]}),
        ((4, 1, 3, 3), {"strides": [2, 2], "output_size": [8, 5]}),
        ((4, 1, 3, 3), {"strides": [2, 2], "padding_algorithm": "SAME"}),
    ):
        add_calls("conv2d_transpose", {"Input": x, "Filter": sample_normal(*shape)}, attrs)
    add_calls(
        "depthwise_conv2d_transpose",
        {"Input": x, "Filter": sample_normal(4, 1, 2, 2)},
        {"groups": 4, "strides": [2, 2]},
    )


def _add_pooling_calls():
    x = sample_normal(1, 2, 7, 8)
    for kind, attrs in itertools.product(
        ("max", "avg"),
        (
            {"ksize": [2, 3], "strides": [2, 1]},
            {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1]},
            {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True, "exclusive": False},
            {"ksize": [2, 3], "strides": [2, 2], "ceil_mode": True},
            {"ksize": [3, 3], "strides": [1, 2], "paddings": [0, 1, 2, 1], "exclusive": False},
            {"ksize": [2, 3], "strides": [2, 2], "padding_algorithm": "SAME"},
            {"ksize": [6, 5], "strides": [1, 2], "paddings": [1, 0]},
            {"ksize": [8, 2], "strides": [8, 2]},
            {"ksize": [3, 3], "global_pooling": True, "paddings": [1, 1]},
            {"ksize": [3, 5], "adaptive": True},
            {"ksize": [7, 2], "adaptive": True},
            {"ksize": [2, 2], "data_format": "NHWC"},
        ),
    ):
        # Paddle 3.3's pool2d interprets the output size of adaptive max pooling as a window size.
        paddle_type = "max_pool2d_with_index" if kind == "max" and "adaptive" in attrs else None
        add_calls("pool2d", {"X": x}, {"pooling_type": kind, **attrs}, paddle_type=paddle_type)
    add_calls("pool2d", {"X": sample_ints(0, 2, 1, 1, 4, 4, dtype="float64")}, {"pooling_type": "max", "ksize": [2, 2]})


def _add_resize_calls():
    x = sample_normal(1, 2, 3, 4)
    for method in ("nearest", "bilinear"):
        for inputs, attrs in (
            ({}, {"scale": [2.0, 3.0], "align_corners": False}),
            ({}, {"scale": [1.7, 0.6], "align_corners": False, "align_mode": 0}),
            ({}, {"out_h": 5, "out_w": 7}),
            ({"OutSize": as_i32(7, 1)}, {"align_corners": False, "align_mode": 0}),
            ({"SizeTensor": make_tensor_list(4, 6)}, {"align_corners": False, "data_layout": "NHWC"}),
            ({"Scale": as_f32(1.5)}, {"align_corners": False}),
        ):
            add_calls(f"{method}_interp_v2", {"X": x, **inputs}, {"interp_method": method, **attrs}, wrt="X")


def _add_normalization_calls():
    for shape, attrs in (
        ((2, 3, 2, 4), {"is_test": True}),
        ((2, 3, 2, 4), {"momentum": 0.7, "epsilon": 1e-3}),
        ((2, 2, 4, 3), {"data_layout": "NHWC"}),
        ((2, 3, 4), {"use_global_stats": True}),
        ((5, 3), {"is_test": True, "trainable_statistics": True}),
    ):
        inputs = {"X": sample_normal(*shape), "Scale": sample_normal(3), "Bias": sample_normal(3)}
        inputs |= {"Mean": sample_normal(3), "Variance": sample_uniform(0.5, 2, 3)}
        add_calls(
            "batch_norm",
            inputs,
            attrs,
            wrt="X Scale Bias",
            output="Y",
            uses_finite_differences="trainable_statistics" in attrs,
        )
    add_calls(
        "layer_norm", {"X": sample_normal(2, 3, 4), "Scale": sample_normal(12), "Bias": sample_normal(12)}, output="Y"
    )
    add_calls(
        "layer_norm",
        {"X": sample_normal(2, 3, 4, dtype="float64")},
        {"begin_norm_axis": 2, "epsilon": 1e-3},
        output="Y",
    )
    add_calls("norm", {"X": sample_normal(2, 3, 4)}, {"axis": 1, "epsilon": 0.1}, output="Out")
    for mode in ("downgrade_in_infer", "upscale_in_train"):
        attrs = {"is_test": True, "dropout_prob": 0.25, "dropout_implementation": mode}
        add_calls("dropout", {"X": sample_normal(2, 3, 2)}, attrs, wrt="")


def _add_recurrent_calls():
    for mode, gates, layers, directions, lengths in (
        ("LSTM", 4, 2, 2, False),
        ("LSTM", 4, 1, 2, True),
        ("GRU", 3, 2, 1, False),
        ("GRU", 3, 1, 2, True),
        ("RNN_TANH", 1, 1, 1, False),
        ("RNN_RELU", 1, 1, 1, False),
    ):
        widths = [3 if layer == 0 else 2 * directions for layer in range(layers) for _ in range(directions)]
        weights = [sample_normal(2 * gates, size) for width in widths for size in (width, 2)]
        inputs = {
            "Input": sample_normal(4, 3, 3),
            "PreState": [sample_normal(len(widths), 3, 2) for _ in range(1 + (mode == "LSTM"))],
            "WeightList": weights + [sample_normal(2 * gates) for _ in weights],
            **({"SequenceLength": as_i32(4, 1, 3)} if lengths else {}),
        }
        attrs = {"mode": mode, "num_layers": layers, "is_bidirec": directions == 2, "input_size": 3, "hidden_size": 2}
        add_calls("rnn", inputs, attrs, uses_finite_differences=lengths)


def _add_boundary_calls():
    """Sizes that depend on rounding, and windows that are empty or long."""
    row = sample_normal(1, 1, 2, 90)
    for method in ("nearest", "bilinear"):
        attrs = {"interp_method": method, "align_corners": False, "align_mode": 0}
        add_calls(f"{method}_interp_v2", {"X": row, "Scale": as_f32(1, 0.7)}, attrs, wrt="X")
        add_calls(f"{method}_interp_v2", {"X": row}, {**attrs, "scale": as_f32(1, 0.9).tolist()})
    add_calls("bilinear_interp_v2", {"X": row.astype("float64")}, {"out_h": 3, "out_w": 20})
    for start, end, step in ((1, 1.3, 0.1), (0.1, 0.4, 0.1), (0, 0.3, 0.1), (1.3, 1, -0.1), (1, 0, 0.5)):
        for dtype in ("float32", "float64"):
            operands = np.array([[start], [end], [step]], dtype)
            add_calls("range", dict(zip(("Start", "End", "Step"), operands)), wrt="")
    overhanging = {"ksize": [2, 2], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True}
    add_calls("pool2d", {"X": sample_normal(1, 1, 5, 5)}, {"pooling_type": "avg", "exclusive": False, **overhanging})
    for attrs in make_grid(ksize=[[3, 23], [2, 40]], strides=[[1, 1], [2, 5]], paddings=[[1, 4]], ceil_mode=[True]):
        add_calls("pool2d", {"X": sample_normal(1, 1, 4, 60)}, {"pooling_type": "avg", **attrs})


for _family in (
    *(
        _add_unary_calls,
        _add_binary_calls,
        _add_creation_calls,
        _add_shape_calls,
        _add_slice_calls,
        _add_indexing_calls,
        _add_reduction_calls,
        _add_ordering_calls,
    ),
    *(
        _add_linalg_calls,
        _add_convolution_calls,
        _add_pooling_calls,
        _add_resize_calls,
        _add_normalization_calls,
        _add_recurrent_calls,
        _add_boundary_calls,
    ),
):
    _family()
