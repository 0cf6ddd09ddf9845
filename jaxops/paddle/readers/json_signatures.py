"""Maps Paddle 3's operators to the Paddle 2 types, slots and attributes that the mappers use.

A JSON program lists operands and results by position. An operator that is not named here keeps its type and attributes,
with all of its operands in slot X and all of its results in slot Out.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Signature:
    type: str
    operands: str = "X"  # a capitalised name is a slot, any other is an attribute, and "-" is an unused operand
    results: str = "Out"
    renamed_attrs: dict[str, str] = field(default_factory=dict)  # from Paddle 3's name to Paddle 2's
    implied_attrs: dict[str, Any] = field(default_factory=dict)  # attributes that Paddle 3 implies


_ELEMENTWISE = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "maximum": "max",
    "minimum": "min",
    "elementwise_pow": "pow",
}
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
_LOGIC = tuple(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor"))
_REDUCTION_ATTRS = {"axis": "dim", "keepdim": "keep_dim", "dtype": "out_dtype"}
_RESIZE_OPERANDS = "X OutSize SizeTensor Scale"

SIGNATURES = {
    **{name: Signature(f"elementwise_{old}", "X Y") for name, old in _ELEMENTWISE.items()},
    **{name: Signature(name, "X Y") for name in (*_COMPARISONS, *_LOGIC, "triangular_solve")},
    **{name: Signature(f"{name}_v2") for name in ("isfinite", "isinf", "isnan")},
    **{
        name: Signature(f"reduce_{name}", "X dim", renamed_attrs=_REDUCTION_ATTRS)
        for name in ("sum", "mean", "prod", "max", "min")
    },
    **{name: Signature(f"reduce_{name}", renamed_attrs=_REDUCTION_ATTRS) for name in ("all", "any")},
    **{name: Signature(name, "Input Filter", "Output") for name in ("conv2d", "depthwise_conv2d")},
    **{
        name: Signature(name, "Input Filter output_size", "Output")
        for name in ("conv2d_transpose", "depthwise_conv2d_transpose")
    },
    **{name: Signature(name, "X axis") for name in ("concat", "cumsum", "reverse")},
    "add_n": Signature("sum"),
    "arange": Signature("range", "start end step"),
    "argmax": Signature("arg_max", "X axis"),
    "argmin": Signature("arg_min", "X axis"),
    "argsort": Signature("argsort", results="Out Indices"),
    "assign_out_": Signature("assign", "X -"),
    "assign_value_": Signature("assign_value", "-"),
    "atan2": Signature("atan2", "X1 X2"),
    "batch_norm": Signature(
        "batch_norm", "X Mean Variance Scale Bias", "Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace"
    ),
    "bilinear_interp": Signature("bilinear_interp_v2", _RESIZE_OPERANDS),
    "cast": Signature("cast", renamed_attrs={"dtype": "out_dtype"}),
    "clip": Signature("clip", "X min max"),
    "depthwise_conv2d_bias": Signature("depthwise_conv2d_bias", "Input Filter Bias", "Output"),
    "dropout": Signature("dropout", "X Seed dropout_prob", "Out Mask", {"mode": "dropout_implementation"}),
    "embedding": Signature("lookup_table_v2", "Ids W"),
    "expand": Signature("expand_v2", "X shape"),
    "flatten": Signature("flatten_contiguous_range", results="Out XShape"),
    "full": Signature("fill_constant", ""),
    "full_batch_size_like": Signature("fill_constant_batch_size_like", "Input"),
    "full_int_array": Signature("assign_value", "", renamed_attrs={"value": "values"}, implied_attrs={"shape": [-1]}),
    "full_like": Signature("fill_any_like", "X value"),
    "full_with_tensor": Signature("fill_constant", "value shape"),
    "gather": Signature("gather", "X Index axis"),
    "gather_nd": Signature("gather_nd", "X Index"),
    "gaussian": Signature("gaussian_random", "shape"),
    "hardsigmoid": Signature("hard_sigmoid"),
    "hardswish": Signature("hard_swish"),
    "increment": Signature("increment", renamed_attrs={"value": "step"}),
    "index_select": Signature("gather", "X Index"),
    "layer_norm": Signature("layer_norm", "X Scale Bias", "Y Mean Variance"),
    "leaky_relu": Signature("leaky_relu", renamed_attrs={"negative_slope": "alpha"}),
    "linear_v2": Signature("linear_v2", "Input Weight Bias"),
    "matmul": Signature("matmul_v2", "X Y", renamed_attrs={"transpose_x": "trans_x", "transpose_y": "trans_y"}),
    "nansum": Signature("nansum", "X dim", renamed_attrs=_REDUCTION_ATTRS),
    "nearest_interp": Signature("nearest_interp_v2", _RESIZE_OPERANDS),
    "norm": Signature("norm", results="Out Norm"),
    "one_hot": Signature("one_hot_v2", "X depth"),
    "pool2d": Signature("pool2d", "X ksize"),
    "pow": Signature("pow", renamed_attrs={"y": "factor"}),
    "randint": Signature("randint", "shape"),
    "reshape": Signature("reshape2", "X shape", "Out XShape"),
    "rnn": Signature("rnn", "Input PreState WeightList SequenceLength -", "Out DropoutState State Reserve"),
    "roll": Signature("roll", "X shifts"),
    "scale": Signature("scale", "X scale"),
    "scatter": Signature("scatter", "X Ids Updates"),
    "share_data": Signature("assign"),
    "shape": Signature("shape", "Input"),
    "shape64": Signature("shape64", "Input"),
    "slice": Signature("slice", "Input starts ends"),
    "split": Signature("split", "X sections axis"),
    "split_with_num": Signature("split", "X axis"),
    "squeeze": Signature("squeeze2", "X axes", "Out XShape"),
    "stack": Signature("stack", results="Y"),
    "strided_slice": Signature("strided_slice", "Input starts ends strides"),
    "take_along_axis": Signature("take_along_axis", "Input Index", "Result", {"axis": "Axis"}),
    "tile": Signature("tile", "X repeat_times"),
    "topk": Signature("top_k_v2", "X k", "Out Indices"),
    "transpose": Signature("transpose2", renamed_attrs={"perm": "axis"}),
    "uniform": Signature("uniform_random", "shape min max"),
    "unique": Signature("unique", results="Out Indices Index Counts", implied_attrs={"is_sorted": True}),
    "unsqueeze": Signature("unsqueeze2", "X axes", "Out XShape"),
    "where": Signature("where", "Condition X Y"),
}
