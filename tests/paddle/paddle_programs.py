"""Small programs for Paddle to save. Together they cover every JSON operator signature, and control flow."""

import numpy as np
from paddle_cases import sample_bools, sample_ints, sample_normal, sample_uniform
from paddle_oracle import append_op, use_legacy_program

X, Y, POSITIVE, MASK = (
    sample_normal(2, 3, 4),
    sample_normal(2, 3, 4),
    sample_uniform(0.5, 2, 2, 3, 4),
    sample_bools(2, 3, 4),
)
IMAGES, INDICES = sample_normal(2, 4, 6, 6), sample_ints(0, 2, 3, dtype="int64")


def build_arithmetic(paddle):
    def forward(x, y, p, mask):
        f, is_greater, i = paddle.nn.functional, x > y, (5 * x).astype("int32")
        return [
            *(x + y, x - y, x * y, x / p, i // 3, x % p, paddle.maximum(x, y), paddle.minimum(x, y), p**x, x**2),
            *(x == y, x != y, x < y, x <= y, is_greater, x >= y, paddle.atan2(x, y), paddle.add_n([x, y, p])),
            *(
                paddle.logical_and(mask, is_greater),
                paddle.logical_or(mask, is_greater),
                paddle.logical_xor(mask, is_greater),
            ),
            *(i & (i + 1), i | (i + 1), i ^ (i + 1), paddle.isfinite(x), paddle.isinf(x), paddle.isnan(x)),
            *(paddle.clip(x, -0.5), paddle.where(mask, x, y), 2 * x + 1),
            *(f.hardsigmoid(x), f.hardswish(x), f.leaky_relu(x, 0.2), f.relu6(x), f.gelu(x), f.swish(x), f.silu(x)),
            *(x.sum(1), x.sum(dtype="float64"), x.mean([0, 2], True), x.prod(1), x.max(-1), x.min(), x.cumsum(1)),
            *(mask.all(1), mask.any(), x.argmax(1), x.argmin(), x.argsort(1, descending=True), *x.topk(2)),
            *(f.softmax(x, 1), f.log_softmax(x), paddle.matmul(x, y, transpose_y=True), x.exp(), x.round()),
            paddle.linalg.cholesky(square := paddle.matmul(x, x, transpose_y=True) + paddle.full([3, 3], 0.5)),
            paddle.linalg.triangular_solve(square, y, upper=False),
        ]

    return forward, [X, Y, POSITIVE, MASK]


def build_rearranging(paddle):
    def forward(x, i):
        f, batch = paddle.nn.functional, paddle.shape(x)[0]
        return [
            *(x.reshape([batch, -1]), x.flatten(1), x[:1].squeeze(0), x.unsqueeze([0, -1]), x.transpose([2, 0, 1])),
            *(paddle.concat([x, x], 1), paddle.stack([x, x], -1), *x.split([1, -1], 2), *x.split(3, 1)),
            *(x[:, :1].expand([-1, 5, -1]), x.tile([2, 1]), x.flip([1]), x.roll(2, 2), x[-1], x[:, ::-1], x[..., 1::2]),
            *(x.gather(i, 1), x.index_select(i, 2), x.gather_nd(i.unsqueeze(0)), f.embedding(i, x[0]), f.one_hot(i, 3)),
            *(x.take_along_axis(i.reshape([1, 1, 3]), 2, False), paddle.scatter(x[0], i, x[1], overwrite=False)),
            *(paddle.full([batch, 2], -np.inf), paddle.full_like(x, 3), paddle.arange(1, batch + 4, 2)),
            *(paddle.to_tensor([1.5, np.inf]), paddle.assign(np.array([[1, 2]], "int64"))),
            *paddle.unique(i, return_index=True, return_inverse=True, return_counts=True),
        ]

    return forward, [X, INDICES]


def build_uncommon(paddle):
    """Operators that Paddle's Python functions rarely emit, and random operators with only one possible result."""

    def forward(x):
        ops, cpu_place = paddle._C_ops, paddle.CPUPlace()
        return [
            *(ops.reverse(x, [0]), *ops.norm(x, 1, 0.1, False), ops.shape(x), ops.increment(x[0, 0, :1], 2.0)),
            ops.full_batch_size_like(x, [1, 2], paddle.float32, 3.0, 0, 0, cpu_place),
            ops.assign_out_(x + 1, x * 0),
            paddle.nn.functional.conv2d_transpose(x[:, :, None], paddle.ones([3, 1, 1, 2]), groups=3),
            *(paddle.normal(2.0, 0.0, [2]), paddle.uniform([2], min=1.0, max=1.00001), paddle.randint(3, 4, [2])),
            *(x.detach(), paddle.pow(x, 3.0)),
        ]

    return forward, [X]


def build_vision(paddle):
    nn = paddle.nn

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(4, 6, 3, padding=1), nn.BatchNorm2D(6), nn.Hardswish())
            self.depthwise = nn.Conv2D(6, 6, 3, padding=1, groups=6)
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(6, 6, 1), nn.Hardsigmoid())
            self.up = nn.Conv2DTranspose(3, 2, 2, stride=2)
            self.head = nn.Sequential(nn.MaxPool2D(2), nn.Flatten(), nn.LayerNorm(27), nn.Dropout(), nn.Linear(27, 2))
            self.register_buffer("order", paddle.to_tensor([1, 0]))
            for parameter in self.stem[1].parameters():
                parameter.set_value(paddle.rand([6]) + 0.5)
            self.up.bias.trainable = False

        def forward(self, images):
            x = self.depthwise(self.stem(images))
            x = x * self.gate(x)
            shuffled = x.reshape([-1, 2, 3, 6, 6]).transpose([0, 2, 1, 3, 4]).reshape([-1, 6, 6, 6])
            left, right = shuffled.split(2, 1)
            resized = [nn.functional.interpolate(right, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
            return self.head(left).gather(self.order, 1), paddle.concat([self.up(right), *resized], 1)

    return Net(), [IMAGES]


def build_recurrent(paddle):
    return paddle.nn.LSTM(4, 2, direction="bidirect"), [X]


def build_control_flow(paddle):
    def forward(x, steps):
        if x.sum() > 0:  # noqa: SIM108  (each form is converted differently)
            y = x * 3
        else:
            y = x[::-1] * 2
        count, total = paddle.zeros([], "int64"), paddle.zeros([3, 4])
        while count < steps:
            total = total + y[count % 2]
            count += 1
        return total

    return forward, [X, np.array(3)]


def build_cuda_operators(paddle):
    """What a CUDA build saves for `nn.Linear`, `var`, `std` and `nansum`."""

    def forward(x, y):
        ops = paddle._C_ops
        return [
            *(ops.linear_v2(x, y[0].T, y[1, :, 0], False), ops.linear_v2(x, y[0], y[1, :, 0], True)),
            *(
                ops.var(x, [1], False, True, 1.0),
                ops.var(x, [], True, True, 0.0),
                ops.std(x, [0, -1], True, False, 2.0),
            ),
            *(ops.nansum(x.log(), [1], None, False), ops.nansum(x.log(), [], paddle.float64, True)),
        ]

    return forward, [X, Y]


def build_rounded_sizes(paddle):
    """Scales and bounds that give another size or source index in float32 than in float64."""

    def forward(row):
        resize = paddle.nn.functional.interpolate
        return [
            *[resize(row, scale_factor=[1, scale], mode="nearest") for scale in (0.7, 0.9, 1.1, 1.4, 2.3)],
            resize(row, scale_factor=[1, 0.7], mode="bilinear"),
            *[paddle.arange(1, 1.3, 0.1, dtype) for dtype in ("float32", "float64")],
            paddle.arange(0.5, 5.5, 1.5, "int64"),
        ]

    return forward, [np.arange(180, dtype="float32").reshape(1, 1, 2, 90)]


JSON_PROGRAMS = {
    "arithmetic": build_arithmetic,
    "rearranging": build_rearranging,
    "uncommon": build_uncommon,
    "vision": build_vision,
    "recurrent": build_recurrent,
    "control_flow": build_control_flow,
    "cuda_operators": build_cuda_operators,
    "rounded_sizes": build_rounded_sizes,
}


def save_json(name, prefix):
    """Saves the program with a dynamic batch size. Returns its inputs, and Paddle's eager outputs for them."""
    import paddle

    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        model, inputs = JSON_PROGRAMS[name](paddle)
    specs = [
        paddle.static.InputSpec([None, *x.shape[1:]] if x.ndim > 1 else x.shape, x.dtype.name, f"input{index}")
        for index, x in enumerate(inputs)
    ]
    if isinstance(model, paddle.nn.Layer):
        model.eval()
    outputs = [y.numpy() for y in paddle.utils.flatten(model(*map(paddle.to_tensor, inputs)))]
    paddle.jit.save(paddle.jit.to_static(model, input_spec=specs, full_graph=True), str(prefix))
    return inputs, outputs


def save_pdmodel(prefix):
    """Like `save_json`, for a `.pdmodel` with a parameter, a branch and a loop."""
    from unittest import mock

    import paddle

    inputs = [X, np.array(3)]
    # Paddle 3's own logical_not does not emit operators in Paddle 2's IR.
    logical_not = mock.patch("paddle.logical_not", lambda x: append_op("logical_not", {"X": [x]})["Out"][0])
    with use_legacy_program(), logical_not, paddle.utils.unique_name.guard():
        x, steps = paddle.static.data("input0", [-1, 3, 4]), paddle.static.data("input1", [], "int64")
        gain = paddle.static.create_parameter([4], "float32", "gain")
        y = paddle.static.nn.cond(steps > 1, lambda: x * gain, lambda: x[::-1] * 2)
        start = [paddle.zeros([], "int64"), y]
        _, y = paddle.static.nn.while_loop(lambda i, y: i < steps, lambda i, y: (i + 1, y + gain), start)
        executor = paddle.static.Executor("cpu")
        executor.run(paddle.static.default_startup_program())
        outputs = executor.run(feed={"input0": inputs[0], "input1": inputs[1]}, fetch_list=[y])
        paddle.static.save_inference_model(str(prefix), [x, steps], [y], executor)
    return inputs, outputs


def save_program(name, prefix):
    return save_pdmodel(prefix) if name == "legacy" else save_json(name, prefix)


PROGRAMS = (*JSON_PROGRAMS, "legacy")
