"""Each known fault of Torch-TensorRT in the middle of a model, behind an op that stays in PyTorch."""

import inspect

import torch
import torch.nn.functional as F


class Around(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.function = torch.nn.Linear(6, 6), function

    def forward(self, x):
        x = self.first(x).cumsum(-1).tanh() * 3
        return self.function(x).float() * 2 + 1


def whole(x, dtype=torch.int64):
    return (x * 10).to(dtype)


def large(x):
    return (x * 1e4).to(torch.int32) + 2**26


def line_of(function):
    return f"planted_models.py:{inspect.getsourcelines(function)[1]}"


ROWS, COLUMNS = torch.tensor([-1, 0, -2]), torch.tensor([1, -1, -3])
PLACES = torch.tensor([[[0, 0, 1, 1, 2, 2]] * 5] * 2)
SWAPPED = torch.tensor([[[1] * 6, [0] * 6]] * 2)
KERNEL = torch.linspace(-1, 1, 45).reshape(5, 3, 3)
SHAPE = (2, 5, 6)
ANY_WIDTH = {"x": ((2, 2, 6), (2, 5, 6), (2, 8, 6))}
# For each fault, the op at which it starts, and a function that meets it.
PLANTED = {
    "float-scalar": ("mul", lambda x: whole(x) * 0.5),
    "pow-integers": ("pow", lambda x: whole(x.abs()).pow(0.5)),
    "div-int64": ("div", lambda x: whole(x) / (whole(x.abs()) + 7)),
    "div-scalar": ("div", lambda x: whole(x, torch.int32) / 4),
    "large-quotient": ("fmod", lambda x: torch.fmod(whole(x).float() * 2**24, 7)),
    "int32-unary": ("neg", lambda x: large(x).neg() + 2**26),
    "where-bf16": ("masked_fill", lambda x: x.bfloat16().masked_fill(x > 2, 0)),
    "trunc-bf16": ("trunc", lambda x: (x.round() + 0.5).bfloat16().trunc()),
    "scalar-rank": ("var", lambda x: x.var()),
    "softplus-threshold": ("softplus", lambda x: F.softplus(x, threshold=1)),
    "log-softmax-inf": ("log_softmax", lambda x: F.log_softmax(x * 100, -1)),
    "sum-dtype": ("sum", lambda x: x.sum(-1, dtype=torch.int64)),
    "prod-dtype": ("prod", lambda x: x.prod(0, dtype=torch.int64)),
    "any-no-dims": ("any", lambda x: torch.any(x > 0, dim=[])),
    "argmax-vector": ("argmax", lambda x: x.flatten().argmax(-1)),
    "roll-far": ("roll", lambda x: x.roll(-7, 1)),
    "slice-before": ("slice", lambda x: torch.ops.aten.slice.Tensor(x, 1, -9, None)),
    "index-select-scalar": ("index_select", lambda x: x.index_select(1, torch.tensor(1))),
    "scatter-mean": ("scatter_reduce", lambda x: x.scatter_reduce(2, PLACES, x * 2, "mean")),
    "addmm-beta": ("addmm", lambda x: torch.addmm(x[0, :, :5].log(), x[0], x[1].T, beta=0)),
    "adaptive-uneven": ("adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, 3)),
    "adaptive-larger": ("adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, 9)),
    "deconv-output-padding": ("conv_transpose1d", lambda x: F.conv_transpose1d(x, KERNEL, stride=2, output_padding=1)),
    "atan2-negative-zero": ("atan2", lambda x: torch.atan2(x * 0, x - 1)),
    "index-negative": ("index", lambda x: x[0][ROWS, COLUMNS]),
    "int32-extremes": ("amax", lambda x: large(x).amax(-1) - 2**26),
    "int32-argmax": ("argmax", lambda x: (x.to(torch.int32) + 2**27).argmax(-1)),
    "trunc-div-sign": (
        "div",
        lambda x: torch.div((x * 1e-4).half(), torch.full((6,), 6e-5).half(), rounding_mode="trunc"),
    ),
    "slice-dynamic-end": ("slice", lambda x: x[:, 1:9:2]),
    "var-dynamic": ("var", lambda x: x.var(1)),
    "slice-dynamic-start": ("slice", lambda x: x[:, -7:]),
    "instance-norm-dynamic": ("instance_norm", lambda x: F.instance_norm(x)),
    "reshape-zero": ("reshape", lambda x: torch.cat([x.flatten(), x[:0].reshape(0, 0).sum(0)])),
    "slice-scatter-start": ("slice_scatter", lambda x: x.slice_scatter(x[:, :3] * 2, 1, -9, 9, 2)),
    "index-put-matrix": ("index_put", lambda x: x[0].index_put((torch.tensor([[0, 1], [2, 3]]),), x[1, 0])),
    "scatter-add-dynamic": ("scatter_add", lambda x: x.scatter_add(1, (x * 0).long(), x * 2)),
    "scatter-larger-source-dynamic": ("scatter", lambda x: x.scatter(1, SWAPPED, x * 2)),
}
